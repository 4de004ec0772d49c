// Package status defines the operator's report of a running bridge, and serves it
// at /status as JSON and as a web page.
//
// A report never holds a session id, a task id, an argument, a result or a
// credential. Its other texts may come from clients and servers.
package status

import "time"

// The lengths at which a report's lists are cut. The counts beside them are exact.
const (
	MaxSessions = 50
	MaxCalls    = 100
	MaxChildren = 100
	MaxFailures = 20
)

// Report is the body of /status.
type Report struct {
	Version string    `json:"version"`
	Time    time.Time `json:"time"`
	Started time.Time `json:"started"`
	Store   Store     `json:"store"`
	Servers []Server  `json:"servers"`
	Activity
}

// Store describes the event store.
type Store struct {
	// Location is a directory, or the address of Redis.
	Location string `json:"location"`
	Bytes    int64  `json:"bytes"`
	MaxBytes int64  `json:"max_bytes"`
	// Error is why the store takes no writes.
	Error string `json:"error,omitempty"`
}

// State is the health of a server.
type State string

// The states of a server.
const (
	Up       State = "up"
	Down     State = "down"
	Starting State = "starting"
	// Unknown is the state of a server that has been neither probed nor called.
	Unknown State = "unknown"
)

// Server describes one backend.
type Server struct {
	// Name is the entry's, or "default".
	Name  string `json:"name"`
	State State  `json:"state"`
	// Error is why the server is down.
	Error string     `json:"error,omitempty"`
	Info  ServerInfo `json:"info"`
	// LastExit describes the latest process that exited without being told to.
	LastExit   *Exit   `json:"last_exit,omitempty"`
	ChildCount int     `json:"child_count"`
	Children   []Child `json:"children"` // oldest first
}

// ServerInfo is what a probe found out about a server.
type ServerInfo struct {
	Name    string `json:"name,omitempty"`
	Version string `json:"version,omitempty"`
	// Revision is the revision of MCP that the bridge speaks with it, or [RevisionA2A].
	Revision string `json:"revision,omitempty"`
	// ToolCount is nil if the tools could not be listed.
	ToolCount *int `json:"tool_count,omitempty"`
}

// RevisionA2A is the Revision of an agent.
const RevisionA2A = "A2A"

// Exit describes the end of a process.
type Exit struct {
	Status string   `json:"status"`
	Stderr []string `json:"stderr"`
}

// Child is a running process.
type Child struct {
	PID     int       `json:"pid"`
	Started time.Time `json:"started"`
	// MemoryBytes is the resident memory of the process and its descendants, or 0 if unknown.
	MemoryBytes int64 `json:"memory_bytes"`
	// Spare says that no client uses it yet.
	Spare bool `json:"spare"`
}

// Activity is what clients are doing, and have recently done.
type Activity struct {
	SessionCount int       `json:"session_count"`
	Sessions     []Session `json:"sessions"` // most recently used first
	CallCount    int       `json:"call_count"`
	Calls        []Call    `json:"calls"`    // in flight, oldest first
	Failures     []Failure `json:"failures"` // newest first
	History      []Sample  `json:"history"`  // oldest first
}

// Session is a session in memory. An identity's 2026-07-28 requests to one server
// count as one, with no label.
type Session struct {
	// Label is a short hash of the session's id. Logs and the audit log have it too.
	Label    string    `json:"label"`
	Client   string    `json:"client"`
	Identity string    `json:"identity"`
	Servers  []string  `json:"servers"`
	Started  time.Time `json:"started"`
	LastUsed time.Time `json:"last_used"`
}

// Call is a request to a server.
type Call struct {
	Server   string    `json:"server"`
	Method   string    `json:"method"`
	Tool     string    `json:"tool,omitempty"`
	Identity string    `json:"identity"`
	Client   string    `json:"client"`
	Session  string    `json:"session"` // its label
	Started  time.Time `json:"started"`
}

// Failure is a call that failed. It has no error message, which may quote arguments.
type Failure struct {
	Call
	Ended   time.Time `json:"ended"`
	Outcome string    `json:"outcome"`
	// Code is the JSON-RPC error's, or 0.
	Code int `json:"code,omitzero"`
}

// Sample sums up the tool calls that ended in the SampleInterval before Time.
type Sample struct {
	Time     time.Time `json:"time"`
	Calls    uint64    `json:"calls"`
	Failures uint64    `json:"failures"`
	// The percentiles of their durations are accurate to about 10%, and 0 without calls.
	P50Millis float64 `json:"p50_ms"`
	P99Millis float64 `json:"p99_ms"`
}

// A report's History has a sample for each SampleInterval, up to MaxSamples.
const (
	SampleInterval = 2 * time.Second
	MaxSamples     = 150
)
