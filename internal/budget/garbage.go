package budget

import "runtime/debug"

// minCollectedSize is the size below which a collection would cost more than the copies did.
const minCollectedSize = 16 << 20

// ReportGarbage says that n bytes of a message's copies on the heap are no longer used,
// and frees them at once if they are many. Call it before their reservation is released:
// by itself, the collector would let them grow to the size of all that a [Budget] counts.
func ReportGarbage(n int) {
	if n >= minCollectedSize {
		debug.FreeOSMemory()
	}
}
