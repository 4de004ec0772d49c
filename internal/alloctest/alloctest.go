// Package alloctest counts a function's allocations, without those of other goroutines.
package alloctest

import "testing"

const maxBatches = 20

// Count returns the allocations of one run of f, averaged over a batch of runCount runs.
//
// The runtime counts the whole process, so a batch that overlaps background work, such as
// the start of a spare child or a fetch of signing keys, counts too many. What f allocates
// is in every batch, so Count returns the least. It stops at a batch that has at most limit.
func Count(runCount int, limit float64, f func()) float64 {
	least := testing.AllocsPerRun(runCount, f)
	for batch := 1; batch < maxBatches && least > limit; batch++ {
		least = min(least, testing.AllocsPerRun(runCount, f))
	}
	return least
}
