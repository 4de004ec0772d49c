package load

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// Run puts an endpoint under load. An error means that the options are wrong or
// that the endpoint could not be reached at the start; whatever happens later
// is in the report. If ctx ends, calls in flight are left out of it.
func Run(ctx context.Context, options Options) (*Report, error) {
	c, err := Open(ctx, options)
	if err != nil {
		return nil, err
	}
	defer c.Close(ctx)
	return c.Run(ctx), nil
}

// Client keeps its sessions open for one run after another.
type Client struct {
	options  Options
	endpoint *endpoint
	control  *controlConn
	sessions []*session
	server   Server
	spec     callSpec

	lastCallNumber atomic.Int64

	// These belong to the current run.
	startTime  time.Time
	elapsed    time.Duration
	recorder   *recorder
	samples    []sample
	stormTimes []time.Duration
}

// Open checks the options and opens the sessions. If they name nothing to call,
// the error is a [*NoToolError].
func Open(ctx context.Context, options Options) (*Client, error) {
	if err := options.normalize(); err != nil {
		return nil, err
	}
	if err := checkBaseline(&options); err != nil {
		return nil, err
	}
	target, err := newEndpoint(options.URL, &options)
	if err != nil {
		return nil, err
	}
	sessionEndpoint, err := newEndpoint(cmp.Or(options.SessionURL, options.URL), &options)
	if err != nil {
		return nil, err
	}
	c := &Client{options: options, endpoint: target, control: &controlConn{conn: newConn(sessionEndpoint, largeBuffer), timeout: options.StallTimeout}}
	discover := c.discoverMCPServer
	if options.Protocol == A2A {
		discover = c.discoverAgent
	}
	if err := discover(ctx); err != nil {
		c.Close(ctx)
		return nil, fmt.Errorf("%s: %w", sessionEndpoint, err)
	}
	c.control.close()
	return c, nil
}

// Run makes one run. Call numbers continue from the last, so no id is used
// twice, and [Options.Calls] counts those of all runs.
func (c *Client) Run(ctx context.Context) *Report {
	c.recorder, c.samples, c.stormTimes, c.startTime = newRecorder(), nil, nil, time.Now()
	var ramp *Ramp
	if c.options.Ramp {
		ramp = c.runRamp(ctx)
	} else {
		c.generateLoad(ctx, c.options.Rate)
	}
	return c.buildReport(ramp, ctx.Err() != nil)
}

// Close ends the sessions, even if ctx has ended.
func (c *Client) Close(ctx context.Context) {
	const timeout = 2 * time.Second
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	defer cancel()
	c.control.close() // it watches the run's context
	for _, s := range c.sessions {
		c.control.closeSession(ctx, s)
	}
	c.control.close()
}

// Read buffers are large for throughput, and small for thousands of streams.
const largeBuffer, smallBuffer, manyStreams = 64 << 10, 8 << 10, 256

func (c *Client) newWorker(index int) *worker {
	o, bufferSize := &c.options, largeBuffer
	if o.Concurrency > manyStreams {
		bufferSize = smallBuffer
	}
	w := &worker{options: o, recorder: c.recorder, spec: &c.spec, conn: newConn(c.endpoint, bufferSize), checker: newChecker(&c.spec), cutter: newCutter(o)}
	if o.Protocol == A2A {
		w.caller = newA2ACaller(c.endpoint, o, &c.spec, w.checker)
	} else {
		w.caller = newMCPCaller(c.sessions[index%len(c.sessions)], c.endpoint, o.Tool, &c.spec, w.checker)
	}
	if o.Sessions > 0 {
		w.sessionNumber = index%o.Sessions + 1
	}
	if o.SessionPerCall || o.EarlyCutRate > 0 {
		w.control = &controlConn{conn: newConn(c.endpoint, smallBuffer), timeout: o.StallTimeout}
	}
	return w
}

// schedule says when the calls of one period of load are due.
type schedule struct {
	start       time.Time
	firstNumber int64
	rate        float64 // or 0, for a closed loop
}

// generateLoad runs the workers at a rate, and meanwhile takes samples and starts storms.
func (c *Client) generateLoad(ctx context.Context, rate float64) {
	workers := make([]*worker, c.options.Concurrency)
	for i := range workers {
		workers[i] = c.newWorker(i)
	}
	s := schedule{start: time.Now(), firstNumber: c.lastCallNumber.Load() + 1, rate: rate}
	if c.recorder.stageLatency == nil {
		c.startTime = s.start // creating the workers is not part of the run
	}
	var running sync.WaitGroup
	for _, w := range workers {
		running.Go(func() { c.runWorker(ctx, w, s) })
	}
	done := make(chan struct{})
	go func() {
		running.Wait()
		c.elapsed = time.Since(c.startTime)
		close(done)
	}()

	samples, storms := time.Tick(100*time.Millisecond), time.Tick(c.options.StormEvery)
	for {
		select {
		case <-samples:
			latest := sample{time.Since(c.startTime), c.recorder.getCounts()}
			c.samples = append(c.samples, latest)
			if c.options.Progress != nil {
				c.options.Progress(latest.elapsed, latest.counts)
			}
		case now := <-storms:
			if c.options.Duration > 0 && now.Sub(s.start) >= c.options.Duration {
				continue // let the calls in flight finish
			}
			c.stormTimes = append(c.stormTimes, now.Sub(c.startTime))
			for _, w := range workers {
				w.cutter.requestStormCut()
			}
		case <-done:
			return
		}
	}
}

func (c *Client) runWorker(ctx context.Context, w *worker, s schedule) {
	defer w.conn.close()
	if w.control != nil {
		defer w.control.close()
	}
	w.lastActivity = time.Now()
	for isFirst := true; !c.recorder.stoppedEarly.Load(); isFirst = false {
		now := time.Now()
		number, due, allowed := c.scheduleCall(s, now, isFirst)
		if !allowed {
			// Only a further call can tell an outage from the endpoint's end.
			if w.checker.counts.Unanswered == 0 {
				return
			}
			due = now
		}
		if wait := due.Sub(now); wait > 0 {
			w.conn.waitIdle(due)
			sleepWithin(ctx, time.Until(due), time.Time{})
			w.lastActivity = w.lastActivity.Add(wait) // idle time is no outage
		}
		if ctx.Err() != nil {
			return
		}
		if err := w.makeCall(ctx, number, due); err != nil && ctx.Err() == nil {
			c.recorder.recordAbort(err)
			return
		}
	}
}

// scheduleCall returns the number of the next call, when it is due, and whether the
// run's limits allow it. A worker that a stalled machine starts late still makes its first.
func (c *Client) scheduleCall(s schedule, now time.Time, isFirst bool) (number int64, due time.Time, allowed bool) {
	number, due = c.lastCallNumber.Add(1), now
	if s.rate > 0 {
		due = s.start.Add(time.Duration(float64(number-s.firstNumber) / s.rate * float64(time.Second)))
	}
	end := s.start.Add(c.options.Duration)
	late := c.options.Duration > 0 && (!isFirst && !now.Before(end) || s.rate > 0 && !due.Before(end))
	return number, due, !late && (c.options.Calls == 0 || number <= c.options.Calls)
}
