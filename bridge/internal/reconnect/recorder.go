package reconnect

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goccy/go-json"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/session"
)

// stateRecorder keeps a legacy session's state, and offers its client a
// checkpoint of it before the response to each change.
type stateRecorder struct {
	client           core.Client
	hasSubscriptions atomic.Bool

	mu           sync.Mutex // held until a checkpoint is offered, to keep them in order
	state        session.State
	unsavedCount int // changes since the last checkpoint
}

// checkpoint is the stored form of a session.
type checkpoint struct {
	Format int `json:"format"`
	session.State
}

const checkpointFormat = 1

// A checkpoint holds every subscription, so one for each change would write
// O(n²) bytes. Above batchThreshold subscriptions, a checkpoint waits until the
// changes number 1/batchDivisor of them, or for batchDelay.
const (
	batchThreshold = 256
	batchDivisor   = 4
	batchDelay     = time.Second
)

func (r *stateRecorder) restore(data []byte) error {
	if data == nil {
		return nil
	}
	var stored checkpoint
	if json.Unmarshal(data, &stored) != nil || stored.Format != checkpointFormat {
		return errors.New("the stored session is in a format that this release does not read")
	}
	r.state = stored.State
	r.hasSubscriptions.Store(len(r.state.Subscriptions) > 0)
	return nil
}

func (r *stateRecorder) copyState() session.State {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state.Clone()
}

func (r *stateRecorder) checkLimits(request *core.Message) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state.CheckLimits(request)
}

// wrapSink returns a sink that records the call's request if it succeeds.
func (r *stateRecorder) wrapSink(call core.Call) core.Sink {
	request := call.Request.Clone()
	return core.ObserveResponse(call.Sink, func(response *core.Message) {
		if response.Result != nil {
			r.recordChange(request)
		}
	})
}

func (r *stateRecorder) recordChange(request *core.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state.Apply(request)
	r.unsavedCount++
	count := len(r.state.Subscriptions)
	r.hasSubscriptions.Store(count > 0)
	switch {
	case count <= batchThreshold || r.unsavedCount >= count/batchDivisor:
		r.offerCheckpointLocked()
	case r.unsavedCount == 1:
		time.AfterFunc(batchDelay, r.flush)
	}
}

// flush offers a checkpoint if there is an unsaved change.
func (r *stateRecorder) flush() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unsavedCount > 0 {
		r.offerCheckpointLocked()
	}
}

func (r *stateRecorder) offerCheckpointLocked() {
	r.unsavedCount = 0
	data, _ := json.Marshal(checkpoint{checkpointFormat, r.state}) // its parts are valid JSON
	r.client.Checkpoint(data)
}
