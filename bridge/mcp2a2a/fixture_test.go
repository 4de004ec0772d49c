package mcp2a2a_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/mcp2a2a"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/grpcserve"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestMain(m *testing.M) { mcptest.Main(m) }

// fakeServer is a modern MCP server whose tools are functions.
type fakeServer struct {
	mu        sync.Mutex
	tools     []string // definitions, one in each page
	handlers  map[string]func(*call) string
	calls     []*core.Message // all but lists
	callError error           // of Call
	// stepSignals lets the tool count take one step for each value sent.
	stepSignals chan struct{}
}

type call struct {
	context.Context
	*core.Message
	sink core.Sink
}

func (c *call) sendProgress(params string) {
	c.sink.Deliver(core.NewNotification(core.MethodProgress, jsonrpc.AppendObject(nil, []byte(params), jsonrpc.Member{Key: "progressToken", Value: c.ProgressToken})))
}

func textResult(text string) string {
	return fmt.Sprintf(`{"resultType":"complete","content":[{"type":"text","text":%s}]}`, jsonrpc.String(text))
}

func formRequest(prompt, field string) string {
	return fmt.Sprintf(`{"method":"elicitation/create","params":{"message":%q,"requestedSchema":{"type":"object","properties":{%q:{"type":"string"}}}}}`, prompt, field)
}

func getText(object []byte, path ...string) string {
	value := jsonrpc.Get(object, path...)
	if jsonrpc.IsString(value) {
		value = jsonrpc.Text(value)
	}
	return string(value)
}

func newFakeServer() *fakeServer {
	s := &fakeServer{handlers: map[string]func(*call) string{}, stepSignals: make(chan struct{}, 100)}
	s.addTool("echo", `"required":["text"],"properties":{"text":{"type":"string"}}`, func(c *call) string { return textResult(getText(c.Arguments, "text")) })
	// reply returns its argument as the result, or as the error if it has a code.
	s.addTool("reply", `"properties":{"with":{}}`, func(c *call) string { return getText(c.Arguments, "with") })
	s.addTool("count", `"properties":{}`, func(c *call) string {
		for step := 1; step <= 3; step++ {
			select {
			case <-s.stepSignals:
				c.sendProgress(fmt.Sprintf(`{"progress":%d,"total":3}`, step))
			case <-c.Done():
				return string(core.NewError(core.ErrCancelled).Error)
			}
		}
		return textResult("counted")
	})
	s.addTool("greet", `"properties":{}`, func(c *call) string {
		if c.RequestState == nil {
			return `{"resultType":"input_required","requestState":"s","inputRequests":{"a":` + formRequest("First name?", "first") + `,"b":` + formRequest("Last name?", "last") + `}}`
		}
		return textResult("Hello, " + getText(c.InputResponses, "a", "content", "first") + " " + getText(c.InputResponses, "b", "content", "last"))
	})
	return s
}

func (s *fakeServer) addTool(name, schema string, run func(*call) string) {
	s.addDefinition(fmt.Sprintf(`{"name":%q,"inputSchema":{"type":"object",%s}}`, name, schema), run)
}

func (s *fakeServer) addDefinition(tool string, run func(*call) string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tools, s.handlers[getText([]byte(tool), "name")] = append(s.tools, tool), run
}

func (s *fakeServer) setCallError(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.callError = err
}

func (s *fakeServer) allowSteps(n int) {
	for range n {
		s.stepSignals <- struct{}{}
	}
}

func (s *fakeServer) listCalls(method string) (calls []*core.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.calls {
		if m.Is(method) {
			calls = append(calls, m)
		}
	}
	return calls
}

func (s *fakeServer) Connect(context.Context, core.Caller, core.Client) (core.Conn, error) {
	return s, nil
}

func (s *fakeServer) Call(c core.Call) error {
	if err := core.CheckModern(c.Request); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	run := s.handlers[cmp.Or(string(jsonrpc.Text(c.Request.Name)), "?")]
	switch {
	case c.Request.Is(core.MethodDiscover):
		run = func(*call) string {
			return `{"_meta":{"` + core.MetaServerInfo + `":{"name":"script","version":"2.1"}}}`
		}
	case c.Request.Is(core.MethodListTools):
		page := len(getText(c.Request.Params, "cursor"))
		result := `{"tools":[` + s.tools[page] + `]}`
		if page+1 < len(s.tools) {
			result = fmt.Sprintf(`{"tools":[%s],"nextCursor":"%0*d"}`, s.tools[page], page+1, 0)
		}
		run = func(*call) string { return result }
	case s.callError != nil:
		return s.callError
	default:
		s.calls = append(s.calls, c.Request.Clone())
	}
	ctx, cancel := c.Token.Context(context.Background())
	go func(request *core.Message) {
		defer cancel()
		outcome := []byte(run(&call{ctx, request, c.Sink}))
		switch {
		case jsonrpc.Get(outcome, "code") == nil:
			c.Sink.Deliver(core.NewResult(outcome))
		case c.Token.Cancelled():
			c.Sink.Deliver(core.NewError(core.ErrCancelled))
		default:
			c.Sink.Deliver(core.NewError((&jsonrpc.Message{Error: outcome}).Err()))
		}
	}(c.Request.Clone())
	return nil
}

func (*fakeServer) Send(*core.Message) error { return nil }
func (*fakeServer) Close()                   {}

// agent is a frontend on a real socket and a real store.
type agent struct {
	*fakeServer
	t           *testing.T
	root        string
	grpcAddress string
	frontend    *mcp2a2a.Front
	client      bridgetest.Client
	stop        func()
	options     fixtureOptions
}

type fixtureOptions struct {
	mcp2a2a.Options
	http     httpserve.Options
	store    eventstore.DiskOptions
	withGRPC bool
	dir      string
	server   core.Server // in place of the fakeServer
}

func startAgent(t *testing.T, options fixtureOptions) *agent {
	t.Helper()
	a := &agent{fakeServer: newFakeServer(), t: t, options: options}
	a.options.dir = t.TempDir()
	a.startServing()
	return a
}

func (a *agent) startServing() {
	t, o := a.t, a.options
	o.Logger, o.http.Addr = slog.New(slog.DiscardHandler), "127.0.0.1:0"
	store, err := eventstore.OpenDisk(o.dir, o.store)
	bridgetest.Must(t, err)
	server, err := httpserve.Listen(o.http)
	bridgetest.Must(t, err)
	if o.withGRPC {
		grpcServer, err := grpcserve.Listen(server, grpcserve.Options{Addr: "127.0.0.1:0", Path: "/a2a", MaxMessage: cmp.Or(o.http.MaxMessage, core.DefaultMaxMessage)})
		bridgetest.Must(t, err)
		t.Cleanup(func() { bridgetest.Must(t, grpcServer.Close()) })
		o.GRPCAddress, a.grpcAddress = grpcServer.Address(), grpcServer.Address()
	}
	frontend, err := mcp2a2a.NewFront(cmp.Or[core.Server](o.server, a.fakeServer), store, o.Options)
	bridgetest.Must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- server.Serve(ctx, frontend.Route, mcp2a2a.Protocol()) }()
	a.stop = sync.OnceFunc(func() {
		cancel()
		bridgetest.Must(t, <-served)
		bridgetest.Must(t, frontend.Close())
		bridgetest.Must(t, store.Close())
	})
	t.Cleanup(a.stop)
	a.frontend = frontend
	a.root = "http://" + server.Addr().String() + o.Prefix
	a.client = bridgetest.Client{T: t, URL: a.root + "/a2a"}
}

func (a *agent) restart() {
	a.stop()
	a.startServing()
}

func (a *agent) getPath(path string, headers ...string) *bridgetest.Response {
	return (&bridgetest.Client{T: a.t, URL: a.root + path}).Do(http.MethodGet, "", headers...)
}

func (a *agent) callMethod(method, params string, headers ...string) *bridgetest.Response {
	a.t.Helper()
	return a.client.Post(bridgetest.Request(method, params), headers...)
}

// sendParams returns the params of a send. more is members of the message, and
// configuration those of its configuration.
func sendParams(text, more, configuration string) string {
	if more != "" {
		more += ","
	}
	return fmt.Sprintf(`{"message":{%s"messageId":"m","role":"ROLE_USER","parts":[{"text":%s}]},"configuration":{%s}}`, more, jsonrpc.String(text), configuration)
}

const returnImmediately = `"returnImmediately":true`

func (a *agent) parseEvent(result []byte) *a2a.Event {
	a.t.Helper()
	e := new(a2a.Event)
	bridgetest.Must(a.t, e.Read(result))
	return e
}

func (a *agent) sendText(text string, headers ...string) *a2a.Event {
	a.t.Helper()
	return a.parseEvent(a.callMethod("SendMessage", sendParams(text, "", ""), headers...).Result())
}

func (a *agent) startTask(text string) *a2a.Event {
	a.t.Helper()
	return a.parseEvent(a.callMethod("SendMessage", sendParams(text, "", returnImmediately)).Result())
}

func (a *agent) sendReply(to *a2a.Event, text string) *a2a.Event {
	a.t.Helper()
	return a.parseEvent(a.callMethod("SendMessage", sendParams(text, `"taskId":`+string(to.ID), "")).Result())
}

func idParams(task *a2a.Event) string { return `{"id":` + string(task.ID) + `}` }

func (a *agent) getTask(task *a2a.Event) *a2a.Event {
	a.t.Helper()
	return a.parseEvent(a.callMethod("GetTask", idParams(task)).Result())
}

// summarizeEvent summarizes an event in one line: its state, its message and its artifacts.
func summarizeEvent(e *a2a.Event) string {
	if e.Kind == a2a.ArtifactEvent {
		return "artifact " + a2a.JoinText(e.Artifact.Parts)
	}
	line := e.Status.State.String()
	if statusText := a2a.JoinText(e.Status.Message.Parts); statusText != "" {
		line += ": " + statusText
	}
	pieces := []string{line}
	for _, artifact := range e.Artifacts {
		pieces = append(pieces, a2a.JoinText(artifact.Parts))
	}
	return strings.Join(pieces, " -> ")
}

func (a *agent) expectSummary(e *a2a.Event, want string) *a2a.Event {
	a.t.Helper()
	if got := summarizeEvent(e); got != want {
		a.t.Fatalf("got  %q\nwant %q", got, want)
	}
	return e
}

func (a *agent) expectCode(r *bridgetest.Response, code int) {
	a.t.Helper()
	if e := r.Error(); e.Code != code {
		a.t.Errorf("got error %d (%s), want %d", e.Code, e.Message, code)
	}
}

// expectEvents reads len(want) events from a stream, and returns the last.
func (a *agent) expectEvents(stream *bridgetest.Response, want ...string) (last *a2a.Event) {
	a.t.Helper()
	for _, line := range want {
		m := stream.Next()
		if m == nil {
			a.t.Fatalf("the stream ended before %q", line)
		}
		last = a.expectSummary(a.parseEvent(m.Clone().Result), line)
	}
	return last
}

func (a *agent) expectEnd(stream *bridgetest.Response) {
	a.t.Helper()
	if m := stream.Next(); m != nil {
		a.t.Fatalf("the stream continued with %s", m.Raw)
	}
}
