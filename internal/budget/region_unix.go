//go:build unix

package budget

import "golang.org/x/sys/unix"

// maxCachedUse is the most that a region may have held and still be reused.
// Its pages stay resident, which saves the next message their page faults.
const maxCachedUse = 2 << 20

// minRegionSize lets one cached region serve any message within the default limit.
const minRegionSize = 64 << 20

var cachedRegions = make(chan []byte, 8)

// acquireRegion returns an empty slice of anonymous memory with at least the
// given capacity, or nil if the system cannot provide that much address space.
func acquireRegion(capacity int) []byte {
	capacity = max(capacity, minRegionSize)
	select {
	case region := <-cachedRegions:
		if cap(region) >= capacity {
			return region
		}
		unmapRegion(region)
	default:
	}
	region, _ := unix.Mmap(-1, 0, capacity, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if region != nil {
		adviseHugePages(region[maxCachedUse:])
	}
	return region[:0]
}

func releaseRegion(region []byte) {
	if len(region) <= maxCachedUse {
		select {
		case cachedRegions <- region[:0]:
			return
		default:
		}
	}
	unmapRegion(region)
}

func unmapRegion(region []byte) {
	_ = unix.Munmap(region[:cap(region)]) // it fails only for a slice that Mmap did not return
}

// discardPages frees the pages that lie wholly within region[start:end].
func discardPages(region []byte, start, end int) {
	pageSize := unix.Getpagesize()
	start, end = (start+pageSize-1)/pageSize*pageSize, end/pageSize*pageSize
	if start < end && len(region) > maxCachedUse {
		_ = unix.Madvise(region[start:end], unix.MADV_DONTNEED) // else they are freed with the region
	}
}
