package app

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/status"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Session is the bridge's own MCP session with a backend. It speaks 2025-11-25 to
// the stack, which translates for a server of any revision.
type Session struct {
	Conn core.Conn
	// Server is what the server said of itself. Its ToolCount is not set.
	Server status.ServerInfo

	hasTools bool
	catalog  *core.Catalog
}

// SessionOptions configures [OpenSession].
type SessionOptions struct {
	Kind  BackendKind
	Stack StackConfig
	// ClientName and Capabilities, as JSON, go into initialize.
	ClientName, Capabilities string
	// Client gets the messages that belong to no call. The default drops them.
	Client core.Client
}

// OpenSession connects to backend and initializes a session. Close its Conn.
func OpenSession(ctx context.Context, backend core.Server, options SessionOptions) (*Session, error) {
	recorder := &revisionRecorder{Server: backend}
	stack, err := options.Stack.Build(Dependencies{}, recorder, options.Kind)
	if err != nil {
		return nil, err
	}
	conn, err := stack.Connect(ctx, core.Caller{Era: core.Legacy}, cmp.Or[core.Client](options.Client, core.NopClient{}))
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, conn.Close)() // a call can block until its server has started
	result, err := core.Initialize(ctx, conn, fmt.Appendf(nil, `{"protocolVersion":%q,"capabilities":%s,"clientInfo":{"name":%s,"version":%s}}`,
		core.Version20251125, cmp.Or(options.Capabilities, "{}"), jsonrpc.String(options.ClientName), jsonrpc.String(Version())))
	if err != nil {
		conn.Close()
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	readText := func(path ...string) string { return fmt.Sprintf("%.100s", jsonrpc.Text(jsonrpc.Get(result, path...))) }
	server := status.ServerInfo{Name: readText("serverInfo", "name"), Version: readText("serverInfo", "version"), Revision: core.Version20260728}
	if options.Kind == KindAgent {
		server = status.ServerInfo{Revision: status.RevisionA2A}
	} else if recorder.endsWithInitialize.Load() {
		server.Revision = readText("protocolVersion")
	}
	return &Session{conn, server, jsonrpc.Get(result, "capabilities", "tools") != nil, core.NewCatalog(conn, core.Legacy, core.CatalogOptions{})}, nil
}

// ListTools returns the JSON of each tool, from all pages of the list.
func (s *Session) ListTools(ctx context.Context) ([][]byte, error) {
	tools, err := s.catalog.All(ctx, nil)
	if err != nil && !s.hasTools {
		return nil, nil // a server without the capability need not know the method
	}
	return tools, err
}

// revisionRecorder lies below the stack, and finds out which era that speaks with the server.
type revisionRecorder struct {
	core.Server
	// endsWithInitialize says that the latest handshake request was the legacy one.
	endsWithInitialize atomic.Bool
}

func (r *revisionRecorder) Connect(ctx context.Context, caller core.Caller, client core.Client) (core.Conn, error) {
	conn, err := r.Server.Connect(ctx, caller, client)
	if err != nil {
		return nil, err
	}
	return revisionRecorderConn{conn, r}, nil
}

type revisionRecorderConn struct {
	core.Conn
	recorder *revisionRecorder
}

func (c revisionRecorderConn) Call(call core.Call) error {
	if isInitialize := call.Request.Is(core.MethodInitialize); isInitialize || call.Request.Is(core.MethodDiscover) {
		c.recorder.endsWithInitialize.Store(isInitialize)
	}
	return c.Conn.Call(call)
}
