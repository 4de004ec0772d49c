package a2aclient

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/httpclient"
	"github.com/agentbridge/agentbridge/internal/sse"
)

const (
	maxCardSize = 8 << 20
	cardTimeout = 15 * time.Second
	// minCardAge keeps a card that may not be cached from being read in a loop.
	minCardAge = 10 * time.Second
)

// fetchedCard is a card that parses, but is not yet verified.
type fetchedCard struct {
	url    *url.URL
	body   []byte
	etag   string
	maxAge time.Duration // 0 if the response did not say
	// fromExpress is the only sign that an agent uses the JavaScript SDK.
	fromExpress bool
}

// listCardURLs returns the possible locations of the card for a URL, most
// specific first: below it, at it, and below each of its parents. It stops at the
// card's last location, so that an outage cannot substitute a parent's card.
func listCardURLs(configured, last *url.URL) []*url.URL {
	if strings.HasSuffix(configured.Path, ".json") {
		return []*url.URL{configured}
	}
	var urls []*url.URL
	for dir := path.Clean("/" + configured.EscapedPath()); ; dir = path.Dir(dir) {
		for _, name := range []string{a2a.CardPath, a2a.LegacyCardPath} {
			urls = append(urls, replacePath(configured, path.Join(dir, name)))
		}
		if len(urls) == 2 {
			urls = append(urls, configured)
		}
		if dir == "/" || last != nil && slices.ContainsFunc(urls, func(u *url.URL) bool { return *u == *last }) {
			return urls
		}
	}
}

// replacePath returns a copy of u with another path, whose escapes it preserves.
func replacePath(u *url.URL, escapedPath string) *url.URL {
	replaced := *u
	replaced.Path, _ = url.PathUnescape(escapedPath) // it is built from escaped paths
	replaced.RawPath = escapedPath
	return &replaced
}

// errNoCard is the result for a location that has no card.
var errNoCard = errors.New("no agent card")

// findCard returns the agent's card, or the most specific error.
func (c *Client) findCard(ctx context.Context, last fetchedCard) (fetchedCard, error) {
	var firstErr error
	for _, u := range listCardURLs(c.url, last.url) {
		card, err := c.fetchCard(ctx, u, last)
		if err == nil {
			return card, nil
		}
		err = fmt.Errorf("read the card: %w", err)
		if isRetryable(err) {
			return card, err
		}
		if firstErr == nil && !errors.Is(err, errNoCard) {
			firstErr = err
		}
	}
	if firstErr == nil {
		firstErr = fmt.Errorf("%w at %s or %s", errNoCard, a2a.CardPath, a2a.LegacyCardPath)
	}
	return fetchedCard{}, firstErr
}

func (c *Client) fetchCard(ctx context.Context, u *url.URL, last fetchedCard) (fetchedCard, error) {
	ctx, cancel := context.WithTimeout(ctx, cardTimeout)
	defer cancel()
	header := http.Header{"Accept": {"application/json"}, "User-Agent": {userAgent}}
	header.Set(a2a.VersionHeader, a2a.V1.String())
	conditional := last.etag != "" && *last.url == *u
	if conditional {
		header.Set("If-None-Match", last.etag)
	}
	resp, err := c.http.Do((&http.Request{Method: http.MethodGet, URL: u, Header: header}).WithContext(ctx))
	if err != nil {
		return last, newTransportError(httpclient.StripURL(err))
	}
	defer resp.Body.Close()
	card := fetchedCard{url: u, etag: resp.Header.Get("ETag"), maxAge: parseMaxAge(resp.Header), fromExpress: resp.Header.Get("X-Powered-By") == "Express"}
	switch status := resp.StatusCode; {
	case status == http.StatusNotModified && conditional:
		card.body, card.etag = last.body, last.etag
		return card, nil
	case isMissingRoute(status), httpclient.HasContentType(resp, sse.ContentType):
		return card, errNoCard
	case status != http.StatusOK:
		return card, c.newStatusError(resp, status, "")
	}
	card.body, err = io.ReadAll(io.LimitReader(resp.Body, maxCardSize+1))
	switch {
	case len(card.body) > maxCardSize:
		return card, fmt.Errorf("the card is larger than %d MiB", maxCardSize>>20)
	case err != nil:
		return card, newTransportError(err)
	case bytes.HasPrefix(bytes.TrimSpace(card.body), []byte("<")):
		return card, errors.New("this is an HTML page, not an agent card")
	}
	card.body = c.sanitizer.Sanitize(card.body)
	_, err = a2a.ReadCard(card.body)
	return card, err
}

// parseMaxAge returns how long Cache-Control lets a response be used, or 0.
func parseMaxAge(header http.Header) (age time.Duration) {
	for directive := range strings.SplitSeq(strings.ToLower(header.Get("Cache-Control")), ",") {
		switch name, value, _ := strings.Cut(strings.TrimSpace(directive), "="); name {
		case "no-cache", "no-store":
			return minCardAge
		case "max-age":
			if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
				age = max(time.Duration(seconds)*time.Second, minCardAge)
			}
		}
	}
	return age
}
