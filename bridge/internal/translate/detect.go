package translate

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/wait"
)

// connectUpstream returns a modern connection, or a legacy session for a client
// with the given capabilities.
func (p *identityPool) connectUpstream(capabilities []byte) (upstream, error) {
	p.connectMu.Lock()
	defer p.connectMu.Unlock()
	if u := p.findUpstream(capabilities); u != nil {
		return u, nil
	}
	era := p.eraForModern.Load()
	if era != nil && *era == core.Legacy {
		s, err := p.openSession(capabilities)
		if err == nil || errors.Is(err, core.ErrBusy) {
			return s, err
		}
		p.eraForModern.Store(nil) // the server may have been upgraded
	}
	d, err := p.dialModern()
	if err != nil {
		return nil, err
	}
	if era == nil || *era == core.Legacy {
		if s, err := p.detectEra(d, capabilities); s != nil || err != nil {
			d.close()
			return s, err
		}
	}
	p.eraForModern.Store(new(core.Modern))
	p.direct.Store(d)
	return d, nil
}

const (
	// legacyFallbackDelay is how long server/discover runs before initialize is tried beside it.
	legacyFallbackDelay = 3 * time.Second
	// probeExclusiveTime is how long it keeps its child if there is no room for both.
	probeExclusiveTime = 15 * time.Second
)

// detectEra probes d, and returns neither a session nor an error if d is to be
// used. A missing response decides nothing, since a server may be slow to start:
// the first era to respond wins.
func (p *identityPool) detectEra(d *directConn, capabilities []byte) (*legacySession, error) {
	ctx, cancel := context.WithCancel(p.ctx)
	defer cancel()
	var found discovery
	var probeErr error
	probed := make(chan struct{})
	go func() {
		defer close(probed)
		found, probeErr = discoverServer(ctx, d.conn)
	}()
	// isModernWithin waits for the probe, and frees its child if it failed.
	isModernWithin := func(timeout time.Duration) bool {
		select {
		case <-probed:
		case <-time.After(timeout):
			return false
		}
		if probeErr != nil {
			d.close()
		}
		return probeErr == nil
	}
	prefersModern := func() bool { return !p.options.PreferLegacy || !found.offersLegacy }

	fallbackDelay := legacyFallbackDelay
	if p.options.PreferLegacy {
		fallbackDelay = core.RequestTimeout // over a network, a legacy server responds with an error
	}
	if isModernWithin(fallbackDelay) && prefersModern() {
		return nil, nil
	}
	probeFailedFirst := wait.IsClosed(probed) && probeErr != nil
	s, err := p.openSession(capabilities)
	if errors.Is(err, core.ErrBusy) && !isModernWithin(probeExclusiveTime) {
		d.close()
		s, err = p.openSession(capabilities)
	} else if err != nil && !errors.Is(err, core.ErrBusy) && probeFailedFirst && !p.options.PreferLegacy {
		// If the server allows one copy, a spare that started beside the probe's process has failed on its lock.
		s, err = p.openSession(capabilities)
	}
	switch {
	case err != nil && isModernWithin(core.RequestTimeout):
		return nil, nil
	case err != nil:
		return nil, cmp.Or(context.Cause(p.ctx), err)
	case isModernWithin(time.Millisecond) && prefersModern():
		s.close()
		return nil, nil
	}
	p.eraForModern.Store(new(core.Legacy))
	return s, nil
}
