package remote

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/netguard"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// endpointEvent is the name of the first event of an HTTP+SSE stream.
const endpointEvent = "endpoint"

var (
	errForeignEndpoint = errors.New("the server's endpoint event names another origin")
	// errEndpointEvent is from a server that opens an HTTP+SSE stream for any method.
	errEndpointEvent = errors.New("the URL is of the HTTP+SSE transport, which needs a session")
)

// suggestsHTTPSSE reports whether the rejection of initialize could be from a
// server of the HTTP+SSE transport. Only a modern server has the newer codes.
func (e *httpError) suggestsHTTPSSE() bool {
	switch e.rpcCode() {
	case core.CodeHeaderMismatch, core.CodeMissingCapability, core.CodeUnsupportedVersion:
		return false
	case jsonrpc.CodeMethodNotFound:
		if e.status == http.StatusNotFound { // how a modern server rejects a method
			return false
		}
	}
	return e.status == http.StatusBadRequest || e.status == http.StatusNotFound || e.status == http.StatusMethodNotAllowed
}

// canFallBack reports whether the call may still choose the HTTP+SSE transport.
func (c *call) canFallBack(r *route) bool {
	return c.era == core.Legacy && c.request.method == core.MethodInitialize && r.sessionID == "" && !r.httpSSE
}

// preferHTTPSSE applies [Options.SSE]. If the server turns out not to have that
// transport, this call and all later ones use Streamable HTTP.
func (c *call) preferHTTPSSE() error {
	switch r := c.route.Load(); {
	case r.httpSSE:
		return nil
	case !c.canFallBack(r):
		return errEndpointEvent
	}
	err := c.openHTTPSSE(c.ctx)
	switch {
	case err == nil || isOAuthError(err) || errors.Is(err, errForeignEndpoint) || c.ctx.Err() != nil:
		return err
	case !c.reached.Load():
		return c.newUnreachableError(err)
	}
	c.log.Info("the URL is declared as HTTP+SSE, but gives no such stream; probing for the transport", "error", err)
	c.assumeHTTPSSE.Store(false)
	return nil
}

// openHTTPSSE opens the one stream of the 2024-11-05 transport, whose first event
// says where to post. The session lasts as long as that stream.
func (s *session) openHTTPSSE(opening context.Context) error {
	const endpointTimeout = 10 * time.Second
	ctx, stop := context.WithCancel(s.ctx)
	defer context.AfterFunc(opening, stop)()
	s.route.Store(&route{postURL: s.url}) // without the headers of a response to the probe
	resp, err := s.getStream(ctx, nil)    //nolint:bodyclose // ending ctx closes it
	if err != nil {
		stop()
		return err
	}
	defer time.AfterFunc(endpointTimeout, stop).Stop()
	reader := acquireReader(s, nil)
	reader.beginStream(resp)
	endpoint, err := reader.readEndpoint(resp.Request.URL)
	if err != nil {
		releaseReader(reader)
		stop()
		return err
	}
	s.route.Store(&route{postURL: endpoint, httpSSE: true})
	go func() {
		defer stop()
		defer releaseReader(reader)
		if _, err := reader.readEvents(); s.ctx.Err() == nil {
			_ = s.markLost(fmt.Errorf("its stream broke: %w", err))
		}
	}()
	return nil
}

func (r *responseReader) readEndpoint(base *url.URL) (*url.URL, error) {
	for {
		event, err := r.events.Next()
		switch {
		case err != nil:
			return nil, fmt.Errorf("wait for the endpoint event: %w", err)
		case string(event.Name) == endpointEvent:
			endpoint, err := base.Parse(strings.TrimSpace(string(event.Data)))
			if err != nil || !netguard.SameOrigin(endpoint, base) {
				return nil, errForeignEndpoint
			}
			return endpoint, nil
		case len(event.Data) > 0 || event.Overflowed:
			return nil, errors.New("the stream does not start with an endpoint event")
		}
	}
}
