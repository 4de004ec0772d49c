package merge

import (
	"bytes"
	"errors"
	"sync"

	"github.com/goccy/go-json"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/session"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// sessionRecorder keeps what a legacy client has told the merged server and what
// the entries need after a restart, and offers the client checkpoints of both.
type sessionRecorder struct {
	client      core.Client
	initialized chan struct{} // closed when the client has finished its handshake

	mu      sync.Mutex    // also keeps checkpoints in order
	state   session.State // without subscriptions, which each entry keeps
	entries map[string]entryState
	// broadcastCount counts the changes that are on their way to all entries.
	broadcastCount int
}

// checkpoint is the stored form of a merged session.
type checkpoint struct {
	Format     int                   `json:"format"`
	Initialize json.RawMessage       `json:"initialize,omitempty"`
	Level      json.RawMessage       `json:"level,omitempty"` // a JSON string
	Entries    map[string]entryState `json:"entries"`
}

type entryState struct {
	Revision   string          `json:"revision"`
	State      []byte          `json:"state"`
	Extensions json.RawMessage `json:"extensions,omitempty"` // that the entry declared
}

const checkpointFormat = 1

func (r *sessionRecorder) restore(data []byte, client core.Client) error {
	r.client, r.initialized, r.entries = client, make(chan struct{}), map[string]entryState{}
	if len(data) == 0 {
		return nil
	}
	stored := checkpoint{Entries: r.entries}
	if err := json.Unmarshal(data, &stored); err != nil || stored.Format != checkpointFormat {
		return errors.New("the merged session was saved in a format that this version cannot read")
	}
	r.state.Initialize, r.entries = stored.Initialize, stored.Entries
	if stored.Level != nil {
		r.state.Level = jsonrpc.Object(jsonrpc.NewMember("level", stored.Level))
	}
	r.markInitialized()
	return nil
}

func (r *sessionRecorder) isInitialized() bool { return wait.IsClosed(r.initialized) }

func (r *sessionRecorder) markInitialized() {
	if r.isInitialized() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state.Initialize != nil && !r.isInitialized() {
		close(r.initialized)
	}
}

func (r *sessionRecorder) copyState() session.State {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state.Clone()
}

func (r *sessionRecorder) findEntryState(e *entry) entryState {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.findEntryStateLocked(e)
}

func (r *sessionRecorder) findEntryStateLocked(e *entry) entryState {
	if state := r.entries[e.Name]; state.Revision == e.Revision {
		return state
	}
	return entryState{Revision: e.Revision}
}

// beginBroadcast records a request that each entry is to get, and returns the
// function that offers one checkpoint for them all. A checkpoint holds every
// entry, so one checkpoint per entry would write O(n²) bytes.
func (r *sessionRecorder) beginBroadcast(request *core.Message) (end func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state.Apply(request)
	r.broadcastCount++
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.broadcastCount--
		r.offerCheckpointLocked()
	}
}

// updateEntryState changes an entry's state. Unless urgent, the checkpoint waits for the end of a broadcast.
func (r *sessionRecorder) updateEntryState(e *entry, urgent bool, change func(*entryState)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.findEntryStateLocked(e)
	state := old
	change(&state)
	if bytes.Equal(state.State, old.State) && bytes.Equal(state.Extensions, old.Extensions) {
		return
	}
	r.entries[e.Name] = state
	if urgent || r.broadcastCount == 0 {
		r.offerCheckpointLocked()
	}
}

func (r *sessionRecorder) offerCheckpointLocked() {
	data, _ := json.Marshal(checkpoint{checkpointFormat, r.state.Initialize, r.state.LogLevel(), r.entries}) // its raw members are valid JSON
	r.client.Checkpoint(data)
}
