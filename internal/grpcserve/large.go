package grpcserve

import (
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/agentbridge/agentbridge/internal/budget"
)

const (
	// conversionCopies is how often the conversion holds an outline: as JSON, as a message, and encoded.
	conversionCopies = 3
	// overBudgetTimeout is how long a client may take over one piece while the budget is exceeded.
	overBudgetTimeout = 3 * time.Second
	// teardownDelay is how long gRPC gets to drop a closed connection, and with it the unsent pieces.
	teardownDelay = 50 * time.Millisecond
)

// sendLargeResult sends a result that lies in buffer, and holds it once. gRPC only queues
// a message, so it returns, and frees the budget, once the client has been sent all of it.
func (r *rpc) sendLargeResult(result []byte, buffer *responseBuffer) error {
	outline := newOutline(result)
	if !buffer.ReserveCopies(conversionCopies * len(outline.json)) {
		return status.FromContextError(r.Context().Err()).Err()
	}
	garbageSize := len(result) + conversionCopies*len(outline.json)
	defer budget.ReportGarbage(garbageSize)
	pieces, err := outline.encode(r.method.NewResponse())
	if err != nil {
		return newConversionError(err, outline.json)
	}
	tracker := &pieceTracker{progress: make(chan struct{}, 1)}
	if err := r.SendMsg(tracker.trackPieces(pieces)); err != nil {
		return err
	}
	for tracker.unsentCount.Load() > 0 {
		select {
		case <-tracker.progress:
		case <-r.Context().Done():
			// The unsent pieces are reachable through the stream until this RPC has returned.
			time.AfterFunc(teardownDelay, func() { budget.ReportGarbage(garbageSize) })
			return status.FromContextError(r.Context().Err()).Err()
		case <-time.After(overBudgetTimeout):
			if r.server.options.Budget.Exceeded() {
				client, _ := peer.FromContext(r.Context())
				client.LocalAddr.(connAddr).conn.Close() // a server cannot reset one stream
			}
		}
	}
	return nil
}

// pieceTracker is the [mem.BufferPool] of one message's pieces, to which gRPC returns each once it is sent.
type pieceTracker struct {
	mem.NopBufferPool
	unsentCount atomic.Int64
	progress    chan struct{}
}

func (t *pieceTracker) trackPieces(pieces [][]byte) (message mem.BufferSlice) {
	for _, piece := range pieces {
		if !mem.IsBelowBufferPoolingThreshold(cap(piece)) {
			t.unsentCount.Add(1)
		}
		message = append(message, mem.NewBuffer(&piece, t))
	}
	return message
}

func (t *pieceTracker) Put(piece *[]byte) {
	*piece = nil
	t.unsentCount.Add(-1)
	select {
	case t.progress <- struct{}{}:
	default:
	}
}

// passthroughCodec is a codec that also takes a message that is encoded already.
type passthroughCodec struct{ encoding.CodecV2 }

func (c passthroughCodec) Marshal(message any) (mem.BufferSlice, error) {
	if encoded, ok := message.(mem.BufferSlice); ok {
		return encoded, nil
	}
	return c.CodecV2.Marshal(message)
}

// connListener lets an RPC find its connection, through its local address.
type connListener struct{ net.Listener }

type addressedConn struct{ net.Conn }

type connAddr struct {
	net.Addr
	conn net.Conn
}

func (l connListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return addressedConn{conn}, nil
}

func (c addressedConn) LocalAddr() net.Addr { return connAddr{c.Conn.LocalAddr(), c.Conn} }
