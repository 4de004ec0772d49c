// Package a2atest is a scripted JSON-RPC agent, for responses that no SDK would send.
package a2atest

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Cards and their members. An [Agent] replaces $URL with its own origin.
const (
	OneSkill      = `"name":"Test","skills":[{"id":"work","name":"Work"}]`
	V1Interface   = `"supportedInterfaces":[{"url":"$URL/rpc","protocolBinding":"JSONRPC","protocolVersion":"1.0"}]`
	PollingCard   = `{` + OneSkill + `,` + V1Interface + `}`
	StreamingCard = `{` + OneSkill + `,` + V1Interface + `,"capabilities":{"streaming":true}}`
)

// Handler responds to one request.
type Handler func(*Request)

// Script holds the handler of each JSON-RPC method.
type Script map[string]Handler

// Agent serves a card and a [Script], and records the requests.
type Agent struct {
	*httptest.Server
	script Script

	mu       sync.Mutex
	card     string
	requests []*Request
}

// NewAgent returns an agent on loopback. With an empty card it serves none.
func NewAgent(t testing.TB, card string, script Script) *Agent {
	a := &Agent{card: card, script: script}
	a.Server = httptest.NewServer(a)
	t.Cleanup(a.Close)
	return a
}

// NewInMemoryAgent returns an agent for a synctest bubble. The transport of its
// Client reaches it under any URL.
func NewInMemoryAgent(t testing.TB, card string, script Script) *Agent {
	a := &Agent{card: card, script: script}
	a.Server = httptest.NewTestServer(t, a)
	a.Client() // starts the server
	return a
}

func (a *Agent) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	r := &Request{ResponseWriter: w, HTTP: req}
	body, _ := io.ReadAll(req.Body)
	a.mu.Lock()
	card := strings.ReplaceAll(a.card, "$URL", "http://"+req.Host)
	if r.Message.Parse(body) == nil {
		a.requests = append(a.requests, r)
	}
	a.mu.Unlock()
	switch handler := a.script[string(r.Message.Method)]; {
	case req.Method == http.MethodGet && req.URL.Path == "/.well-known/agent-card.json" && card != "":
		_, _ = io.WriteString(w, card)
	case req.Method == http.MethodGet:
		http.NotFound(w, req)
	case handler == nil:
		r.Reject(jsonrpc.CodeMethodNotFound, "no such method")
	default:
		handler(r)
	}
}

// SetCard replaces the card.
func (a *Agent) SetCard(card string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.card = card
}

// Requests returns the JSON-RPC requests so far with the given method, or all for "".
func (a *Agent) Requests(method string) []*Request {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(a.requests), func(r *Request) bool { return method != "" && !r.Message.Is(method) })
}

// Request is one request to an [Agent], and the writer of its response.
type Request struct {
	http.ResponseWriter
	HTTP    *http.Request
	Message jsonrpc.Message
}

// Param returns the raw JSON at a path within the params.
func (r *Request) Param(path ...string) string { return string(jsonrpc.Get(r.Message.Params, path...)) }

// Respond writes a JSON-RPC result.
func (r *Request) Respond(result string) {
	fmt.Fprintf(r, `{"jsonrpc":"2.0","id":%s,"result":%s}`, r.Message.ID, result)
}

// Reject writes a JSON-RPC error.
func (r *Request) Reject(code int, message string) {
	_, _ = r.Write(jsonrpc.AppendError(nil, r.Message.ID, &jsonrpc.Error{Code: code, Message: message}))
}

// Stream writes and flushes an event for each result.
func (r *Request) Stream(results ...string) {
	r.Header().Set("Content-Type", "text/event-stream")
	for _, result := range results {
		fmt.Fprintf(r, "data: {\"jsonrpc\":\"2.0\",\"id\":%s,\"result\":%s}\n\n", r.Message.ID, result)
	}
	r.ResponseWriter.(http.Flusher).Flush()
}

// WaitForDisconnect returns when the client has closed the request.
func (r *Request) WaitForDisconnect() { <-r.HTTP.Context().Done() }

// RespondWith returns the handler that calls [Request.Respond].
func RespondWith(result string) Handler { return func(r *Request) { r.Respond(result) } }

// StreamEvents returns the handler that calls [Request.Stream].
func StreamEvents(results ...string) Handler { return func(r *Request) { r.Stream(results...) } }

// RespondWithStatus returns the handler that sends an HTTP status and no body.
func RespondWithStatus(code int) Handler { return func(r *Request) { r.WriteHeader(code) } }

// AbortConnection is the handler that closes the connection.
func AbortConnection(*Request) { panic(http.ErrAbortHandler) }

// InSequence uses each handler once, and the last one from then on.
func InSequence(handlers ...Handler) Handler {
	var count atomic.Int32
	return func(r *Request) { handlers[min(int(count.Add(1)), len(handlers))-1](r) }
}

func formatStatus(state, text string) string {
	message := ""
	if text != "" {
		message = `,"message":{"role":"ROLE_AGENT","parts":[` + FormatText(text) + `]}`
	}
	return `"status":{"state":"TASK_STATE_` + state + `"` + message + `}`
}

// FormatTask returns the bare task t1, with an artifact for each list of parts.
func FormatTask(state, text string, partLists ...string) string {
	artifacts := make([]string, len(partLists))
	for i, parts := range partLists {
		artifacts[i] = fmt.Sprintf(`{"artifactId":"%d","parts":[%s]}`, i, parts)
	}
	return `{"id":"t1","contextId":"c1",` + formatStatus(state, text) + `,"artifacts":[` + strings.Join(artifacts, ",") + `]}`
}

// FormatStatusUpdate returns a status event of the task t1.
func FormatStatusUpdate(state, text string) string {
	return `{"statusUpdate":{"taskId":"t1","contextId":"c1",` + formatStatus(state, text) + `}}`
}

// FormatChunk returns an artifact event of the task t1.
func FormatChunk(part string, appended bool) string {
	return fmt.Sprintf(`{"artifactUpdate":{"taskId":"t1","contextId":"c1","append":%t,"artifact":{"artifactId":"0","parts":[%s]}}}`, appended, part)
}

// FormatText returns a text part. The text must be escaped already.
func FormatText(text string) string { return `{"text":"` + text + `"}` }
