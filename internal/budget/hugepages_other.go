//go:build unix && !linux

package budget

func adviseHugePages([]byte) {}
