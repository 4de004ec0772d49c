package subprocess

import (
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// measureTrees reads /proc/PID/stat, which is costly, only for the members of trees.
func measureTrees(trees map[processTree]bool) treeMemory {
	usage := treeMemory{}
	processes, _ := procfs.AllProcs() // without /proc, only estimates count
	for _, process := range processes {
		group, err := unix.Getpgid(process.PID)
		if err != nil || !trees[processTree(group)] {
			continue
		}
		if stat, err := process.Stat(); err == nil {
			usage[processTree(group)] += int64(stat.ResidentMemory())
		}
	}
	return usage
}
