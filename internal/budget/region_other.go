//go:build !unix

package budget

// Windows commits a whole region at once, so buffers grow on the heap there.

func acquireRegion(int) []byte { return nil }

func releaseRegion([]byte) {}

func discardPages([]byte, int, int) {}
