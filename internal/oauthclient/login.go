package oauthclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/agentbridge/agentbridge/internal/authserver"
	"github.com/agentbridge/agentbridge/internal/httpclient"
	"github.com/agentbridge/agentbridge/internal/netguard"
)

// Login signs the user in, whatever is stored, and marks the tokens for processes
// with [Options.LoginDir]. It sends probe, a request with no effect, without a
// token, to get the server's challenge. It needs [Options.SignIn].
func (t *Transport) Login(probe *http.Request) error {
	if !netguard.IsSecure(t.resource) {
		return errUnencrypted
	}
	ctx, cancel := withRenewalTimeout(probe.Context())
	defer cancel()
	resp, err := httpclient.DoWithIdleTimeout(httpclient.New(t.next, httpclient.Options{}), probe, requestTimeout)
	if err != nil {
		return err
	}
	_ = resp.Body.Close()
	// A server may challenge only some requests, and still publish its metadata.
	offered := parseChallenge(resp, probe)
	c := cmp.Or(offered, &challenge{requestURL: probe.URL})
	a, err := t.discoverAuthServer(ctx, c)
	switch {
	case err != nil:
		return err
	case offered == nil && a.isAssumed:
		return fmt.Errorf("the server does not ask for a sign-in: it responded with HTTP %d, and publishes no OAuth metadata", resp.StatusCode)
	}
	file, err := lockTokenFile(ctx, formatTokenPath(t.options.tokenDir(), a.resource, t.options.ClientID))
	if err != nil {
		return err
	}
	defer file.unlock()
	if err := t.checkIssuerBinding(file, a); err != nil {
		return err
	}
	g, err := t.signIn(ctx, a, t.selectScopes(a, nil, c))
	if err != nil {
		return err
	}
	if g.RefreshToken == "" && !g.RenewAt.IsZero() {
		t.log.Warn("the authorization server issued no refresh token, so the sign-in ends with the access token; see --client-scope and --client-param")
	}
	file.IsLogin = true
	if err := file.saveGrant(a, g); err != nil {
		return fmt.Errorf("store the tokens (--token-dir): %w", err)
	}
	return nil
}

func (t *Transport) hasLogin(a *authServer) bool {
	file, err := readTokenFile(formatTokenPath(t.options.tokenDir(), a.resource, t.options.ClientID))
	return err == nil && file.IsLogin
}

// findTokenFiles returns the readable files, of any client, whose resource
// contains the URL that the user named or lies under it.
func (t *Transport) findTokenFiles() (files []*tokenFile) {
	dir := t.options.tokenDir()
	entries, _ := os.ReadDir(dir) // it exists only after a sign-in
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".json" {
			continue
		}
		file, err := readTokenFile(filepath.Join(dir, entry.Name()))
		if err != nil {
			continue
		}
		if resource, err := url.Parse(file.Resource); err == nil && t.isAllowedResource(file.Resource, resource) {
			files = append(files, file)
		}
	}
	return files
}

// Logout deletes the stored tokens for the resource, after revoking them where
// the issuer supports that, and returns how many grants there were. A failed
// revocation is logged.
func (t *Transport) Logout(ctx context.Context) (grantCount int, err error) {
	for _, found := range t.findTokenFiles() {
		file, err := lockTokenFile(ctx, found.path)
		if err != nil {
			return grantCount, err
		}
		for issuer, g := range file.Grants {
			if err := t.revokeGrant(ctx, issuer, g); err != nil {
				t.log.Warn("the tokens are deleted, but could not be revoked, and stay valid until they expire", "issuer", issuer, "error", err)
			}
			grantCount++
		}
		err = os.Remove(file.path)
		file.unlock()
		if err != nil {
			return grantCount, fmt.Errorf("--token-dir: %w", err)
		}
	}
	return grantCount, nil
}

// revokeGrant follows RFC 7009. Revoking a refresh token ends its access tokens too.
func (t *Transport) revokeGrant(ctx context.Context, issuer string, g *grant) error {
	a, err := t.loadAuthServer(ctx, authServer{}, issuer)
	if err != nil {
		return err
	}
	if _, err := parseSecureURL(a.RevocationEndpoint); err != nil {
		return errors.New("its metadata has no usable revocation_endpoint")
	}
	c := g.Client
	// --client-secret goes only to the issuer that it belongs to.
	secret := c.Secret
	if c.ID == t.options.ClientID && authserver.IsSameIssuer(issuer, t.options.Issuer) {
		secret = t.selectSecret(c)
	}
	form, header := url.Values{"token": {cmp.Or(g.RefreshToken, g.AccessToken)}}, http.Header{}
	switch {
	case secret == "":
		form.Set("client_id", c.ID)
	case c.AuthMethod == authPost:
		form.Set("client_id", c.ID)
		form.Set("client_secret", secret)
	default:
		header.Set("Authorization", "Basic "+encodeBasicCredentials(c.ID, secret))
	}
	header.Set("Content-Type", "application/x-www-form-urlencoded")
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, a.RevocationEndpoint, strings.NewReader(form.Encode()))
	if err != nil {
		return err
	}
	req.Header = header
	resp, err := t.client.Do(req)
	if err != nil {
		return httpclient.StripURL(err)
	}
	_ = resp.Body.Close()
	if !httpclient.IsSuccess(resp) {
		return statusError(resp.StatusCode)
	}
	return nil
}
