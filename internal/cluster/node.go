// Package cluster forwards an HTTP request to the replica that owns what it needs.
//
// Replicas have no network between them but Redis. Each listens on a Pub/Sub
// channel of its own. Two channels make a pipe, TLS makes that private, and
// yamux multiplexes streams on it, each with one request at a time and its own flow control.
package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"
	"golang.org/x/sync/singleflight"

	"github.com/agentbridge/agentbridge/eventstore/redisstore"
	"github.com/agentbridge/agentbridge/internal/wait"
)

const resubscribeDelay = 100 * time.Millisecond

// Node is one replica's end of the tunnels. It is the [net.Listener] for what
// others forward to it.
type Node struct {
	store    *redisstore.Store
	log      *slog.Logger
	accepted chan net.Conn
	dialing  singleflight.Group
	calls    atomic.Pointer[wait.Counter] // forwarded POSTs that the next Drain waits for

	// The stages of shutdown, in order.
	rejecting, leaving, stopped context.Context
	reject, startLeaving, stop  context.CancelFunc
	listening                   sync.WaitGroup

	mu    sync.Mutex
	pipes map[string]*pipe // by id
	links map[string]*link // by peer

	pipeCount wait.Counter
}

// Join starts to listen for the other nodes of a store. End it with [Node.Leave].
func Join(store *redisstore.Store, log *slog.Logger) (*Node, error) {
	n := &Node{store: store, log: log, accepted: make(chan net.Conn), pipes: map[string]*pipe{}, links: map[string]*link{}}
	n.calls.Store(new(wait.Counter))
	n.stopped, n.stop = context.WithCancel(context.Background())
	n.leaving, n.startLeaving = context.WithCancel(n.stopped)
	n.rejecting, n.reject = context.WithCancel(n.leaving)
	first := make(chan error, 1)
	n.listening.Go(func() { n.runSubscriber(first) })
	if err := <-first; err != nil {
		n.Leave()
		return nil, fmt.Errorf("subscribe to %s: %w", n.channelName(store.Node()), err)
	}
	return n, nil
}

// runSubscriber stays subscribed, and sends the result of the first attempt to first.
func (n *Node) runSubscriber(first chan<- error) {
	var once sync.Once
	report := func(err error) { once.Do(func() { first <- err }) }
	ctx := rueidis.WithOnSubscriptionHook(n.stopped, func(rueidis.PubSubSubscription) {
		n.closePipes() // those that were dialled meanwhile
		report(nil)
	})
	for ctx.Err() == nil {
		// Redis limits what it buffers for a subscriber, so nothing else may share the connection.
		client, release := n.store.Client().Dedicate()
		report(client.Receive(ctx, client.B().Ssubscribe().Channel(n.channelName(n.store.Node())).Build(), n.dispatchFrame))
		client.Close()
		release()
		n.closePipes()
		_ = wait.Sleep(ctx, resubscribeDelay)
	}
}

func (n *Node) dispatchFrame(m rueidis.PubSubMessage) {
	if len(m.Message) <= pipeIDSize {
		return
	}
	kind, id, payload := m.Message[0], m.Message[1:1+pipeIDSize], m.Message[1+pipeIDSize:]
	n.mu.Lock()
	p := n.pipes[id]
	n.mu.Unlock()
	if p != nil {
		p.handleFrame(kind, payload)
	} else if kind == frameOpen {
		go n.serveLink(n.addPipe(id, payload))
	}
}

func (n *Node) addPipe(id, peer string) *pipe {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.pipeCount.Add(1)
	n.pipes[id] = newPipe(n, id, peer)
	return n.pipes[id]
}

func (n *Node) removePipe(p *pipe) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.pipes, p.id)
	n.pipeCount.Add(-1)
}

func (n *Node) openPipes() []*pipe {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Values(n.pipes))
}

// closePipes ends the pipes, which miss frames while the node is not subscribed.
func (n *Node) closePipes() {
	for _, p := range n.openPipes() {
		p.Close()
	}
}

// Accept returns a connection that carries forwarded requests.
func (n *Node) Accept() (net.Conn, error) {
	select {
	case conn := <-n.accepted:
		return conn, nil
	case <-n.rejecting.Done():
		return nil, net.ErrClosed
	}
}

// Addr returns the node's name.
func (n *Node) Addr() net.Addr { return address(n.store.Node()) }

// Close rejects further requests. Their senders wait for the next owner.
func (n *Node) Close() error {
	n.reject()
	return nil
}

// Drain waits for the calls that this node is forwarding now, or until ctx ends.
func (n *Node) Drain(ctx context.Context) {
	_ = n.calls.Swap(new(wait.Counter)).WaitZero(ctx) // the caller cuts what is left
}

// Leave ends the tunnels, once peers have what was written to them. One that
// takes longer than a lease counts as dead.
func (n *Node) Leave() {
	n.startLeaving()
	n.mu.Lock()
	for _, l := range n.links {
		l.pipe.Close()
	}
	n.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), n.store.Lease())
	defer cancel()
	_ = n.pipeCount.WaitZero(ctx)
	n.stop()
	n.listening.Wait()
}
