package stdio2http

import "github.com/agentbridge/agentbridge/bridge/internal/subprocess"

type (
	// Children is a [core.Server] that runs a process for each connection.
	Children = subprocess.Pool
	// ChildOptions configures [Children]. Only Command is required.
	ChildOptions = subprocess.Options
	// MemoryLimit bounds the resident memory of all the [Children] that share it.
	MemoryLimit = subprocess.MemoryLimit
	// ProcessInfo describes a running child.
	ProcessInfo = subprocess.ProcessInfo
	// ExitError reports the exit of a child.
	ExitError = subprocess.ExitError
)

// Defaults of [ChildOptions].
const (
	DefaultMaxChildren = subprocess.DefaultMaxChildren
	DefaultIdleTimeout = subprocess.DefaultIdleTimeout
)

// ErrEvicted is the cause with which a connection is closed to make room for another.
var ErrEvicted = subprocess.ErrEvicted

// NewChildren starts the first process, so that a wrong command fails now, and
// the first client does not wait. Close the result.
func NewChildren(options ChildOptions) (*Children, error) { return subprocess.New(options) }

// FindProgram returns the path of the program that options would run.
func FindProgram(options ChildOptions) (string, error) { return subprocess.FindProgram(options) }

// NewMemoryLimit returns a limit of the given bytes or, given 0, of a quarter of
// the memory of the machine or container.
func NewMemoryLimit(limit int64) *MemoryLimit { return subprocess.NewMemoryLimit(limit) }

// InheritedEnv returns this process's environment without the BRIDGE_*
// variables, which hold the bridge's own secrets.
func InheritedEnv() []string { return subprocess.InheritedEnv() }

// EditEnv returns a copy of env in which each edit NAME=VALUE is set, and each
// edit NAME is removed. It is never nil.
func EditEnv(env, edits []string) []string { return subprocess.EditEnv(env, edits) }
