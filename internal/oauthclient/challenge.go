package oauthclient

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/oauthex"
)

// challenge is a server's request for a token, or for one with more scopes.
type challenge struct {
	requestURL  *url.URL // of the rejected request
	metadataURL string
	scopes      []string
	// isOptional is set for a successful GET, whose response a token may change
	// (RFC 9110, section 11.6.1): an agent card may list tools only with one.
	isOptional bool
	isStepUp   bool
}

// parseChallenge returns nil for a response that another token would not change.
func parseChallenge(resp *http.Response, req *http.Request) *challenge {
	isOptional := req.Method == http.MethodGet && resp.StatusCode < http.StatusBadRequest && resp.Header.Get("WWW-Authenticate") != ""
	if !isOptional && resp.StatusCode != http.StatusUnauthorized && resp.StatusCode != http.StatusForbidden {
		return nil
	}
	// Without a challenge that can be read, the well-known URLs remain.
	// The parser rejects an empty value, as in realm="", which RFC 9110 allows.
	header := strings.Join(resp.Header.Values("WWW-Authenticate"), ", ")
	offered, _ := oauthex.ParseWWWAuthenticate([]string{strings.ReplaceAll(header, `=""`, `=" "`)})
	if len(offered) == 0 {
		offered = []oauthex.Challenge{{Scheme: "bearer"}}
	}
	for _, c := range offered {
		stepUp := c.Params["error"] == "insufficient_scope"
		if c.Scheme == "bearer" && (stepUp || isOptional || resp.StatusCode == http.StatusUnauthorized) {
			return &challenge{
				requestURL: req.URL, metadataURL: strings.TrimSpace(c.Params["resource_metadata"]),
				scopes: strings.Fields(c.Params["scope"]), isOptional: isOptional, isStepUp: stepUp,
			}
		}
	}
	return nil
}
