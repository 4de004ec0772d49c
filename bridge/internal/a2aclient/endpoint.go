package a2aclient

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/httpclient"
	"github.com/agentbridge/agentbridge/internal/netguard"
	"github.com/agentbridge/agentbridge/internal/sse"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const (
	userAgent = "agentbridge"
	// maxInterfaces limits the requests that one call makes to find its endpoint.
	maxInterfaces = 8
	// maxMissedKeepAlives is how many keep-alive intervals make an idle timeout.
	maxMissedKeepAlives = 3
)

// profile is a verified card and the endpoints derived from it.
type profile struct {
	source    fetchedCard
	card      *a2a.Card
	endpoints []*endpoint  // most preferred first
	preferred atomic.Int32 // index of the endpoint that last worked, where requests start

	// idempotent is true if the card declares [a2a.IdempotencyURI], and
	// idleTimeout is then derived from its keep-alive interval.
	idempotent  bool
	idleTimeout time.Duration
}

// endpoint is one way to call the agent. Cards are often wrong, so a profile has
// more endpoints than its card lists.
type endpoint struct {
	profile     *profile
	url         *url.URL
	binding     string
	dialect     a2a.Dialect
	streams     bool
	unversioned bool // the card names no protocol version
	tenant      []byte
	// The headers are shared by all requests, and never modified.
	header, streamHeader http.Header

	reached atomic.Bool // a response has come from the origin of url
}

// applyCard verifies a card and makes it the current one.
func (c *Client) applyCard(fetched fetchedCard) error {
	body, err := verifyCard(fetched.body, c.options.TrustedKeys)
	if err != nil {
		return err
	}
	if old := c.profile.Load(); old != nil && *old.source.url == *fetched.url && bytes.Equal(old.source.body, fetched.body) {
		return nil
	}
	card, err := a2a.ReadCard(body)
	if err != nil {
		return err
	}
	p := &profile{source: fetched, card: card}
	if extension := card.FindExtension(a2a.IdempotencyURI); extension != nil {
		keepAliveMs, _ := strconv.ParseUint(string(jsonrpc.Get(extension.Params, "keepAliveMs")), 10, 31)
		p.idempotent, p.idleTimeout = true, maxMissedKeepAlives*time.Duration(keepAliveMs)*time.Millisecond
	}
	if err := c.addEndpoints(p); err != nil {
		return err
	}
	c.profile.Store(p)
	return nil
}

func (c *Client) addEndpoints(p *profile) error {
	extensions := strings.Join(slices.DeleteFunc(slices.Clone(c.options.Extensions), func(uri string) bool {
		return p.card.FindExtension(uri) == nil
	}), ", ")
	streamModes := []bool{false}
	if p.card.Capabilities.Streaming && !c.options.NoStream {
		streamModes = []bool{true, false}
	}
	err := errors.New("the card offers no interface that the bridge supports: JSON-RPC, HTTP+JSON or gRPC, over http or https")
	for _, offered := range listInterfaces(p.card) {
		for _, u := range c.resolveURLs(offered, p.source.url) {
			if c.url.Scheme == "https" && u.Scheme != "https" {
				err = c.addCardURLHint(errors.New("the interface is not encrypted, and the card came over https"), u)
				continue
			}
			for _, streams := range streamModes {
				if streams && offered.Dialect == a2a.Draft {
					continue
				}
				e := &endpoint{
					profile: p, url: u, binding: offered.Binding, dialect: offered.Dialect, streams: streams,
					unversioned: p.card.ProtocolVersion == "" && len(p.card.Interfaces) == 0,
				}
				if offered.Tenant != "" {
					e.tenant = jsonrpc.String(offered.Tenant)
				}
				e.header, e.streamHeader = e.buildHeader("application/json", extensions), e.buildHeader(sse.ContentType, extensions)
				e.reached.Store(netguard.SameOrigin(u, p.source.url))
				p.endpoints = append(p.endpoints, e)
			}
		}
	}
	if len(p.endpoints) == 0 {
		return err
	}
	return nil
}

// listInterfaces returns the card's interfaces, and then each one in the dialects
// that the card does not claim for it.
func listInterfaces(card *a2a.Card) []a2a.Endpoint {
	interfaces := card.Endpoints()
	interfaces = interfaces[:min(len(interfaces), maxInterfaces)]
	if card.URL == "" && card.ProtocolVersion == "" && len(card.Interfaces) == 0 {
		slices.Reverse(interfaces) // only draft agents omit the URL
	}
	for _, e := range slices.Clone(interfaces) {
		dialects := []a2a.Dialect{a2a.V1, a2a.V03Proto}
		if e.Binding == a2a.BindingJSONRPC {
			dialects = []a2a.Dialect{a2a.V1, a2a.V03, a2a.Draft}
		}
		for _, e.Dialect = range dialects {
			if !slices.Contains(interfaces, e) {
				interfaces = append(interfaces, e)
			}
		}
	}
	// Protobuf rounds large integers, so those interfaces are the last resort.
	usesProtobuf := func(e a2a.Endpoint) int {
		if e.Binding == a2a.BindingGRPC || e.Dialect == a2a.V03Proto {
			return 1
		}
		return 0
	}
	claimedCount := min(len(card.Endpoints()), maxInterfaces)
	slices.SortStableFunc(interfaces[:claimedCount], func(a, b a2a.Endpoint) int { return cmp.Compare(usesProtobuf(a), usesProtobuf(b)) })
	return interfaces
}

func (e *endpoint) buildHeader(accept, extensions string) http.Header {
	header := http.Header{"Accept": {accept}, "Content-Type": {"application/json"}, "User-Agent": {userAgent}}
	if e.binding == a2a.BindingGRPC {
		header = http.Header{"Content-Type": {grpcContentType}, "Te": {"trailers"}, "User-Agent": {userAgent}}
	}
	if accept == sse.ContentType { // middleware that compresses a stream may not flush it
		header.Set("Accept-Encoding", "identity")
	}
	if e.dialect == a2a.V1 {
		header.Set(a2a.VersionHeader, e.dialect.String())
	}
	if extensions != "" {
		header.Set(a2a.ExtensionsHeader, extensions)
		if e.dialect != a2a.V1 {
			header.Set(a2a.LegacyExtensionsHeader, extensions)
		}
	}
	return header
}

// tryEndpoints calls attempt with one endpoint after another, for as long as it is
// certain that the agent has not executed the request. It returns the endpoint of
// the last attempt that reached the agent, or nil.
func (c *Client) tryEndpoints(attempt func(*endpoint) error) (*endpoint, error) {
	p := c.profile.Load()
	if p == nil {
		c.requestRefresh()
		return nil, &transportError{error: *c.cardErr.Load(), retryable: true}
	}
	var firstErr error
	var unreachable []url.URL
	start := int(p.preferred.Load())
	for offset := range p.endpoints {
		index := (start + offset) % len(p.endpoints)
		e := p.endpoints[index]
		if slices.Contains(unreachable, *e.url) {
			continue
		}
		err := attempt(e)
		unsupported, isUnsupported := errors.AsType[*unsupportedError](err)
		if wasNotSent(err) {
			unreachable = append(unreachable, *e.url)
		} else if !isUnsupported {
			if err == nil && offset > 0 {
				p.preferred.Store(int32(index))
			}
			return e, err
		}
		if firstErr == nil {
			firstErr = err
			if (isUnreachable(err) || isUnsupported && unsupported.noRoute) && !c.options.IgnoreCardURL && e.url.String() != c.url.String() {
				firstErr = c.addCardURLHint(err, e.url)
			}
		}
	}
	c.requestRefresh()
	return nil, firstErr
}

// addCardURLHint adds to err that the URL u came from the card.
func (c *Client) addCardURLHint(err error, u *url.URL) error {
	shown := httpclient.Origin(u) + c.newRedactor(nil).String(u.EscapedPath())
	return fmt.Errorf("%w; the agent's card names the URL %s: if that is wrong, use --ignore-card-url", err, shown)
}
