package gateway

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/app"
	"github.com/agentbridge/agentbridge/internal/config"
	"github.com/agentbridge/agentbridge/internal/status"
	"github.com/agentbridge/agentbridge/internal/wait"
)

const (
	// firstProbeWait is how long after an entry's start a health check waits for
	// the first probe, before it reports the entry as broken.
	firstProbeWait = time.Second
	minProbeDelay  = 2 * time.Second
	maxProbeDelay  = time.Minute
)

var errNoResponse = errors.New("the server has not responded yet")

// monitor tracks an entry's health with handshakes of its own. Each costs a process,
// so a healthy stdio server is probed again only after a connection has failed.
type monitor struct {
	backend    *lazyBackend
	startedAt  time.Time
	lastErr    atomic.Pointer[error] // nil until the first handshake has ended
	firstProbe context.Context       // ends with that handshake, or after firstProbeWait
	lastResult atomic.Pointer[app.ProbeResult]
	hasResult  chan struct{} // closed once lastResult is set
	probeNow   chan struct{}
	cancel     context.CancelFunc
	done       chan struct{}
}

func startMonitor(backend *lazyBackend) *monitor {
	ctx, cancel := context.WithCancel(context.Background())
	firstProbe, endFirstProbe := context.WithTimeout(ctx, firstProbeWait)
	m := &monitor{backend: backend, startedAt: time.Now(), firstProbe: firstProbe, hasResult: make(chan struct{}), probeNow: make(chan struct{}, 1), cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(m.done)
		defer endFirstProbe()
		for backoff := wait.NewBackoff(minProbeDelay, maxProbeDelay); ctx.Err() == nil; m.waitForNextProbe(ctx, &backoff) {
			m.runProbe(ctx, func(err error) { m.recordHealth(ctx, err); endFirstProbe() })
		}
	}()
	return m
}

// Close stops probing, and waits for a probe's process to exit.
func (m *monitor) Close() error {
	m.cancel()
	<-m.done
	return nil
}

// Err returns why the entry is broken, or nil.
func (m *monitor) Err() error {
	<-m.firstProbe.Done()
	if result := m.lastErr.Load(); result != nil {
		return *result
	}
	return errNoResponse
}

// describeServer does not wait for a probe.
func (m *monitor) describeServer() status.Server {
	probe := m.lastResult.Load()
	if err := m.lastErr.Load(); probe == nil && err != nil { // the tools are still being counted
		probe = &app.ProbeResult{Err: *err}
	}
	return app.DescribeServer(m.backend.config.Name, m.backend.loadOpen(), probe)
}

// isUnresponsive reports whether the entry started over timeout ago, and has never responded.
func (m *monitor) isUnresponsive(timeout time.Duration) bool {
	result := m.lastErr.Load()
	return (result == nil || errors.Is(*result, errNoResponse)) && time.Since(m.startedAt) > timeout
}

// retryIfBroken has a broken entry probed again now.
func (m *monitor) retryIfBroken() {
	if result := m.lastErr.Load(); result != nil && *result != nil {
		trySignal(m.probeNow)
	}
}

func (m *monitor) recordHealth(ctx context.Context, err error) {
	previous := m.lastErr.Swap(&err)
	wasBroken := previous != nil && *previous != nil
	switch {
	case ctx.Err() != nil:
	case err != nil && !wasBroken:
		slog.Error("an entry is broken; the others are served", "entry", m.backend.config.Name, "error", err)
	case err == nil && wasBroken:
		slog.Info("an entry works again", "entry", m.backend.config.Name)
	}
}

// waitForNextProbe returns when a probe is due.
func (m *monitor) waitForNextProbe(ctx context.Context, backoff *wait.Backoff) {
	due, failures := time.After(backoff.Next()), chan struct{}(nil)
	if m.Err() == nil {
		backoff.Reset()
		due, failures = nil, m.backend.failures
		if m.backend.config.Kind != config.Stdio {
			due = time.After(maxProbeDelay)
		}
	}
	select {
	case <-due:
	case <-m.probeNow:
	case <-ctx.Done():
	case <-failures:
		_ = wait.Sleep(ctx, minProbeDelay) // so that a burst of failures costs one probe
	}
}

// runProbe calls report after the handshake. Counting the tools and stopping the
// probe's process come later, as they can take seconds.
func (m *monitor) runProbe(ctx context.Context, report func(error)) {
	ctx, cancel := context.WithTimeoutCause(ctx, core.RequestTimeout, errNoResponse)
	defer cancel()
	entry := m.backend.config
	switch {
	case entry.Kind == config.A2A: // its backend polls the card itself
		backend, err := m.backend.ensureOpen()
		if err == nil {
			err = m.waitForCard(ctx, backend.(app.AgentBackend))
		}
		report(err)
		if backend != nil {
			m.storeResult(entry.probeBackend(ctx, backend, func(error) {}))
		}
		return
	case len(entry.settings.UserEnv) > 0: // it may not start without a caller's credentials
		_, err := m.backend.ensureOpen()
		report(err)
		m.storeResult(app.ProbeResult{Err: err})
		return
	}
	backend, err := entry.openProbeBackend(m.backend.deps)
	if err != nil {
		report(err)
		m.storeResult(app.ProbeResult{Err: err})
		return
	}
	result := entry.probeBackend(ctx, backend, report)
	m.storeResult(result)
	_ = backend.Close() // the result is already reported
	if result.Err == nil && ctx.Err() == nil {
		_, _ = m.backend.ensureOpen() // starts a process for the first client, which would get the error
	}
}

func (m *monitor) storeResult(result app.ProbeResult) {
	if m.lastResult.Swap(&result) == nil {
		close(m.hasResult)
	}
}

// waitForCard waits for a newly opened agent to fetch its card. It returns shortly
// before [monitor.Err] stops waiting, so that the cause of a failure is known by then.
func (m *monitor) waitForCard(ctx context.Context, agent app.AgentBackend) error {
	const interval = firstProbeWait / 50
	ctx, cancel := context.WithDeadline(ctx, m.startedAt.Add(firstProbeWait-5*interval))
	defer cancel()
	for {
		if err := agent.Err(); err == nil || wait.Sleep(ctx, interval) != nil {
			return err
		}
	}
}
