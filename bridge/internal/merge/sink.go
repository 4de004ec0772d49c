package merge

import (
	"context"
	"sync"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// entrySink translates what an entry sends for a call into the merged names.
type entrySink struct {
	upstream    *upstream
	outer       core.Call // without its Request
	returnsTask bool
	resume      *core.Message // the last checkpoint, in the entry's own names
}

var sinkPool = sync.Pool{New: func() any { return new(entrySink) }}

func acquireSink(u *upstream, call core.Call) *entrySink {
	s := sinkPool.Get().(*entrySink)
	*s = entrySink{upstream: u, outer: call, returnsTask: call.Request.ReturnsTask()}
	s.outer.Request = nil
	return s
}

func releaseSink(s *entrySink) {
	*s = entrySink{}
	sinkPool.Put(s)
}

func (s *entrySink) Deliver(m *core.Message) {
	sink, u := s.outer.Sink, s.upstream
	u.observeListChange(m)
	u.recordLinks(m.Result)
	taskIDs := core.FindTaskIDs(m, s.returnsTask)
	if m.Kind == jsonrpc.Response {
		defer u.inFlight.Add(-1)
		resumed := s.resumeOnReplacement(m)
		releaseSink(s)
		if resumed {
			return
		}
	}
	core.DeliverEdited(sink, m, taskIDs, u.addPrefix)
}

// resumeOnReplacement has an entry's replacement resume a call that failed as the
// entry was being replaced. It reports false if the response stands.
func (s *entrySink) resumeOnReplacement(response *core.Message) bool {
	old := s.upstream.entryConn
	if s.resume == nil || !old.draining.Load() || response.Error == nil || response.Cancelled() {
		return false
	}
	err, call := response.Err(), s.outer
	call.Request = s.resume
	return core.Defer(old.owner.ctx, call, func(ctx context.Context, call core.Call) error {
		select {
		case <-old.ctx.Done():
		case <-ctx.Done():
			return err
		}
		next, _ := old.owner.splitName([]byte(old.prefix))
		if next == nil || next == old || next.Revision != old.Revision {
			return err
		}
		return next.ensureUpstream().forward(ctx, call)
	}) == nil
}

func (s *entrySink) Checkpoint(resume *core.Message) {
	s.resume = resume.Clone()
	if hasPrefixedName(resume) {
		resume = new(core.Builder).Splice(resume, s.upstream.addPrefix(resume.Name))
	}
	s.outer.Sink.Checkpoint(resume)
}
