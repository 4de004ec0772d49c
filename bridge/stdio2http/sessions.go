package stdio2http

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// getJournalName binds a session to its frontend and identity, since no other
// pair yields the same name, and keeps its id out of the store.
func (f *Front) getJournalName(identity, id string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", f.options.Name, identity, id))
	return fmt.Sprintf("s-%x", sum[:16])
}

// openSession creates a session, for the caller to release.
func (f *Front) openSession(principal *httpserve.Principal, isHTTPSSE bool) (*session, error) {
	if err := f.makeRoom(); err != nil {
		return nil, err
	}
	id := rand.Text()
	journal, err := f.store.Create(f.getJournalName(principal.Identity, id), eventstore.Session)
	if err != nil {
		return nil, err
	}
	s := f.newSession(principal, id, journal)
	s.isHTTPSSE, s.refCount = isHTTPSSE, 1
	if err := f.connectSession(s, principal); err != nil {
		return nil, errors.Join(err, journal.Delete())
	}
	return s, nil
}

// acquireRequestSession returns a request's session, for the caller to release.
func (f *Front) acquireRequestSession(ctx *fasthttp.RequestCtx, id, requestID []byte) (*session, error) {
	if len(id) == 0 {
		return nil, httpserve.Errorf(fasthttp.StatusBadRequest, requestID, "the Mcp-Session-Id header is missing; send initialize first, or a %s request", core.Version20260728)
	}
	s, err := f.acquireSession(httpserve.PrincipalOf(ctx), id)
	if err != nil {
		return nil, toHTTPError(requestID, err)
	}
	return s, nil
}

func (f *Front) acquireSession(principal *httpserve.Principal, id []byte) (*session, error) {
	const attempts = 4 // each but the last may find the session being unloaded, or not yet loaded
	for range attempts {
		f.mu.RLock()
		s := f.sessions[string(id)]
		f.mu.RUnlock()
		switch {
		case s == nil:
			if err := f.loadSession(principal, string(id)); err != nil {
				return nil, err
			}
		case s.identity != principal.Identity:
			return nil, eventstore.ErrNotFound
		case s.backendClosed.Load():
			s.unload(stateDeleted)
			<-s.unloaded
		case s.journal.Err() == nil && s.acquire():
			return s, nil
		default:
			s.unload(stateStored)
			<-s.unloaded
		}
	}
	return nil, fmt.Errorf("%w: load session: closed or evicted during each of %d attempts", core.ErrBusy, attempts)
}

// loadSession brings a stored session into memory.
func (f *Front) loadSession(principal *httpserve.Principal, id string) error {
	name := f.getJournalName(principal.Identity, id)
	_, err, _ := f.loading.Do(name, func() (any, error) {
		f.mu.RLock()
		loaded := f.sessions[id] != nil
		f.mu.RUnlock()
		if loaded {
			return nil, nil
		}
		return nil, f.restoreSession(principal, id, name)
	})
	return err
}

func (f *Front) restoreSession(principal *httpserve.Principal, id, name string) error {
	journal, err := f.store.Open(context.Background(), name)
	if err != nil {
		return err
	}
	version := string(jsonrpc.Text(journal.Get(recordVersion)))
	if journal.Get(recordVersion) == nil {
		return errors.Join(eventstore.ErrNotFound, journal.Delete())
	}
	s := f.newSession(principal, id, journal)
	s.version.Store(&version)
	s.callCount = 1 // the true count is not stored; a session that comes back for a call is not disposable
	var interrupted []eventstore.Unfinished
	for _, u := range journal.Unfinished() {
		if u.Kind == eventstore.Endless {
			s.standaloneStream = u.Stream
			s.delivered.Store(uint64(u.Last))
		} else {
			interrupted = append(interrupted, u)
		}
	}
	if delivered, err := strconv.ParseUint(string(journal.Get(recordDelivered)), 10, 64); err == nil {
		s.delivered.Store(delivered)
		s.hasStandaloneEvents.Store(true)
		_ = journal.Put(recordDelivered, nil) // else a kill repeats some notifications
	}
	err = f.makeRoom()
	if err == nil {
		err = f.connectSession(s, principal)
	}
	if err != nil {
		return errors.Join(err, journal.Close())
	}
	for _, u := range interrupted {
		s.recoverStream(u)
	}
	return nil
}

func (f *Front) newSession(principal *httpserve.Principal, id string, journal eventstore.Journal) *session {
	name := f.getJournalName(principal.Identity, id)
	return &session{
		frontend: f, id: id, identity: principal.Identity, eventIDTag: name[len(name)-8:], journal: journal,
		unloaded: make(chan struct{}), lastUsed: time.Now(), calls: map[core.CallID]*call{},
	}
}

// connectSession gives a session its connection, and adds it to the frontend.
func (f *Front) connectSession(s *session, principal *httpserve.Principal) (err error) {
	if s.standaloneStream == 0 {
		var cursor eventstore.Cursor
		s.standaloneStream, cursor, err = s.journal.Begin(eventstore.Endless, nil)
		if err != nil {
			return err
		}
		cursor.Close()
	}
	caller := core.Caller{Identity: principal.Identity, Env: principal.Env, Checkpoint: s.journal.Get(recordCheckpoint), Session: s}
	s.conn, err = f.server.Connect(context.Background(), caller, s)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		s.conn.Close()
		return errDraining
	}
	f.sessions[s.id], s.evictionElement = s, f.evictionOrder.PushBack(s)
	return nil
}

func (f *Front) listSessions() []*session {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return slices.Collect(maps.Values(f.sessions))
}

func (f *Front) removeSession(s *session) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.sessions, s.id)
	f.evictionOrder.Remove(s.evictionElement)
}
