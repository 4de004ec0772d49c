//go:build unix && !linux

package subprocess

import (
	"fmt"
	"os/exec"
	"strings"
)

func measureTrees(trees map[processTree]bool) treeMemory {
	usage := treeMemory{}
	output, _ := exec.Command("/bin/ps", "-A", "-o", "pgid=", "-o", "rss=").Output() // without ps, only estimates count
	for line := range strings.Lines(string(output)) {
		var group processTree
		var kibibytes int64
		if _, err := fmt.Sscan(line, &group, &kibibytes); err == nil && trees[group] {
			usage[group] += kibibytes << 10
		}
	}
	return usage
}
