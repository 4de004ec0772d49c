//go:build !unix

package http1

// canProbe is false, since isStale would need a non-blocking socket.
const canProbe = false

func isStale(uintptr) bool { return true }
