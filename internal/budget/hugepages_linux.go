package budget

import "golang.org/x/sys/unix"

// adviseHugePages saves most of the page faults of filling memory.
func adviseHugePages(memory []byte) {
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // small pages work too
}
