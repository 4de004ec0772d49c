package remote

import (
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/idempotency"
	"github.com/agentbridge/agentbridge/internal/mcpheader"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// maxMissedKeepAlives is how many keep-alive intervals a connection may be silent.
const maxMissedKeepAlives = 3

// newSessionRoute returns the route that the response headers of initialize announce.
func newSessionRoute(postURL *url.URL, header http.Header) *route {
	r := &route{postURL: postURL, sessionID: header.Get(mcpheader.Session)}
	r.idempotent = r.sessionID != "" && header.Get(idempotency.SupportHeader) == idempotency.SupportValue
	if ms, err := strconv.ParseUint(header.Get(idempotency.KeepAliveHeader), 10, 32); err == nil {
		r.idleTimeout = maxMissedKeepAlives * time.Duration(ms) * time.Millisecond
	}
	return r
}

// completeHandshake opens the standalone stream before the client can send
// initialized, because servers drop the messages that they have no stream for.
func (c *call) completeHandshake(response *core.Message) {
	const headerTimeout = 250 * time.Millisecond // some servers send no headers until they have an event
	defer c.markAccepted()
	r := *c.route.Load()
	switch {
	case r.httpSSE || r.version != "":
	case response.Error != nil:
		c.route.Store(&route{postURL: r.postURL})
	default:
		r.version = string(jsonrpc.Text(jsonrpc.Get(response.Result, "protocolVersion")))
		c.route.Store(&r)
		c.standalone.setCapabilities(jsonrpc.Get(response.Result, "capabilities"))
		c.startStandaloneStream()
		waitForClose(c.ctx, c.standalone.attempted, headerTimeout)
	}
}
