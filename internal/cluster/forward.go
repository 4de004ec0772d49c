package cluster

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/libp2p/go-yamux/v5"
	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/wait"
)

const (
	// writeTimeout is how long a client has to take each part of a response.
	writeTimeout = time.Minute
	// ownerTimeoutLeases is how long a request waits for an owner that can take it.
	ownerTimeoutLeases = 3
	// maxSmallBody fits in the window that an idle stream has left, which is at least
	// half. A larger write would block if the owner had closed that stream.
	maxSmallBody = 64 << 10
)

// errNotRun marks a failure after which the request is safe to send again.
var errNotRun = errors.New("the request did not reach the owner")

// deadNodeKey is the user value that names a node which this request found dead.
type deadNodeKey struct{}

// backoffKey is the user value with a request's [wait.Backoff].
type backoffKey struct{}

// Forward implements [httpserve.Options.Forward]. While the owner is dead or
// shutting down, the request waits for the next. It is sent again only if it is a GET,
// or certainly did not run.
func (n *Node) Forward(ctx *fasthttp.RequestCtx, node string) error {
	canRetry := func() bool {
		return time.Since(ctx.Time()) < ownerTimeoutLeases*n.store.Lease() && n.rejecting.Err() == nil && !httpserve.IsDisconnected(ctx.Conn())
	}
	r, err := n.roundTrip(ctx, node)
	if err == nil {
		if ctx.Response.StatusCode() != fasthttp.StatusServiceUnavailable || !canRetry() {
			r.setAsBody(ctx)
			return nil
		}
		r.Close()
		return waitBeforeRetry(ctx)
	}
	ctx.Response.Reset()
	if !errors.Is(err, errNotRun) && !ctx.IsGet() {
		return fmt.Errorf("forward request: lost owner node %s after sending the request, which may have run: %v", node, err) //nolint:errorlint // it must not match a retryable error
	}
	switch alive, leaseErr := n.store.IsAlive(node); {
	case leaseErr != nil:
		return leaseErr
	case !alive && ctx.UserValue(deadNodeKey{}) == node:
		return fmt.Errorf("forward request: owner node %s has no live lease", node)
	case !alive:
		ctx.SetUserValue(deadNodeKey{}, node)
		return httpserve.ErrOwnerChanged
	case canRetry():
		return waitBeforeRetry(ctx)
	}
	return fmt.Errorf("%w: forward request to owner node %s: %w", eventstore.ErrUnavailable, node, err)
}

// waitBeforeRetry backs off before the handler runs again.
func waitBeforeRetry(ctx *fasthttp.RequestCtx) error {
	backoff, ok := ctx.UserValue(backoffKey{}).(*wait.Backoff)
	if !ok {
		backoff = new(wait.NewBackoff(10*time.Millisecond, 250*time.Millisecond))
		ctx.SetUserValue(backoffKey{}, backoff)
	}
	time.Sleep(backoff.Next())
	return httpserve.ErrOwnerChanged
}

// roundTrip sends the request, and reads the response's header into ctx.
func (n *Node) roundTrip(ctx *fasthttp.RequestCtx, node string) (*response, error) {
	l, err := n.ensureLink(node)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNotRun, err)
	}
	start := l.pipe.writtenOffset()
	stream, err := l.acquireStream(len(ctx.Request.Body()) <= maxSmallBody)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNotRun, err)
	}
	r := n.newResponse(ctx, l, stream)
	// An owner that rejects a request stops reading it, so only the response shows the outcome.
	if err := writeRequest(stream, &ctx.Request); errors.Is(err, yamux.ErrTimeout) {
		_ = stream.Reset()
	}
	first, err := r.reader.Peek(1)
	if err == nil && first[0] == idleMarker {
		r.Close()
		l.resetIdleStreams() // the owner has closed those too
		return nil, errNotRun
	}
	if err == nil {
		err = ctx.Response.Header.Read(r.reader)
		if err == nil {
			return r, nil
		}
	}
	r.Close()
	if reset, ok := errors.AsType[*yamux.StreamError](err); ok && reset.Remote && reset.ErrorCode == codeRejected || l.pipe.endedBefore(start) {
		return nil, errNotRun
	}
	return nil, fmt.Errorf("read the response: %w", err)
}

var writeBuffers = sync.Pool{New: func() any { return new([]byte) }}

func writeRequest(stream *yamux.Stream, request *fasthttp.Request) error {
	body := request.Body()
	request.Header.Del(fasthttp.HeaderExpect)
	request.Header.Del(fasthttp.HeaderTrailer)
	if request.ConnectionClose() { // that is about the client's connection, not the stream
		request.Header.ResetConnectionClose()
		defer request.SetConnectionClose()
	}
	request.Header.SetContentLength(len(body))
	_ = stream.SetWriteDeadline(time.Now().Add(writeTimeout))
	head := writeBuffers.Get().(*[]byte)
	defer writeBuffers.Put(head)
	*head = request.Header.AppendBytes((*head)[:0])
	if len(body) <= maxSmallBody { // each write is a TLS record
		*head, body = append(*head, body...), nil
	}
	if _, err := stream.Write(*head); err != nil {
		return err
	}
	_, err := stream.Write(body)
	return err
}
