package load

import (
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
)

// cutter decides where one worker's streams are cut, and cuts them.
type cutter struct {
	rate, earlyRate float64
	seed            uint64
	source          rand.PCG
	random          *rand.Rand
	// recovering exempts a call from storms until its stream has resumed. An
	// endpoint slower than the storms would otherwise never finish one.
	recovering bool

	mu            sync.Mutex   // shared with the goroutine that makes storms
	resumableConn *net.TCPConn // carries a stream that can be resumed
	stormPending  atomic.Bool  // a storm has yet to be counted against this call
}

func newCutter(o *Options) *cutter {
	c := &cutter{rate: o.CutRate, earlyRate: o.EarlyCutRate, seed: o.Seed}
	c.random = rand.New(&c.source)
	return c
}

// reset makes a call's cuts independent of which worker runs it, and when.
func (c *cutter) reset(number int64) {
	c.source.Seed(c.seed, uint64(number))
	c.stormPending.Store(false)
	c.recovering = false
}

// shouldCut draws whether to cut after an event.
func (c *cutter) shouldCut() bool { return c.rate > 0 && c.random.Float64() < c.rate }

// shouldCutEarly draws whether to cut a call before its response.
func (c *cutter) shouldCutEarly() bool { return c.earlyRate > 0 && c.random.Float64() < c.earlyRate }

// cutStream breaks the connection in one of three ways.
func (c *cutter) cutStream(conn *conn, counts *Cuts) {
	const shortestEvent = len(`data: {"jsonrpc":"2.0"}`)
	switch c.random.IntN(3) {
	case 0:
		counts.Close++
	case 1:
		counts.Reset++
		resetConn(conn.tcp)
	default:
		counts.MidEvent++
		// If the next event is already buffered, it is dropped whole. To the
		// endpoint that is the same: sent, and not acknowledged by the cursor.
		conn.readLimit = 1 + c.random.IntN(shortestEvent)
		_, _ = conn.nextEvent()
	}
	conn.close()
}

// resetConn closes a connection with RST in place of FIN.
func resetConn(tcp *net.TCPConn) {
	_ = tcp.SetLinger(0) // fails only if a storm has closed it already
	tcp.Close()
}

// markResumable lets a storm cut the connection.
func (c *cutter) markResumable(tcp *net.TCPConn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.resumableConn = tcp
	if c.recovering {
		c.stormPending.Store(false)
		c.recovering = false
	}
}

// unmarkResumable undoes markResumable, and reports whether a storm has hit the connection.
func (c *cutter) unmarkResumable() (hit bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	hit = c.resumableConn != nil && c.stormPending.Swap(false)
	if hit {
		c.recovering = true
		resetConn(c.resumableConn)
	}
	c.resumableConn = nil
	return hit
}

// requestStormCut cuts the call in flight: now, or as soon as it can be resumed.
func (c *cutter) requestStormCut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stormPending.Store(true)
	if c.resumableConn != nil {
		resetConn(c.resumableConn)
	}
}
