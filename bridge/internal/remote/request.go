package remote

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/httpclient"
	"github.com/agentbridge/agentbridge/internal/idempotency"
	"github.com/agentbridge/agentbridge/internal/mcpheader"
	"github.com/agentbridge/agentbridge/internal/sse"
)

// Requests share these header values, and nothing modifies them.
var (
	postContentType = []string{"application/json"}
	postAccept      = []string{"application/json, " + sse.ContentType}
	userAgent       = []string{"agentbridge"}
	// Compression middleware often does not flush, which delays events to the stream's end.
	acceptEncoding = []string{"identity"}
)

// keyHeader is [idempotency.Header] in lower case. Under the canonical name,
// net/http's transport would repeat the POST by itself, and a 404 could no longer
// be taken to mean that the call has not run.
const keyHeader = "idempotency-key"

// newKey returns the value of keyHeader for a new message, or nil.
func (r *route) newKey() []string {
	if !r.idempotent {
		return nil
	}
	return []string{idempotency.NewKey()}
}

func (s *session) postMessage(ctx context.Context, r *route, m *outgoingMessage) (*http.Response, error) {
	header := http.Header{"Content-Type": postContentType, "Accept": postAccept}
	if m.key != nil {
		header[keyHeader] = m.key
	}
	if s.era == core.Modern {
		header.Set(mcpheader.Version, core.Version20260728)
		header.Set(mcpheader.Method, m.method)
		if name, ok := mcpheader.NameOf(&m.source.Message); ok {
			header.Set(mcpheader.Name, mcpheader.Encode(name))
		}
		for name, value := range m.params.Headers(m.source.Arguments) {
			header.Set(name, value)
		}
	}
	idleTimeout := r.idleTimeout
	if m.isHandshake() {
		idleTimeout = cmp.Or(idleTimeout, handshakeIdleTimeout)
	}
	return s.doRequest(r.newRequest(ctx, http.MethodPost, header, m.body), idleTimeout)
}

// getStream opens an event stream, after the given event if there is one.
func (s *session) getStream(ctx context.Context, lastEventID []byte) (*http.Response, error) {
	header := http.Header{"Accept": {sse.ContentType}, "Cache-Control": {"no-cache"}}
	if len(lastEventID) > 0 {
		header.Set("Last-Event-Id", string(lastEventID))
	}
	r := s.route.Load()
	resp, err := requireStream(s.doRequest(r.newRequest(ctx, http.MethodGet, header, httpclient.Body{}), r.idleTimeout))
	if err == nil && len(lastEventID) > 0 {
		s.options.Stats.Resumes.Add(1)
		s.log.Debug("resumed a stream")
	}
	return resp, err
}

// requireStream turns any response but an event stream into an [*httpError].
func requireStream(resp *http.Response, err error) (*http.Response, error) {
	if err == nil && (resp.StatusCode != http.StatusOK || !httpclient.HasContentType(resp, sse.ContentType)) {
		return nil, readHTTPError(resp)
	}
	return resp, err
}

// newRequest adds the session's headers to header.
func (r *route) newRequest(ctx context.Context, method string, header http.Header, body httpclient.Body) *http.Request {
	header["User-Agent"], header["Accept-Encoding"] = userAgent, acceptEncoding
	if r.sessionID != "" {
		header.Set(mcpheader.Session, r.sessionID)
	}
	if r.version != "" {
		header.Set(mcpheader.Version, r.version)
	}
	return httpclient.NewRequest(ctx, method, r.postURL, header, body)
}

func (s *session) doRequest(req *http.Request, idleTimeout time.Duration) (*http.Response, error) {
	resp, err := httpclient.DoWithIdleTimeout(s.httpClient, req, idleTimeout)
	if err == nil {
		s.reached.Store(true)
	}
	return resp, err
}
