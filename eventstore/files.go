package eventstore

import "sync/atomic"

// fileLimit caps the files that a store keeps open between operations. Beyond it,
// each read or write opens and closes its file.
type fileLimit struct {
	max   int64
	count atomic.Int64
}

func (l *fileLimit) tryAcquire() bool {
	if l.count.Add(1) > l.max {
		l.release()
		return false
	}
	return true
}

func (l *fileLimit) release() { l.count.Add(-1) }
