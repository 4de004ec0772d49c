package cluster

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/redis/rueidis"
)

// A frame is one message on a node's channel: its kind, the id of a pipe, and a
// payload.
const (
	frameOpen  = 'O' // the sender's node
	frameData  = 'D' // bytes
	frameRead  = 'R' // how many bytes the sender has read in all
	frameClose = 'C' // nothing
)

const (
	pipeIDSize = 16
	// pipeWindow is how far a sender may be ahead of its reader. It keeps what
	// Redis holds for a slow node well under the limit at which it disconnects a subscriber.
	pipeWindow = 2 << 20
	maxFrame   = pipeWindow / 8
)

var errNotListening = errors.New("the node is not subscribed to its channel")

// pipe is a [net.Conn] between two nodes, over Pub/Sub, which stores nothing.
// That may lose messages; TLS above it notices, and the pipe is replaced.
type pipe struct {
	node     *Node
	id, peer string

	mu      sync.Mutex
	changed sync.Cond
	err     error
	in, out bytes.Buffer
	// Offsets in the outbound bytes: given to Write, perhaps at the peer, and read there.
	written, published, acknowledged uint64
	// Offsets in the inbound bytes: given to Read, and reported to the peer.
	read, reported uint64
	writeDeadline  time.Time
}

func newPipe(n *Node, id, peer string) *pipe {
	p := &pipe{node: n, id: id, peer: peer}
	p.changed.L = &p.mu
	return p
}

// handleFrame takes a frame from the peer. It never waits.
func (p *pipe) handleFrame(kind byte, payload string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case kind == frameData && p.in.Len()+len(payload) <= pipeWindow:
		p.in.WriteString(payload)
	case kind == frameRead && len(payload) == 8:
		p.acknowledged = binary.BigEndian.Uint64([]byte(payload))
	case p.err == nil:
		p.err = net.ErrClosed
	}
	p.changed.Broadcast()
}

func (p *pipe) Read(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.in.Len() == 0 {
		if p.err != nil {
			return 0, p.err
		}
		p.changed.Wait()
	}
	n, _ := p.in.Read(b)
	p.read += uint64(n)
	if p.hasPendingAck() {
		p.changed.Broadcast()
	}
	return n, nil
}

func (p *pipe) hasPendingAck() bool { return p.read-p.reported >= maxFrame }

func (p *pipe) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.err == nil && p.out.Len() >= maxFrame {
		if p.writeDeadline.IsZero() {
			p.changed.Wait()
			continue
		}
		remaining := time.Until(p.writeDeadline)
		if remaining <= 0 {
			return 0, os.ErrDeadlineExceeded
		}
		timer := time.AfterFunc(remaining, func() { p.failWith(nil) })
		p.changed.Wait()
		timer.Stop()
	}
	if p.err != nil {
		return 0, p.err
	}
	p.written += uint64(len(b))
	p.changed.Broadcast()
	return p.out.Write(b)
}

// runPublisher publishes until the pipe ends. All that is written during one round trip
// goes out in the next.
func (p *pipe) runPublisher() {
	for frame := p.nextFrame(nil); frame != nil; frame = p.nextFrame(frame) {
		err := p.node.publishFrame(p.peer, frame)
		if errors.Is(err, errNotListening) && frame[0] == frameData {
			p.mu.Lock()
			p.published -= uint64(len(frame) - 1 - pipeIDSize)
			p.mu.Unlock()
		}
		if err != nil {
			p.failWith(err)
		}
	}
	_ = p.node.publishFrame(p.peer, p.newFrame(nil, frameClose)) // else the peer's pings time out
	p.node.removePipe(p)                                         // which a leaving node waits for
}

func (p *pipe) newFrame(buf []byte, kind byte) []byte {
	return append(append(buf[:0], kind), p.id...)
}

// nextFrame waits for something to send, and returns nil once the pipe has ended.
func (p *pipe) nextFrame(buf []byte) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	for ; p.err == nil; p.changed.Wait() {
		if p.hasPendingAck() {
			p.reported = p.read
			return binary.BigEndian.AppendUint64(p.newFrame(buf, frameRead), p.read)
		}
		if n := min(p.out.Len(), maxFrame, pipeWindow-int(p.published-p.acknowledged)); n > 0 {
			p.published += uint64(n)
			p.changed.Broadcast()
			return append(p.newFrame(buf, frameData), p.out.Next(n)...)
		}
	}
	return nil
}

// writtenOffset returns how many bytes have been written.
func (p *pipe) writtenOffset() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.written
}

// endedBefore reports whether the peer has nothing past offset, and never will.
func (p *pipe) endedBefore(offset uint64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err != nil && p.published <= offset
}

// failWith ends the pipe or, given nil, only wakes its waiters.
func (p *pipe) failWith(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err == nil {
		p.err = cause
	}
	p.changed.Broadcast()
}

// Close drops what has not been published.
func (p *pipe) Close() error {
	p.failWith(net.ErrClosed)
	return nil
}

func (p *pipe) SetWriteDeadline(t time.Time) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writeDeadline = t
	return nil
}

func (p *pipe) SetReadDeadline(time.Time) error { return errors.ErrUnsupported }
func (p *pipe) SetDeadline(time.Time) error     { return errors.ErrUnsupported }
func (p *pipe) LocalAddr() net.Addr             { return p.node.Addr() }
func (p *pipe) RemoteAddr() net.Addr            { return address(p.peer) }

// address is a node's name.
type address string

func (address) Network() string  { return "redis" }
func (a address) String() string { return string(a) }

// channelName returns the channel of a node's frames. It includes their format's version.
func (n *Node) channelName(node string) string { return n.store.Key("tunnel1:" + node) }

// publishFrame sends a frame, which must not be modified after an error.
func (n *Node) publishFrame(node string, frame []byte) error {
	client := n.store.Client()
	command := client.B().Spublish().Channel(n.channelName(node)).Message(rueidis.BinaryString(frame)).Build()
	switch listeners, err := client.Do(context.Background(), command).AsInt64(); {
	case err != nil:
		return fmt.Errorf("publish: %w", err)
	case listeners == 0:
		return errNotListening
	}
	return nil
}
