package bridgetest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/sse"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Client sends hand-written MCP requests. Headers are given as "Name: value";
// a later one replaces an earlier one, and an empty value removes it.
type Client struct {
	T       testing.TB
	URL     string
	Headers []string
}

// Do sends one HTTP request.
func (c *Client) Do(method, body string, headers ...string) *Response {
	c.T.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	c.T.Cleanup(cancel)
	request, err := http.NewRequestWithContext(ctx, method, c.URL, strings.NewReader(body))
	Must(c.T, err)
	request.Close = true // a kept connection would not survive a restart
	defaultHeaders := []string{"Content-Type: application/json", "Accept: application/json, text/event-stream"}
	for _, header := range slices.Concat(defaultHeaders, c.Headers, headers) {
		switch name, value, _ := strings.Cut(header, ": "); {
		case name == "Host":
			request.Host = value
		case value == "":
			request.Header.Del(name)
		default:
			request.Header.Set(name, value)
		}
	}
	response, err := http.DefaultTransport.RoundTrip(request) //nolint:bodyclose // cancel closes it
	Must(c.T, err)
	return &Response{Response: response, Cut: cancel, t: c.T, events: sse.NewReader(response.Body, 1<<30)}
}

// Post sends a message.
func (c *Client) Post(body string, headers ...string) *Response {
	c.T.Helper()
	return c.Do(http.MethodPost, body, headers...)
}

// Resume requests the events after the given one.
func (c *Client) Resume(lastEventID string) *Response {
	c.T.Helper()
	return c.Do(http.MethodGet, "", "Last-Event-ID: "+lastEventID)
}

// Initialize opens a legacy session, and returns a client in it.
func (c *Client) Initialize(version, capabilities string) *Client {
	c.T.Helper()
	response := c.Post(InitializeRequest(version, capabilities))
	response.Result()
	session := &Client{c.T, c.URL, append(slices.Clone(c.Headers),
		"Mcp-Session-Id: "+response.Header.Get("Mcp-Session-Id"), "Mcp-Protocol-Version: "+version)}
	session.Post(`{"jsonrpc":"2.0","method":"notifications/initialized"}`).Expect(http.StatusAccepted)
	return session
}

// InitializeRequest returns the request that opens a legacy session.
func InitializeRequest(version, capabilities string) string {
	return Request(core.MethodInitialize, fmt.Sprintf(`{"protocolVersion":%q,"capabilities":%s,"clientInfo":{"name":"test","version":"1"}}`, version, capabilities))
}

// Request returns a request with the id 1.
func Request(method, params string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":%s}`, method, params)
}

// CallTool makes a legacy call with the id 1 and the progress token 1.
func (c *Client) CallTool(name, arguments string, headers ...string) *Response {
	c.T.Helper()
	return c.Post(Request(core.MethodCallTool, fmt.Sprintf(`{"name":%q,"arguments":%s,"_meta":{"progressToken":1}}`, name, arguments)), headers...)
}

// Modern makes a 2026-07-28 call with the id 1, adding to its params and
// headers what that revision requires.
func (c *Client) Modern(method, params, capabilities string, headers ...string) *Response {
	c.T.Helper()
	meta := jsonrpc.AppendObject(nil, jsonrpc.Get([]byte(params), "_meta"),
		jsonrpc.Member{Key: core.MetaVersion, Value: jsonrpc.String(core.Version20260728)},
		jsonrpc.Member{Key: core.MetaCapabilities, Value: []byte(capabilities)})
	m := core.NewRequest(method, jsonrpc.AppendObject(nil, []byte(params), jsonrpc.Member{Key: "_meta", Value: meta}))
	required := []string{"Mcp-Protocol-Version: " + core.Version20260728, "Mcp-Method: " + method, "Mcp-Name: " + string(jsonrpc.Text(m.Name))}
	return c.Post(Request(method, string(m.Params)), append(required, headers...)...)
}

// Respond sends the result of an input request in a legacy session.
func (c *Client) Respond(inputRequest *core.Message, result string) {
	c.T.Helper()
	c.Post(fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":%s}`, inputRequest.ID, result)).Expect(http.StatusAccepted)
}

// Response is a reply, of JSON or of events, that is read as it comes.
type Response struct {
	*http.Response
	// Cut closes the connection.
	Cut func()
	// LastEventID is the id of the last event read.
	LastEventID string

	t      testing.TB
	events *sse.Reader
}

// Expect checks the status.
func (r *Response) Expect(status int) *Response {
	r.t.Helper()
	if r.StatusCode != status {
		r.t.Fatalf("status %d, want %d: %.500s", r.StatusCode, status, r.Text())
	}
	return r
}

// Text returns the rest of the body.
func (r *Response) Text() string {
	r.t.Helper()
	body, err := io.ReadAll(r.Body)
	Must(r.t, err)
	return string(body)
}

// Event returns the next event, and reports false at the stream's end.
func (r *Response) Event() (sse.Event, bool) {
	r.t.Helper()
	event, err := r.events.Next()
	if errors.Is(err, io.EOF) {
		return event, false
	}
	Must(r.t, err)
	if len(event.ID) > 0 {
		r.LastEventID = string(event.ID)
	}
	return event, true
}

// Next returns the next message, or nil at the end.
func (r *Response) Next() *core.Message {
	r.t.Helper()
	var data []byte
	if strings.HasPrefix(r.Header.Get("Content-Type"), sse.ContentType) {
		for more := true; more && len(data) == 0; {
			var event sse.Event
			event, more = r.Event()
			data = slices.Clone(event.Data)
		}
	} else {
		data = []byte(r.Text())
	}
	if len(data) == 0 {
		return nil
	}
	m := new(core.Message)
	if err := m.Parse(data); err != nil {
		r.t.Fatalf("status %d, %v: %.500s", r.StatusCode, err, data)
	}
	return m
}

// Until skips to the next message with the given method, or to the response
// if that is empty.
func (r *Response) Until(method string) *core.Message {
	r.t.Helper()
	var last []byte
	for m := r.Next(); m != nil; m = r.Next() {
		if m.Is(method) {
			return m
		}
		last = m.Raw
	}
	r.t.Fatalf("status %d: the reply ended without %q, after %.500s", r.StatusCode, method, last)
	return nil
}

// Result skips to the response, and returns its result.
func (r *Response) Result() []byte {
	r.t.Helper()
	m := r.Until("")
	if m.Result == nil {
		r.t.Fatalf("status %d: %.500s", r.StatusCode, m.Raw)
	}
	return m.Result
}

// Error skips to the response, and returns its error.
func (r *Response) Error() *jsonrpc.Error {
	r.t.Helper()
	m := r.Until("")
	if m.Error == nil {
		r.t.Fatalf("no error: %.500s", m.Raw)
	}
	return m.Err()
}

// ToolText skips to a tool's result, and returns the text of its first block.
func (r *Response) ToolText() string {
	r.t.Helper()
	for block := range jsonrpc.Elements(jsonrpc.Get(r.Result(), "content")) {
		return string(jsonrpc.Text(jsonrpc.Get(block, "text")))
	}
	return ""
}
