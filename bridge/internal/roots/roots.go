// Package roots is the layer that keeps a client's roots from the server, and
// offers the operator's directories instead. Roots name files on the client's
// machine, and some servers let them replace the directories that they serve.
package roots

import (
	"bytes"
	"context"
	"net/url"
	"path/filepath"
	"strings"
	"sync"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Options configures [New]. With the zero value, the server sees a client without roots.
type Options struct {
	// Directories are absolute paths, which the server gets as every client's roots.
	Directories []string
}

// New returns a server that never passes a client's roots on to next.
func New(next core.Server, options Options) core.Server {
	s := &server{next: next}
	var roots [][]byte
	for _, directory := range options.Directories {
		// A Windows path starts with its drive, and needs the slash.
		uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(directory), "/")}
		roots = append(roots, jsonrpc.Object(
			jsonrpc.NewMember("uri", jsonrpc.String(uri.String())), jsonrpc.NewMember("name", jsonrpc.String(filepath.Base(directory)))))
		s.capability = core.EmptyObject
	}
	s.result = jsonrpc.Object(jsonrpc.NewMember("roots", jsonrpc.Array(roots)))
	return s
}

type server struct {
	next       core.Server
	capability []byte // the value of the roots capability, or nil
	result     []byte // of roots/list
}

func (s *server) Connect(ctx context.Context, caller core.Caller, client core.Client) (core.Conn, error) {
	c := &conn{server: s, connected: make(chan struct{})}
	defer close(c.connected)
	var err error
	c.Conn, err = s.next.Connect(ctx, caller, rootsClient{client, c})
	if err != nil {
		return nil, err
	}
	return c, nil
}

type conn struct {
	core.Conn
	server    *server
	connected chan struct{} // closed once Conn is set, or is to stay nil
}

func (c *conn) Call(call core.Call) error {
	request, err := c.server.replaceInputResponses(call.Request)
	if err != nil {
		return core.Reject(call, err)
	}
	scratch := core.AcquireScratch()
	defer core.ReleaseScratch(scratch)
	capabilities := request.Capabilities
	if request.Is(core.MethodInitialize) {
		capabilities = jsonrpc.Get(request.Params, "capabilities")
	}
	if jsonrpc.IsObject(capabilities) && !bytes.Equal(jsonrpc.Get(capabilities, "roots"), c.server.capability) {
		scratch.Value = jsonrpc.AppendObject(scratch.Value, capabilities, jsonrpc.NewMember("roots", c.server.capability))
		request = scratch.Splice(request, jsonrpc.Edit{Old: capabilities, New: scratch.Value})
	}
	call.Request, call.Sink = request, acquireSink(c, call.Sink, request.Version != nil)
	return c.Conn.Call(call)
}

func (c *conn) Send(m *core.Message) error {
	if m.Is(core.MethodRootsChanged) {
		return nil
	}
	return c.Conn.Send(m)
}

// interceptRequest responds to a legacy roots/list, and reports whether m is one.
func (c *conn) interceptRequest(m *core.Message) bool {
	if m.Kind != jsonrpc.Request || !m.Is(core.MethodListRoots) {
		return false
	}
	response := core.NewResult(c.server.result)
	if c.server.capability == nil {
		response = core.NewError(jsonrpc.Errorf(jsonrpc.CodeMethodNotFound, "the client has no roots; see the bridge's --roots"))
	}
	response = response.WithID(m.ID)
	go func() {
		<-c.connected
		if c.Conn != nil {
			_ = c.Conn.Send(response) // if the connection is closed, nothing waits
		}
	}()
	return true
}

type rootsClient struct {
	core.Client
	conn *conn
}

func (c rootsClient) Deliver(m *core.Message) {
	if !c.conn.interceptRequest(m) {
		c.Client.Deliver(m)
	}
}

type rootsSink struct {
	core.Sink
	conn   *conn
	modern bool
}

var sinkPool = sync.Pool{New: func() any { return new(rootsSink) }}

func acquireSink(c *conn, sink core.Sink, modern bool) *rootsSink {
	s := sinkPool.Get().(*rootsSink)
	*s = rootsSink{sink, c, modern}
	return s
}

func releaseSink(s *rootsSink) {
	*s = rootsSink{}
	sinkPool.Put(s)
}

func (s *rootsSink) Deliver(m *core.Message) {
	sink := s.Sink
	if s.conn.interceptRequest(m) {
		return
	}
	if m.Kind == jsonrpc.Response {
		if s.modern && m.ResultType() == core.ResultInputRequired {
			m = hideRootsRequests(m)
		}
		releaseSink(s)
	}
	sink.Deliver(m)
}
