package mcp2a2a

import (
	"bytes"
	"sync"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/buffer"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// a2aRequest is the state of one HTTP request, in any dialect and binding.
type a2aRequest struct {
	frontend   *Front
	http       *fasthttp.RequestCtx
	identity   *identityState
	pathTool   []byte // the tool whose own URL was called, or nil
	envelope   envelope
	params     a2a.Request
	view       taskView
	out        []byte
	probeTimer *time.Timer // for [requestState.waitForOutcome]
}

var requestPool = sync.Pool{New: func() any { return &a2aRequest{probeTimer: time.NewTimer(disconnectProbeInterval)} }}

func acquireRequest(f *Front, ctx *fasthttp.RequestCtx) *a2aRequest {
	r := requestPool.Get().(*a2aRequest)
	r.frontend, r.http = f, ctx
	return r
}

func releaseRequest(r *a2aRequest) {
	if r.identity != nil {
		r.identity.Release()
	}
	if len(r.http.PostBody()) > buffer.Small {
		r.params = a2a.Request{} // it would keep the body alive
	}
	r.view.reset()
	r.frontend, r.http, r.identity, r.pathTool, r.envelope, r.out = nil, nil, nil, nil, envelope{}, buffer.Reset(r.out)
	requestPool.Put(r)
}

// isAuthDisabled reports whether the HTTP server does not authenticate callers.
func (r *a2aRequest) isAuthDisabled() bool { return httpserve.PrincipalOf(r.http).Identity == "" }

// acquireIdentity sets r.identity, which releaseRequest releases.
func (r *a2aRequest) acquireIdentity() (err error) {
	r.identity, err = r.frontend.acquireIdentity(httpserve.PrincipalOf(r.http).Identity)
	return err
}

func (r *a2aRequest) serveJSONRPC() error {
	if !r.http.IsPost() {
		r.http.Response.Header.Set(fasthttp.HeaderAllow, fasthttp.MethodPost)
		return r.rejectRoute(fasthttp.StatusMethodNotAllowed)
	}
	r.envelope.isJSONRPC = true
	if err := r.parseJSONRPC(); err != nil {
		return err
	}
	return r.runOperation()
}

func (r *a2aRequest) parseJSONRPC() error {
	version, isStated, versionErr := r.parseVersion()
	r.envelope.dialect = version
	if err := r.checkContentType(); err != nil {
		return err
	}
	var m jsonrpc.Message
	err := m.Parse(r.http.PostBody())
	r.envelope.id = m.ID
	switch {
	case err != nil:
		return err
	case m.Kind != jsonrpc.Request:
		return jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, `an A2A request needs a "method" and an "id"`)
	case versionErr != nil:
		return versionErr
	}
	op, dialect, ok := a2a.ParseMethod(m.Method)
	switch {
	case !ok:
		return jsonrpc.Errorf(jsonrpc.CodeMethodNotFound, "%.100q is not a method of A2A; MCP is served at /mcp", m.Method)
	case isStated && (dialect == a2a.V1) != (version == a2a.V1):
		return jsonrpc.Errorf(jsonrpc.CodeMethodNotFound, "%q is a method of A2A %v, and %s asks for another version", m.Method, dialect, a2a.VersionHeader)
	}
	r.envelope.dialect = dialect
	return r.params.Read(op, dialect, m.Params)
}

func (r *a2aRequest) serveHTTP(path string) error {
	if route, ok := a2a.ParseRoute(string(r.http.Method()), path); ok {
		if err := r.parseHTTP(route); err != nil {
			return err
		}
		return r.runOperation()
	}
	status := fasthttp.StatusNotFound
	for _, method := range []string{fasthttp.MethodGet, fasthttp.MethodPost, fasthttp.MethodDelete} {
		if _, ok := a2a.ParseRoute(method, path); ok {
			r.http.Response.Header.Add(fasthttp.HeaderAllow, method)
			status = fasthttp.StatusMethodNotAllowed
		}
	}
	return r.rejectRoute(status)
}

func (r *a2aRequest) parseHTTP(route a2a.Route) error {
	if version, isStated, err := r.parseVersion(); err != nil {
		return err
	} else if isStated && version != a2a.V1 {
		return jsonrpc.Errorf(a2a.CodeVersion, "HTTP+JSON is served in A2A 1.0 only; older versions have JSON-RPC")
	}
	body := r.http.PostBody()
	if len(body) == 0 {
		var query []jsonrpc.Member
		for key, value := range r.http.QueryArgs().All() {
			if len(value) > 0 {
				query = append(query, jsonrpc.NewMember(string(key), jsonrpc.String(value)))
			}
		}
		return r.params.ReadHTTP(route, jsonrpc.Object(query...))
	}
	if err := r.checkContentType(); err != nil {
		return err
	}
	body, err := jsonrpc.Validate(body)
	if err != nil {
		return err
	}
	return r.params.ReadHTTP(route, body)
}

// parseVersion returns the dialect that the request asks for, which is 0.3 unless
// stated (1.0.1, section 3.6.2). A method or route that only 1.0 has is then
// served anyway, as it is unambiguous.
func (r *a2aRequest) parseVersion() (d a2a.Dialect, isStated bool, err error) {
	version := r.http.Request.Header.Peek(a2a.VersionHeader)
	if len(version) == 0 {
		version = r.http.QueryArgs().Peek(a2a.VersionHeader)
	}
	if bytes.Count(version, []byte(".")) == 2 {
		version = version[:bytes.LastIndexByte(version, '.')]
	}
	switch string(version) {
	case "1.0", "1":
		return a2a.V1, true, nil
	case "", "0.3", "0.2", "0.1":
		return a2a.V03, len(version) > 0, nil
	}
	return a2a.V1, true, jsonrpc.Errorf(a2a.CodeVersion, "A2A %.20q is not supported; 1.0 and 0.3 are", version)
}

func (r *a2aRequest) checkContentType() error {
	mediaType, _, _ := bytes.Cut(r.http.Request.Header.ContentType(), []byte(";"))
	mediaType = bytes.TrimSpace(mediaType)
	if len(mediaType) == 0 || bytes.EqualFold(mediaType[max(0, len(mediaType)-4):], []byte("json")) {
		return nil
	}
	return jsonrpc.Errorf(a2a.CodeContentType, "the Content-Type must be application/json, not %.100q", mediaType)
}
