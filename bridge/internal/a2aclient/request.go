package a2aclient

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/buffer"
	"github.com/agentbridge/agentbridge/internal/httpclient"
	"github.com/agentbridge/agentbridge/internal/idempotency"
	"github.com/agentbridge/agentbridge/internal/sse"
)

// eventHandler is called for each event, which is in r.event, with its size in
// bytes. It may keep the bytes that the event refers to, but not the event. Its
// error ends the request.
type eventHandler func(t *Tracker, r *agentRequest, size int) error

// agentRequest is one HTTP request to an agent, in any binding, and its response.
type agentRequest struct {
	tracker  *Tracker
	client   *Client
	endpoint *endpoint
	params   a2a.Request
	handle   eventHandler
	ctx      context.Context
	watchdog *watchdog // may be nil

	sent          *http.Request  // with the transport's credentials; nil until a response has come
	large         *budget.Buffer // the large message that is being read, or nil
	event         a2a.Event
	receivedEvent bool
	receivedBytes int
}

var requestPool = sync.Pool{New: func() any { return new(agentRequest) }}

func acquireRequest() *agentRequest { return requestPool.Get().(*agentRequest) }

// releaseRequest keeps the slices of r.event, unless they refer to many bytes.
func releaseRequest(r *agentRequest) {
	if r.receivedBytes <= buffer.Small {
		*r = agentRequest{event: r.event}
		requestPool.Put(r)
	}
}

// run returns nil if the response was read to its end.
func (r *agentRequest) run() error {
	req, requestBody, err := r.buildHTTPRequest()
	if err != nil {
		return httpclient.StripURL(err)
	}
	defer requestBody.Release()
	resp, err := httpclient.DoWithIdleTimeout(r.client.http, req, r.endpoint.profile.idleTimeout)
	if err != nil {
		return newTransportError(err)
	}
	defer resp.Body.Close()
	r.sent, r.tracker.sent = resp.Request, resp.Request
	r.endpoint.reached.Store(true)
	switch {
	case r.endpoint.binding == a2a.BindingGRPC && isGRPCResponse(resp):
		return r.readGRPCResponse(resp)
	case resp.StatusCode == http.StatusOK && httpclient.HasContentType(resp, sse.ContentType):
		return r.readStream(resp.Body)
	}
	body, err := r.readBody(resp)
	switch {
	case err != nil:
		return err
	case httpclient.IsSuccess(resp):
		return r.readItem(body)
	}
	return r.convertHTTPError(resp, r.client.sanitizer.Sanitize(body))
}

// buildHTTPRequest returns a request, and its body, which must be released.
func (r *agentRequest) buildHTTPRequest() (req *http.Request, body httpclient.Body, err error) {
	e, params := r.endpoint, &r.params
	params.Tenant = e.tenant
	method, u := http.MethodPost, e.url
	switch e.binding {
	case a2a.BindingGRPC:
		var message []byte
		u, message, err = encodeGRPCRequest(e, params)
		req = httpclient.NewRequest(r.ctx, method, u, r.buildHeader(), httpclient.NewBody(message))
		req.ProtoMajor = 2
		return req, body, err
	case a2a.BindingHTTP:
		var target string
		method, target = params.Route(e.dialect)
		u, err = appendTarget(e.url, target)
	}
	if method == http.MethodPost {
		body = encodeBody(e, params)
	}
	return httpclient.NewRequest(r.ctx, method, u, r.buildHeader(), body), body, err
}

// appendTarget returns base with an escaped path and query appended.
func appendTarget(base *url.URL, target string) (*url.URL, error) {
	u, err := url.Parse(httpclient.Origin(base) + strings.TrimSuffix(base.EscapedPath(), "/") + target)
	if err == nil {
		u.RawQuery = strings.Trim(u.RawQuery+"&"+base.RawQuery, "&")
	}
	return u, err
}

func (r *agentRequest) buildHeader() http.Header {
	header, op := r.endpoint.header, r.params.Op
	if op == a2a.Stream || op == a2a.Subscribe {
		header = r.endpoint.streamHeader
	}
	hasKey := r.endpoint.profile.idempotent && (op == a2a.Send || op == a2a.Stream)
	if !hasKey && r.tracker.Header == nil {
		return header
	}
	header = maps.Clone(header)
	maps.Copy(header, r.tracker.Header)
	if hasKey {
		header[idempotency.Header] = []string{string(r.params.Message.ID)} // a quoted UUID
	}
	return header
}
