// Package faultrelay is a TCP relay on loopback that simulates a bad network, for
// tests and benchmarks. At random times it resets, closes or stalls a connection,
// at a random byte of either direction.
package faultrelay

import (
	"context"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/internal/wait"
)

// Options configures a [Relay].
type Options struct {
	// Target is the host and port to relay to.
	Target string
	// Seed fixes the sequence of faults, their delays and their byte offsets.
	Seed uint64
	// Interval is the mean time between faults.
	Interval time.Duration
	// StallDuration is how long a stall lasts. If it is 0, the connection stays open
	// and delivers nothing more.
	StallDuration time.Duration
}

type faultKind int

const (
	faultReset faultKind = iota
	faultClose
	faultStall
	faultKindCount
)

// maxFaultOffset spans a few small requests and their responses.
const maxFaultOffset = 2 << 10

// Relay is a running relay. It causes no fault until [Relay.StartFaults].
type Relay struct {
	options    Options
	listener   net.Listener
	ctx        context.Context
	stop       context.CancelFunc
	goroutines sync.WaitGroup
	faultCount atomic.Int64

	mu        sync.Mutex
	random    *rand.Rand
	nextFault time.Time // zero until StartFaults
	kind      faultKind
	offset    int // bytes to relay, on any connection, between nextFault and the fault
}

// Start listens on a free port of loopback.
func Start(options Options) (*Relay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &Relay{options: options, listener: listener, random: rand.New(rand.NewPCG(options.Seed, 0))}
	r.ctx, r.stop = context.WithCancel(context.Background())
	r.goroutines.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			r.goroutines.Go(func() { r.relayConn(client.(*net.TCPConn)) })
		}
	})
	return r, nil
}

// Addr returns the host and port to connect to.
func (r *Relay) Addr() string { return r.listener.Addr().String() }

// FaultCount returns how many faults the relay has caused.
func (r *Relay) FaultCount() int64 { return r.faultCount.Load() }

// StartFaults ends the time without faults.
func (r *Relay) StartFaults() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.scheduleFault()
}

// Close closes every connection, and waits for the relay's goroutines.
func (r *Relay) Close() {
	_ = r.listener.Close()
	r.stop()
	r.goroutines.Wait()
}

func (r *Relay) scheduleFault() {
	r.nextFault = time.Now().Add(time.Duration(r.random.Int64N(int64(2*r.options.Interval) + 1)))
	r.kind, r.offset = faultKind(r.random.IntN(int(faultKindCount))), r.random.IntN(maxFaultOffset)
}

// takeFault reports whether the next fault falls within size more bytes, and where.
func (r *Relay) takeFault(size int) (kind faultKind, offset int, due bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.nextFault.IsZero() || time.Now().Before(r.nextFault) {
		return 0, 0, false
	}
	if r.offset >= size {
		r.offset -= size
		return 0, 0, false
	}
	kind, offset = r.kind, r.offset
	r.faultCount.Add(1)
	r.scheduleFault()
	return kind, offset, true
}

func (r *Relay) relayConn(client *net.TCPConn) {
	defer client.Close()
	conn, err := net.Dial("tcp", r.options.Target)
	if err != nil {
		return
	}
	server := conn.(*net.TCPConn)
	ctx, closeBoth := context.WithCancel(r.ctx)
	context.AfterFunc(ctx, func() {
		_ = client.Close()
		_ = server.Close()
	})
	var silent atomic.Bool
	r.goroutines.Go(func() {
		defer closeBoth()
		r.copyWithFaults(ctx, server, client, &silent)
	})
	r.copyWithFaults(ctx, client, server, &silent)
	if !silent.Load() { // a silent connection hides the server's close too
		closeBoth()
	}
	<-ctx.Done()
}

// copyWithFaults relays one direction until it ends, or a fault ends it.
func (r *Relay) copyWithFaults(ctx context.Context, dst, src *net.TCPConn, silent *atomic.Bool) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := src.Read(buffer)
		if err != nil {
			return
		}
		if silent.Load() {
			continue
		}
		data := buffer[:n]
		if kind, offset, due := r.takeFault(n); due {
			_, _ = dst.Write(data[:offset]) // a failure is one more fault
			data = data[offset:]
			switch {
			case kind == faultReset:
				_, _ = dst.SetLinger(0), src.SetLinger(0)
				return
			case kind == faultClose:
				return
			case r.options.StallDuration == 0:
				silent.Store(true)
				continue
			case wait.Sleep(ctx, r.options.StallDuration) != nil:
				return
			}
		}
		if _, err := dst.Write(data); err != nil {
			return
		}
	}
}
