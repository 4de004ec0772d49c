// Package policy is the layer that hides and rejects tools.
package policy

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Options says which tools a policy lets through. The zero value lets
// all through. Globs match a whole name, with *, ? and [a-z].
type Options struct {
	// Allow, unless empty, rejects each tool that none of its globs match.
	Allow []string
	// Deny rejects each tool that one of its globs matches, in any letter case.
	// It wins over Allow.
	Deny []string
	// ReadOnly rejects each tool that the server does not list with the
	// annotation readOnlyHint. That is the server's own word.
	ReadOnly bool
	// Prefix gives each tool a second name for the globs to match, so that one
	// written for a merged server also holds where the server is reached directly.
	Prefix string
	// Filter, if set, returns why a tool is rejected, or "". It gets the name without Prefix.
	Filter func(name []byte) string
}

// New returns a server that enforces options on next. It fails if a glob is malformed.
func New(server core.Server, options Options) (core.Server, error) {
	rules, err := newPolicyRules(options)
	if err != nil {
		return nil, err
	}
	if rules.allow == nil && rules.deny == nil && rules.filter == nil && !rules.readOnly {
		return server, nil
	}
	return &policyServer{server, rules}, nil
}

type policyServer struct {
	next  core.Server
	rules *policyRules
}

func (p *policyServer) Connect(ctx context.Context, caller core.Caller, client core.Client) (core.Conn, error) {
	c := &policyConn{rules: p.rules}
	client = policyClient{client, c}
	c.catalog = core.NewCatalog(&c.next, caller.Era, core.CatalogOptions{Client: client, WaitForRefresh: true})
	var err error
	c.next.Conn, err = p.next.Connect(ctx, caller, client)
	if err != nil {
		return nil, err
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	return c, nil
}

type policyConn struct {
	next    core.LateConn
	rules   *policyRules
	catalog *core.Catalog
	ctx     context.Context // ends at Close
	cancel  context.CancelCauseFunc
}

// resemblesMethod also matches the spellings that a lax server would accept. Only the
// exact one has its Name scanned, so the others are rejected as nameless.
func resemblesMethod(m *core.Message, method string) bool {
	return bytes.EqualFold(bytes.TrimSpace(m.Method), []byte(method))
}

func (c *policyConn) Call(call core.Call) error {
	if !resemblesMethod(call.Request, core.MethodCallTool) {
		return c.forward(call)
	}
	name := jsonrpc.Text(call.Request.Name)
	if reason := c.rules.checkName(name); reason != "" || !c.rules.readOnly {
		return c.forwardOrReject(call, reason)
	}
	if tool, known := c.catalog.Cached(name, call.Request.Capabilities); known {
		return c.forwardOrReject(call, c.rules.checkDefinition(tool))
	}
	return core.Defer(c.ctx, call, c.checkDefinitionAndForward)
}

func (c *policyConn) checkDefinitionAndForward(ctx context.Context, call core.Call) error {
	tool, err := c.catalog.Lookup(ctx, jsonrpc.Text(call.Request.Name), call.Request.Capabilities)
	if err != nil {
		return jsonrpc.Errorf(jsonrpc.CodeInternal, "--read-only cannot check the tool: %v", err)
	}
	return c.forwardOrReject(call, c.rules.checkDefinition(tool))
}

// forwardOrReject rejects a call for the given reason, or passes it on if there is none.
func (c *policyConn) forwardOrReject(call core.Call, reason string) error {
	if reason == "" {
		return c.forward(call)
	}
	return core.Rejectf(call, jsonrpc.CodeInvalidParams, "the tool %.128q is not allowed: %s", jsonrpc.Text(call.Request.Name), reason)
}

func (c *policyConn) forward(call core.Call) error {
	lists := resemblesMethod(call.Request, core.MethodListTools)
	if lists || c.rules.readOnly {
		call.Sink = acquireSink(c, call.Sink, lists)
	}
	return c.next.Call(call)
}

func (c *policyConn) Send(m *core.Message) error {
	if resemblesMethod(m, core.MethodCallTool) {
		return nil // MCP has no such notification, but a JSON-RPC library would run it
	}
	return c.next.Send(m)
}

func (c *policyConn) Close() {
	c.cancel(core.ErrClosedByClient)
	c.next.Close()
}

// filterList returns a page of tools/list without the rejected tools.
func (c *policyConn) filterList(page *core.Message) *core.Message {
	var kept [][]byte
	var hiddenNames []string
	for tool := range jsonrpc.Elements(jsonrpc.Get(page.Result, core.ToolList.ItemsKey)) {
		name := jsonrpc.Text(jsonrpc.Get(tool, core.ToolList.NameKey))
		if c.rules.checkName(name) == "" && c.rules.checkDefinition(&core.Entry{Raw: tool}) == "" {
			kept = append(kept, tool)
		} else {
			hiddenNames = append(hiddenNames, string(name))
		}
	}
	filtered := new(core.Builder).With(page, jsonrpc.NewMember(core.ToolList.ItemsKey, jsonrpc.Array(kept)))
	filtered.HiddenNames = slices.Concat(page.HiddenNames, hiddenNames)
	return filtered
}

// policySink filters a list, and sees a change that a call's stream announces.
type policySink struct {
	core.Sink
	conn  *policyConn
	lists bool
}

var sinkPool = sync.Pool{New: func() any { return new(policySink) }}

func acquireSink(c *policyConn, sink core.Sink, lists bool) *policySink {
	s := sinkPool.Get().(*policySink)
	*s = policySink{sink, c, lists}
	return s
}

func releaseSink(s *policySink) {
	*s = policySink{}
	sinkPool.Put(s)
}

func (s *policySink) Deliver(m *core.Message) {
	sink := s.Sink
	if s.lists && jsonrpc.Get(m.Result, core.ToolList.ItemsKey) != nil {
		s.conn.catalog.Invalidate() // calls must be checked by a list no older than the client's
		m = s.conn.filterList(m)
	}
	s.conn.catalog.Observe(m)
	if m.Kind == jsonrpc.Response {
		releaseSink(s)
	}
	sink.Deliver(m)
}

type policyClient struct {
	core.Client
	conn *policyConn
}

func (c policyClient) Deliver(m *core.Message) {
	c.conn.catalog.Observe(m)
	c.Client.Deliver(m)
}
