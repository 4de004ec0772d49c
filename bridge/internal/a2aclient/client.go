// Package a2aclient is an A2A client: card discovery, the three bindings in each
// dialect, and following a task by stream or by polling. It knows nothing of MCP.
//
// A [Client] is one agent. A [Tracker] sends it one message, at most once, and
// follows that message's task.
package a2aclient

import (
	"cmp"
	"context"
	"crypto"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/httpclient"
	"github.com/agentbridge/agentbridge/internal/netguard"
	"github.com/agentbridge/agentbridge/internal/redact"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const (
	// The backoff after a failure to read the card.
	initialCardBackoff = 250 * time.Millisecond
	maxCardBackoff     = 10 * time.Second
	// minCardInterval separates two reads of the card, however many calls fail.
	minCardInterval = time.Second
)

// Options configures a [Client]. The durations, limits and Logger are required.
type Options struct {
	// URL is the agent's origin, its endpoint or its card.
	URL string
	// Label, if not empty, follows the origin in errors and logs.
	Label string
	// Header is sent to the origin of URL, and to no other.
	Header http.Header
	// Transport defaults to a [netguard.Transport] for URL.
	Transport http.RoundTripper
	// IgnoreCardURL sends requests to URL instead of the URLs in the card.
	IgnoreCardURL bool
	// NoStream polls even if the card offers streaming.
	NoStream bool
	// Extensions lists the URIs to activate if the card declares them.
	Extensions []string
	// TrustedKeys, if not empty, rejects a card that none of them has signed.
	TrustedKeys []crypto.PublicKey
	// Refresh is the longest that a card is used without being read again.
	Refresh time.Duration
	// ResumeTimeout is how long a request that is safe to repeat is retried.
	ResumeTimeout time.Duration
	// MaxMessage limits the bytes of a response, and of a task's streamed artifacts.
	MaxMessage int
	// Budget counts large responses. It may be nil.
	Budget *budget.Budget
	// MaxEvents limits the events that one [Tracker] receives.
	MaxEvents int
	Logger    *slog.Logger
}

// Client is the client of one agent. It is safe for concurrent use.
type Client struct {
	options   Options
	url       *url.URL // Options.URL without its user and fragment
	key       string
	label     string
	transport http.RoundTripper // without Options.Header
	http      *http.Client
	sanitizer jsonrpc.UTF8Sanitizer

	profile         atomic.Pointer[profile] // from the last valid card; nil before the first
	cardErr         atomic.Pointer[error]   // of the last failed attempt to read the card
	refreshRequests chan struct{}
}

// New returns a client that has no card until [Client.WatchCard] has read one.
func New(options Options) (*Client, error) {
	u, err := url.Parse(options.URL)
	if err != nil {
		return nil, fmt.Errorf("parse the agent's URL: %w", httpclient.StripURL(err))
	}
	if !isHTTPURL(u) {
		return nil, errors.New("an agent's URL must start with http:// or https:// and a host")
	}
	header := http.Header{}
	if password, _ := u.User.Password(); u.User != nil {
		(&http.Request{Header: header}).SetBasicAuth(u.User.Username(), password)
	}
	maps.Copy(header, options.Header)
	u.User, u.Fragment = nil, ""

	c := &Client{options: options, url: u, key: Digest(u.String()), label: httpclient.Origin(u), refreshRequests: make(chan struct{}, 1)}
	if options.Label != "" {
		c.label += " (" + options.Label + ")"
	}
	c.transport = options.Transport
	if c.transport == nil {
		c.transport = netguard.NewTransportFor(u)
	}
	c.options.Header, c.options.Logger = header, options.Logger.With("agent", c.label)
	c.sanitizer.Logger = c.options.Logger
	c.http = httpclient.New(netguard.WithHeader(u, header, c.transport), httpclient.Options{})
	c.cardErr.Store(new(errors.New("its card has not been read yet")))
	return c, nil
}

// String names the agent in errors and logs. It omits the path and the query of
// the URL, which may contain a credential.
func (c *Client) String() string { return c.label }

// Key identifies the agent's URL, with the same value in every process.
func (c *Client) Key() string { return c.key }

// Card returns the last valid card, or nil. It must not be modified.
func (c *Client) Card() *a2a.Card {
	if p := c.profile.Load(); p != nil {
		return p.card
	}
	return nil
}

// Err returns why there is no card, or nil if there is one.
func (c *Client) Err() error {
	if c.profile.Load() != nil {
		return nil
	}
	return *c.cardErr.Load()
}

// CloseIdleConnections closes the connections that no request is using.
func (c *Client) CloseIdleConnections() {
	(&http.Client{Transport: c.transport}).CloseIdleConnections()
}

// WatchCard keeps the card current until ctx ends, and calls afterAttempt after
// each attempt to read it. After an error the last valid card stays in use.
func (c *Client) WatchCard(ctx context.Context, afterAttempt func()) {
	var last fetchedCard
	var loggedError string
	backoff := wait.NewBackoff(initialCardBackoff, maxCardBackoff)
	for {
		card, err := c.refreshCard(ctx, last)
		afterAttempt()
		var delay time.Duration
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			delay = backoff.Next()
			if err.Error() != loggedError {
				loggedError = err.Error()
				c.options.Logger.Warn("cannot use the agent's card; retrying", "error", err)
			}
		default:
			if last.url == nil || loggedError != "" {
				c.options.Logger.Info("found the agent", "skills", len(c.Card().Skills))
			}
			backoff.Reset()
			last, loggedError, delay = card, "", cmp.Or(card.maxAge, c.options.Refresh)
		}
		delay = min(delay, c.options.Refresh)
		if wait.Sleep(ctx, min(delay, minCardInterval)) != nil {
			return
		}
		select {
		case <-time.After(delay - minCardInterval):
		case <-c.refreshRequests:
		case <-ctx.Done():
			return
		}
	}
}

// requestRefresh has the card read again soon, as the agent may have moved.
func (c *Client) requestRefresh() {
	select {
	case c.refreshRequests <- struct{}{}:
	default:
	}
}

func (c *Client) refreshCard(ctx context.Context, last fetchedCard) (fetchedCard, error) {
	card, err := c.findCard(ctx, last)
	if err == nil {
		err = c.applyCard(card)
	}
	if err != nil {
		c.cardErr.Store(&err)
	}
	return card, err
}

// listCredentials returns the secrets in the headers of sent, which may be nil,
// and in those that the client was configured with.
func (c *Client) listCredentials(sent *http.Request) []redact.Secret {
	secrets := httpclient.HeaderSecrets(c.options.Header)
	if sent != nil {
		secrets = append(secrets, httpclient.HeaderSecrets(sent.Header)...)
	}
	return secrets
}

// newRedactor returns the redactor for the agent's text in an error. Besides the
// credentials, it removes the parts of the URL that could be one.
func (c *Client) newRedactor(sent *http.Request) *redact.Redactor {
	return redact.New(append(c.listCredentials(sent), httpclient.URLSecrets(c.url)...)...)
}

func isHTTPURL(u *url.URL) bool {
	return (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != ""
}

// Digest returns a hash of text as 16 hexadecimal digits. Its values are stored.
func Digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}
