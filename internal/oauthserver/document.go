package oauthserver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/zitadel/oidc/v3/pkg/oidc"
	"golang.org/x/time/rate"

	"github.com/agentbridge/agentbridge/internal/httpclient"
	"github.com/agentbridge/agentbridge/internal/netguard"
)

const (
	maxDocumentSize    = 16 << 10
	maxCachedDocuments = 256
	// A document is cached as its Cache-Control says, within these bounds.
	defaultDocumentTTL, maxDocumentTTL = 5 * time.Minute, time.Hour
	// Anonymous callers choose the URLs, so fetches are limited to fetchRate a second.
	fetchRate, fetchBurst = 5, 50
)

// documentFetcher loads client ID metadata documents.
type documentFetcher struct {
	client  *http.Client
	cache   *lru.Cache[string, cachedClient]
	limiter *rate.Limiter
}

type cachedClient struct {
	client  *client
	expires time.Time
}

// newDocumentFetcher returns a fetcher that reaches only public addresses, unless
// the issuer is on loopback. What another name resolves to proves nothing: a
// tunnel's public name is often a private address on the machine itself.
func newDocumentFetcher(issuer *url.URL) *documentFetcher {
	limit := netguard.Public
	if netguard.IsLoopback(issuer.Hostname()) {
		limit = netguard.Loopback
	}
	f := &documentFetcher{client: httpclient.New(netguard.NewTransport(limit), httpclient.Options{}), limiter: rate.NewLimiter(fetchRate, fetchBurst)}
	f.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse } // the id is the document's own URL
	f.cache, _ = lru.New[string, cachedClient](maxCachedDocuments)                                         // fails only for a size below 1
	return f
}

func isDocumentURL(clientID string) bool { return strings.HasPrefix(clientID, "https://") }

func (f *documentFetcher) loadClient(ctx context.Context, id string) (*client, error) {
	if cached, ok := f.cache.Get(id); ok && time.Now().Before(cached.expires) {
		return cached.client, nil
	}
	u := parseRedirectURI(id) // the same rules
	isDotSegment := func(segment string) bool { return segment == "." || segment == ".." }
	if u == nil || len(id) > maxClientIDLength || len(u.Path) < 2 || slices.ContainsFunc(strings.Split(u.Path, "/"), isDotSegment) {
		return nil, oidc.ErrInvalidClient().WithDescription("a client_id that is a URL needs a path, and cannot have a user, a fragment or a dot segment")
	}
	if !f.limiter.Allow() {
		return nil, &oidc.Error{ErrorType: codeTemporarilyUnavailable, Description: "too many metadata documents are being fetched; try again"}
	}
	c, ttl, err := f.fetchClient(ctx, id)
	if err != nil {
		return nil, oidc.ErrInvalidClient().WithDescription("cannot use the client's metadata document at %s: %.200s", u.Host, err.Error())
	}
	c.documentHost = u.Host
	f.cache.Add(id, cachedClient{c, time.Now().Add(ttl)})
	return c, nil
}

func (f *documentFetcher) fetchClient(ctx context.Context, id string) (c *client, ttl time.Duration, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, id, nil)
	if err != nil {
		return nil, 0, httpclient.StripURL(err)
	}
	req.Header.Set("Accept", "application/json")
	req.Close = true // idle connections to hosts that callers name would be unbounded
	resp, err := f.client.Do(req)
	if err != nil {
		// The cause would tell an anonymous caller which names exist on this network.
		return nil, 0, errors.New("its host is unreachable, has an untrusted certificate, or is not public")
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, 0, fmt.Errorf("HTTP %d", resp.StatusCode)
	}
	var document struct {
		clientMetadata
		// ChatGPT prefers private_key_jwt, and lists none here.
		AuthMethods []oidc.AuthMethod `json:"token_endpoint_auth_methods_supported"`
	}
	data, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxDocumentSize))
	switch {
	case err != nil || json.Unmarshal(data, &document) != nil:
		return nil, 0, fmt.Errorf("it is not a JSON object of at most %d KiB", maxDocumentSize>>10)
	case document.ID != id:
		return nil, 0, errors.New("its client_id is not its URL")
	case document.Name == "":
		return nil, 0, errors.New("it has no client_name")
	case document.AuthMethod != "" && !slices.Contains(append(document.AuthMethods, document.AuthMethod), oidc.AuthMethodNone):
		return nil, 0, errors.New("it does not allow the token_endpoint_auth_method none")
	}
	c, err = document.toClient()
	if err != nil {
		return nil, 0, errors.New("it has no redirect URI that is https, or http on loopback")
	}
	return c, parseCacheTTL(resp.Header.Get("Cache-Control")), nil
}

func parseCacheTTL(cacheControl string) time.Duration {
	ttl := defaultDocumentTTL
	for directive := range strings.SplitSeq(strings.ToLower(cacheControl), ",") {
		switch name, value, _ := strings.Cut(strings.TrimSpace(directive), "="); name {
		case "no-store", "no-cache":
			return 0
		case "max-age":
			seconds, _ := strconv.ParseUint(value, 10, 32) // 0 if invalid, as RFC 9111 advises
			ttl = min(time.Duration(seconds)*time.Second, maxDocumentTTL)
		}
	}
	return ttl
}
