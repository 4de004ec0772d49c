package cluster

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-yamux/v5"

	"github.com/agentbridge/agentbridge/internal/wait"
)

const (
	// Each idle stream costs the owner a goroutine and its buffers.
	maxIdleStreams = 128
	// maxIdleTime is well under the time after which the owner closes an idle stream.
	maxIdleTime = time.Minute
)

// link carries one node's requests to another. A stream has one at a time.
type link struct {
	*yamux.Session
	pipe *pipe

	opening sync.RWMutex // read-locked to acquire a stream
	retired bool
	streams wait.Counter // acquired and not yet released

	idleMu sync.Mutex
	idle   []idleStream // least recently used first
}

type idleStream struct {
	*yamux.Stream
	since time.Time
}

// acquireStream returns a new stream or, if mayReuse, perhaps an idle one. The
// link stays open until releaseStream.
func (l *link) acquireStream(mayReuse bool) (stream *yamux.Stream, err error) {
	l.opening.RLock()
	defer l.opening.RUnlock()
	if l.retired {
		return nil, errNotListening
	}
	if mayReuse && !l.IsClosed() {
		stream = l.takeIdleStream()
	}
	if stream == nil {
		stream, err = l.OpenStream(context.Background())
	}
	if err == nil {
		l.streams.Add(1)
	}
	return stream, err
}

// releaseStream keeps a stream whose response isComplete for another request, and
// otherwise tells the peer that the stream is no longer read.
func (l *link) releaseStream(stream *yamux.Stream, isComplete bool) {
	if !isComplete || !l.keepIdleStream(stream) {
		_ = stream.Reset() // it fails only if the link has
	}
	l.streams.Add(-1)
}

func (l *link) keepIdleStream(stream *yamux.Stream) bool {
	l.idleMu.Lock()
	defer l.idleMu.Unlock()
	if len(l.idle) == maxIdleStreams {
		return false
	}
	l.idle = append(l.idle, idleStream{stream, time.Now()})
	return true
}

// takeIdleStream returns the most recently used stream, or nil.
func (l *link) takeIdleStream() *yamux.Stream {
	l.idleMu.Lock()
	var newest idleStream
	if last := len(l.idle) - 1; last >= 0 {
		newest = l.idle[last]
		l.idle = slices.Delete(l.idle, last, last+1)
	}
	l.idleMu.Unlock()
	if newest.Stream != nil && time.Since(newest.since) > maxIdleTime {
		_ = newest.Reset()
		l.resetIdleStreams()
		return nil
	}
	return newest.Stream
}

func (l *link) resetIdleStreams() {
	l.idleMu.Lock()
	idle := l.idle
	l.idle = nil
	l.idleMu.Unlock()
	for _, stream := range idle {
		_ = stream.Reset()
	}
}
