package auth

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/goccy/go-json"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/agentbridge/agentbridge/internal/authserver"
	"github.com/agentbridge/agentbridge/internal/httpclient"
	"github.com/agentbridge/agentbridge/internal/netguard"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const (
	// keyRefreshAge is the age at which keys are fetched again, in the background,
	// and keyMaxAge that at which they are no longer trusted.
	keyRefreshAge, keyMaxAge = 5 * time.Minute, time.Hour
	// Whatever clients send, keys are fetched once every refetchInterval at most,
	// after a burst of refetchBurst.
	refetchInterval, refetchBurst = 10 * time.Second, 3

	fetchTimeout    = 10 * time.Second
	maxDocumentSize = 1 << 20
)

// issuer tracks the signing keys of an authorization server.
type issuer struct {
	name         string   // its identifier as configured, which is part of identities
	jwksURL      string   // if set, there is no discovery
	metadataURLs []string // OpenID Connect's first, as agent cards name that
	client       *http.Client
	logger       *slog.Logger

	fetches      singleflight.Group
	isRefreshing atomic.Bool // a fetch runs in the background
	fetchLimiter *rate.Limiter
	state        atomic.Pointer[issuerState]
}

// issuerState is the result of the fetches so far. It is never modified.
type issuerState struct {
	metadata
	keys      *keySet // the same pointer for as long as the keys are the same
	fetchedAt time.Time
	err       error // of the last fetch
}

// metadata is what we use of an issuer's (RFC 8414, section 2).
type metadata struct {
	Issuer    string `json:"issuer"`
	KeysURL   string `json:"jwks_uri"`
	sourceURL string
}

type keySet struct {
	document []byte
	keys     []jose.JSONWebKey
}

func newIssuer(name, jwksURL string, logger *slog.Logger) (*issuer, error) {
	u, err := authserver.ParseIssuer(name)
	if err != nil {
		return nil, fmt.Errorf("--oauth-issuer: %w", err)
	}
	client := httpclient.New(secureTransport{netguard.NewTransportFor(u)}, httpclient.Options{Confidential: true})
	if jwksURL != "" {
		// The operator chose this URL, so it may be plain http on a private network.
		keysURL, err := url.Parse(jwksURL)
		if err != nil || keysURL.Hostname() == "" || keysURL.User != nil || keysURL.Scheme != "https" && keysURL.Scheme != "http" {
			return nil, errors.New("--oauth-jwks-url must be an http or https URL with no user")
		}
		limit := netguard.NewTransportFor(keysURL)
		client = httpclient.New(netguard.ByOrigin(keysURL, privateHTTPTransport{limit}, secureTransport{limit}), httpclient.Options{Confidential: true})
	}
	i := &issuer{
		jwksURL:      jwksURL,
		name:         name,
		metadataURLs: authserver.MetadataURLs(u),
		logger:       logger,
		fetchLimiter: rate.NewLimiter(rate.Every(refetchInterval), refetchBurst),
		client:       client,
	}
	slices.Reverse(i.metadataURLs)
	i.state.Store(&issuerState{sourceURL: i.metadataURLs[0]})
	go i.refreshKeys(time.Now())
	return i, nil
}

// secureTransport requires https, or loopback, of redirects and of the URL of the keys.
type secureTransport struct{ next http.RoundTripper }

func (t secureTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if !netguard.IsSecure(req.URL) {
		return nil, errors.New("plain http is for loopback only")
	}
	return t.next.RoundTrip(req)
}

// privateHTTPTransport allows plain http only to an address that is not public.
type privateHTTPTransport struct{ next http.RoundTripper }

func (t privateHTTPTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Scheme == "http" && netguard.CheckHost(req.Context(), req.URL.Hostname(), netguard.Public) == nil {
		return nil, errors.New("--oauth-jwks-url needs https, unless its host resolves to a private address")
	}
	return t.next.RoundTrip(req)
}

// checkName rejects the name of any other issuer.
func (i *issuer) checkName(claimed string) error {
	return authserver.CheckIssuer(claimed, i.name, "--oauth-issuer")
}

// publishedName returns the identifier as the issuer's metadata spells it, since
// clients compare it exactly.
func (i *issuer) publishedName() string { return cmp.Or(i.state.Load().Issuer, i.name) }

func (i *issuer) discoveryURL() string { return i.state.Load().sourceURL }

// currentKeys returns the keys to trust, or nil. It does not wait.
func (i *issuer) currentKeys(now time.Time) *keySet {
	k := i.state.Load()
	age := now.Sub(k.fetchedAt)
	if age >= keyMaxAge {
		return nil
	}
	if age >= keyRefreshAge && i.fetchLimiter.TokensAt(now) >= 1 && i.isRefreshing.CompareAndSwap(false, true) {
		go func() {
			defer i.isRefreshing.Store(false)
			i.refreshKeys(now)
		}()
	}
	return k.keys
}

// verifySignature returns the set that holds a token's key. A key that we do not have
// may be a new one, so the keys are fetched again.
func (i *issuer) verifySignature(token *jose.JSONWebSignature, now time.Time) (*keySet, error) {
	tried := i.currentKeys(now)
	if tried.hasSigningKey(token) {
		return tried, nil
	}
	switch k := i.refreshKeys(now); {
	case k.keys != tried && now.Sub(k.fetchedAt) < keyMaxAge && k.keys.hasSigningKey(token):
		return k.keys, nil
	case k.err != nil:
		return nil, k.err
	}
	return nil, newInvalidTokenError("the token is not signed by a key of its issuer (key id %.80q)", token.Signatures[0].Header.KeyID)
}

func (s *keySet) hasSigningKey(token *jose.JSONWebSignature) bool {
	if s == nil {
		return false
	}
	header := token.Signatures[0].Header
	for _, key := range s.keys {
		if (header.KeyID == "" || key.KeyID == header.KeyID) && (key.Algorithm == "" || key.Algorithm == header.Algorithm) {
			if _, err := token.Verify(key); err == nil {
				return true
			}
		}
	}
	return false
}

// refreshKeys fetches the keys, or waits for the fetch that is under way.
func (i *issuer) refreshKeys(now time.Time) *issuerState {
	k, _, _ := i.fetches.Do("", func() (any, error) { return i.updateState(now), nil })
	return k.(*issuerState)
}

func (i *issuer) updateState(now time.Time) *issuerState {
	old := i.state.Load()
	if !i.fetchLimiter.AllowN(now, 1) {
		return old
	}
	k := *old
	if meta, keys, err := i.fetchKeys(); err != nil {
		i.logger.Warn("cannot fetch the keys of --oauth-issuer", "error", err)
		k.err = fmt.Errorf("fetch the keys of %s: %w", i.name, err)
	} else {
		k = issuerState{metadata: meta, keys: keys, fetchedAt: now}
		if old.keys != nil && bytes.Equal(old.keys.document, keys.document) {
			k.keys = old.keys
		}
	}
	i.state.Store(&k)
	return &k
}

func (i *issuer) fetchKeys() (metadata, *keySet, error) {
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	meta, err := i.discoverMetadata(ctx)
	if err != nil {
		return meta, nil, err
	}
	set := new(keySet)
	set.document, err = i.fetchJSON(ctx, meta.KeysURL)
	if err != nil {
		return meta, nil, err
	}
	keys := jsonrpc.Get(set.document, "keys")
	if !jsonrpc.IsArray(keys) {
		return meta, nil, fmt.Errorf("%s is not a key set", meta.KeysURL)
	}
	for raw := range jsonrpc.Elements(keys) {
		// Keys of a kind that we do not know are skipped (RFC 7517, section 5).
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) == nil && key.IsPublic() && key.Use != "enc" {
			set.keys = append(set.keys, key)
		}
	}
	return meta, set, nil
}

// discoverMetadata returns the first metadata that is the issuer's own and leads to keys.
func (i *issuer) discoverMetadata(ctx context.Context) (metadata, error) {
	if i.jwksURL != "" {
		return metadata{KeysURL: i.jwksURL, sourceURL: i.metadataURLs[0]}, nil
	}
	var errs []error
	for _, metadataURL := range i.metadataURLs {
		meta, err := i.fetchMetadata(ctx, metadataURL)
		if err == nil {
			return meta, nil
		}
		errs = append(errs, err)
	}
	return metadata{}, errors.Join(errs...)
}

func (i *issuer) fetchMetadata(ctx context.Context, metadataURL string) (metadata, error) {
	meta := metadata{sourceURL: metadataURL}
	document, err := i.fetchJSON(ctx, metadataURL)
	if err != nil {
		return meta, err
	}
	if json.Unmarshal(document, &meta) != nil || meta.KeysURL == "" {
		return meta, fmt.Errorf("%s names no jwks_uri", metadataURL)
	}
	if err := i.checkName(meta.Issuer); err != nil {
		return meta, fmt.Errorf("%s %w", metadataURL, err)
	}
	return meta, nil
}

// fetchJSON returns a document of valid JSON.
func (i *issuer) fetchJSON(ctx context.Context, link string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, link, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/json")
	resp, err := i.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", link, resp.Status)
	}
	document, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxDocumentSize))
	if err == nil {
		document, err = jsonrpc.Validate(document)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", link, err)
	}
	return document, nil
}
