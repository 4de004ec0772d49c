package merge

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// subscription is one subscriptions/listen call, served by one to each entry.
// It outlives theirs: an entry that fails is subscribed to again.
type subscription struct {
	ctx     context.Context
	request *core.Message
	targets map[string]targets // by entry name; not changed once listening

	mu           sync.Mutex // makes deliveries one at a time
	sink         core.Sink  // nil once the call has ended
	acknowledged bool
	buffered     []*core.Message // what came before our acknowledgement
}

// targets is what a filter asks for beyond list changes, as raw JSON.
type targets struct{ uris, taskIDs [][]byte }

const (
	maxBuffered         = 10_000
	maxListenURIs       = 1000
	maxResubscribeDelay = time.Minute
)

func (c *conn) serveListen(ctx context.Context, call core.Call) error {
	s := &subscription{ctx: ctx, request: call.Request, sink: call.Sink, targets: map[string]targets{}}
	if err := s.assignTargets(c); err != nil {
		return err
	}
	// Each entry is subscribed to once: here if it exists now, else by setEntries.
	firstOutcomes := map[*entryConn]chan []byte{}
	c.mu.Lock()
	c.subscriptions[s] = struct{}{}
	entries := c.listEntries()
	for _, e := range entries {
		firstOutcomes[e] = make(chan []byte, 1)
		go s.keepSubscribed(e, firstOutcomes[e])
	}
	c.mu.Unlock()

	s.acknowledge(gather(ctx, c, entries, query[[]byte]{run: func(u *upstream) ([]byte, error) {
		select {
		case filter := <-firstOutcomes[u.entryConn]:
			if filter == nil {
				return nil, errors.New("the subscription failed")
			}
			return filter, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}}))
	<-ctx.Done()

	c.mu.Lock()
	delete(c.subscriptions, s)
	c.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sink = nil
	return ctx.Err()
}

func (s *subscription) getRequested(key string) []byte {
	return jsonrpc.Get(s.request.Params, "notifications", key)
}

// assignTargets gives each URI and task to its entry. One that has none is left
// out, as the acknowledgement will show.
func (s *subscription) assignTargets(c *conn) error {
	uris := slices.Collect(jsonrpc.Elements(s.getRequested(core.FilterURIs)))
	if !jsonrpc.IsObject(jsonrpc.Get(s.request.Params, "notifications")) || len(uris) > maxListenURIs {
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, `%s needs the object "notifications", with at most %d resources`, core.MethodListen, maxListenURIs)
	}
	finder := &resourceFinder{conn: c, capabilities: s.request.Capabilities}
	for _, uri := range uris {
		if e, err := finder.findOwner(s.ctx, string(jsonrpc.Text(uri))); err == nil {
			s.targets[e.Name] = targets{uris: append(s.targets[e.Name].uris, uri)}
		}
	}
	for id := range jsonrpc.Elements(s.getRequested(core.FilterTaskIDs)) {
		if e, bareID := c.splitName(jsonrpc.Text(id)); e != nil {
			t := s.targets[e.Name]
			s.targets[e.Name] = targets{t.uris, append(t.taskIDs, jsonrpc.String(bareID))}
		}
	}
	return nil
}

// buildFilter returns a filter with the requested list changes and the given targets.
func (s *subscription) buildFilter(t targets) []byte {
	var members []jsonrpc.Member
	for _, change := range core.ListChanges {
		if requested := s.getRequested(change.FilterKey); jsonrpc.IsTrue(requested) {
			members = append(members, jsonrpc.NewMember(change.FilterKey, requested))
		}
	}
	if t.uris != nil {
		members = append(members, jsonrpc.NewMember(core.FilterURIs, jsonrpc.Array(t.uris)))
	}
	if t.taskIDs != nil {
		members = append(members, jsonrpc.NewMember(core.FilterTaskIDs, jsonrpc.Array(t.taskIDs)))
	}
	return jsonrpc.Object(members...)
}

// acknowledge tells the client what the entries accepted. One that is slow or
// down is taken to accept, since it will be asked again.
func (s *subscription) acknowledge(filters []entryResult[[]byte]) {
	var accepted targets
	for _, filter := range filters {
		if filter.err != nil {
			filter.value = s.buildFilter(s.targets[filter.entry.Name])
		}
		accepted.uris = slices.AppendSeq(accepted.uris, jsonrpc.Elements(jsonrpc.Get(filter.value, core.FilterURIs)))
		for id := range jsonrpc.Elements(jsonrpc.Get(filter.value, core.FilterTaskIDs)) {
			accepted.taskIDs = append(accepted.taskIDs, filter.entry.addPrefix(jsonrpc.String(jsonrpc.Text(id))).New)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sink.Deliver(core.NewAcknowledgement(s.buildFilter(accepted)))
	for _, m := range s.buffered {
		s.sink.Deliver(m)
	}
	s.acknowledged, s.buffered = true, nil
}

func (s *subscription) deliverNotification(m *core.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.sink == nil:
	case s.acknowledged:
		s.sink.Deliver(m)
	case len(s.buffered) < maxBuffered:
		s.buffered = append(s.buffered, m.Clone())
	}
}

func (s *subscription) announceChange(change core.ListChange) {
	if jsonrpc.IsTrue(s.getRequested(change.FilterKey)) {
		s.deliverNotification(core.NewNotification(change.Method, []byte(`{"_meta":`+core.SubscriptionMeta+`}`)))
	}
}

// keepSubscribed keeps a subscription to one entry open. The outcome of the first
// attempt, the accepted filter or nil, goes to firstOutcome.
func (s *subscription) keepSubscribed(e *entryConn, firstOutcome chan<- []byte) {
	relay := subscriptionRelay{subscription: s, firstOutcome: firstOutcome}
	filter := s.buildFilter(s.targets[e.Name])
	if string(filter) == "{}" {
		relay.reportOutcome(filter)
		return
	}
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	defer context.AfterFunc(e.ctx, cancel)()
	request := new(core.Builder).With(s.request, jsonrpc.NewMember("notifications", filter))
	for backoff := wait.NewBackoff(time.Second, maxResubscribeDelay); ; relay.afterGap = true {
		relay.upstream = e.ensureUpstream()
		startedAt := time.Now()
		err := relay.upstream.waitFor(ctx, relay.upstream.ready)
		if err == nil {
			_, err = core.DoForClient(ctx, relay.upstream.conn, relay, request)
		}
		if err != nil && jsonrpc.AsError(err).Code == jsonrpc.CodeMethodNotFound {
			relay.reportOutcome(core.EmptyObject)
			return
		}
		relay.reportOutcome(nil)
		if time.Since(startedAt) > maxResubscribeDelay {
			backoff.Reset()
		}
		if backoff.Sleep(ctx) != nil {
			return
		}
	}
}

// subscriptionRelay takes the notifications of one subscription to one entry.
type subscriptionRelay struct {
	core.NopClient
	subscription *subscription
	upstream     *upstream
	firstOutcome chan<- []byte
	afterGap     bool // any list may have changed since the previous attempt
}

func (r subscriptionRelay) reportOutcome(filter []byte) {
	select {
	case r.firstOutcome <- filter:
	default:
	}
}

func (r subscriptionRelay) Deliver(m *core.Message) {
	if !m.Is(core.MethodAcknowledged) {
		r.upstream.observeListChange(m)
		r.subscription.deliverNotification(r.upstream.prefixTasks(m))
		return
	}
	r.reportOutcome(jsonrpc.AppendObject(nil, jsonrpc.Get(m.Params, "notifications")))
	if r.afterGap {
		for _, change := range core.ListChanges {
			r.subscription.announceChange(change)
		}
	}
}
