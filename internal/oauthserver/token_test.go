package oauthserver

import (
	"encoding/base64"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/oauth2"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

func TestAccessTokenHasTheIdentityOfItsStaticToken(t *testing.T) {
	f := newFixture(t)
	response := f.redeemCode(f.obtainCode("s3cret-a"), nil).expect(200, `"scope":"files offline_access"`, `"token_type":"Bearer"`, "no-store")
	if access := f.expectIdentity(decodeBody[oauth2.Token](response), "ann"); access.Resource != resource {
		t.Errorf("the audience is %s", access.Resource)
	}
	f.expectIdentity(f.obtainTokens("s3cret-b"), "bob")
}

func TestGrantForTheWholeServerCanBeNarrowed(t *testing.T) {
	f := newFixture(t)
	for requested, want := range map[string]string{"": issuer, resource: resource} {
		code := f.sendRequest(f.formatAuthorization(url.Values{"resource": nil, "redirect_uri": nil}), "token=s3cret-a").parseRedirect().Get("code")
		tokens := decodeBody[oauth2.Token](f.redeemCode(code, url.Values{"resource": {requested}}).expect(200))
		if got := f.expectIdentity(tokens, "ann").Resource; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestInvalidTokenRequestLeavesTheCodeUsable(t *testing.T) {
	f := newFixture(t)
	code, other, tokens := f.obtainCode("s3cret-a"), f.registerClient(`"token_endpoint_auth_method":"none"`), f.obtainTokens("s3cret-a")
	for _, tc := range []struct {
		overrides url.Values
		want      string
	}{
		{url.Values{"grant_type": nil}, "invalid_request"},
		{url.Values{"grant_type": {"client_credentials"}}, "unsupported_grant_type"},
		{url.Values{"code": nil}, "invalid_request"},
		{url.Values{"code": {code, code}}, "invalid_request"},
		{url.Values{"code": {code + "A"}}, "invalid_grant"},
		{url.Values{"code": {strings.Replace(tokens.RefreshToken, string(kindRefreshToken), string(kindCode), 1)}}, "invalid_grant"},
		{url.Values{"grant_type": {"refresh_token"}, "refresh_token": {tokens.AccessToken}}, "invalid_grant"},
		{url.Values{"code_verifier": nil}, "invalid_request"},
		{url.Values{"code_verifier": {verifier + "x"}}, "invalid_grant"},
		{url.Values{"redirect_uri": {"https://host.example.com/"}}, "invalid_grant"},
		{url.Values{"client_id": {other.ID}}, "invalid_grant"},
		{url.Values{"resource": {issuer}}, "invalid_target"},
	} {
		f.redeemCode(code, tc.overrides).expect(400, `"error":"`+tc.want+`"`)
	}
	f.redeemCode(code, url.Values{"client_id": {"unknown"}}).expect(401, "invalid_client")
	f.redeemCode(code, nil).expect(200)
	f.expectIdentity(oauth2.Token{AccessToken: tokens.RefreshToken}, "")
}

func TestConfidentialClientNeedsItsSecret(t *testing.T) {
	f := newFixture(t)
	c, other := f.registerClient(`"scope":""`), f.registerClient(`"scope":""`)
	f.clientID = c.ID
	f.redeemCode(f.obtainCode("s3cret-a"), nil).expect(401, "invalid_client", "Www-Authenticate: Basic")
	f.redeemCode(f.obtainCode("s3cret-a"), url.Values{"client_secret": {other.Secret}}).expect(401)
	f.redeemCode(f.obtainCode("s3cret-a"), url.Values{"client_secret": {c.Secret}}).expect(200)
	basic := "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(c.ID+":"+c.Secret))
	f.redeemCode(f.obtainCode("s3cret-a"), url.Values{"client_id": nil}, basic).expect(200)
}

func TestReusedCodeEndsItsGrant(t *testing.T) {
	f := newFixture(t)
	code := f.obtainCode("s3cret-a")
	tokens := decodeBody[oauth2.Token](f.redeemCode(code, nil).expect(200))
	f.redeemCode(code, nil).expect(400, "invalid_grant")
	f.expectIdentity(tokens, "")
}

func TestRefreshTokensRotate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		first := f.obtainTokens("s3cret-a")
		second := decodeBody[oauth2.Token](f.refreshTokens(first).expect(200))
		f.refreshTokens(first).expect(400, "invalid_grant")
		f.expectIdentity(second, "ann")

		time.Sleep(reuseGracePeriod)
		f.refreshTokens(first).expect(400, "invalid_grant")
		f.expectIdentity(second, "")
		f.refreshTokens(second).expect(400, "invalid_grant")
	})
}

func TestConcurrentRefreshesHaveOneWinner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		tokens := f.obtainTokens("s3cret-a")
		var successCount atomic.Int32
		var clients sync.WaitGroup
		for range 16 {
			clients.Go(func() {
				if f.refreshTokens(tokens).StatusCode() == 200 {
					successCount.Add(1)
				}
			})
		}
		clients.Wait()
		if n := successCount.Load(); n != 1 {
			t.Errorf("%d refreshes succeeded", n)
		}
		f.expectIdentity(tokens, "ann")
	})
}

func TestLifetimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		code, tokens := f.obtainCode("s3cret-a"), f.obtainTokens("s3cret-a")
		time.Sleep(codeLifetime)
		f.redeemCode(code, nil).expect(400, "invalid_grant")
		f.expectIdentity(tokens, "ann")
		for range 2 {
			time.Sleep(grantIdleLifetime - time.Hour)
			f.expectIdentity(tokens, "")
			tokens = decodeBody[oauth2.Token](f.refreshTokens(tokens).expect(200))
		}
		time.Sleep(grantIdleLifetime)
		f.refreshTokens(tokens).expect(400, "invalid_grant")
	})
}

func TestRevocationEndsOneGrant(t *testing.T) {
	f := newFixture(t)
	kept, other := f.obtainTokens("s3cret-a"), f.registerClient(`"token_endpoint_auth_method":"none"`)
	revoke := func(clientID, token string) response {
		return f.sendRequest(revokePath, url.Values{"client_id": {clientID}, "token": {token}}.Encode())
	}
	for i := range 2 {
		tokens := f.obtainTokens("s3cret-a")
		token := []string{tokens.AccessToken, tokens.RefreshToken}[i]
		revoke(other.ID, token).expect(400)
		access := f.expectIdentity(tokens, "ann")
		revoke(f.clientID, token).expect(200)
		revoke(f.clientID, token).expect(200)
		if access.IsCurrent(time.Now()) {
			t.Error("a cached result outlives the revocation")
		}
		f.expectIdentity(tokens, "")
		f.refreshTokens(tokens).expect(400, "invalid_grant")
	}
	revoke(f.clientID, "unknown").expect(200)
	f.expectIdentity(kept, "ann")
}

func TestGrantsSurviveARestartUnlessTheirTokenIsRemoved(t *testing.T) {
	f := newFixture(t)
	ann, bob := f.obtainTokens("s3cret-a"), f.obtainTokens("s3cret-b")
	f.restart(Options{Tokens: []StaticToken{{Name: "ann", Secret: "replaced"}, annAndBob[1]}})
	f.expectIdentity(ann, "")
	f.refreshTokens(ann).expect(400, "invalid_grant")
	f.expectIdentity(bob, "bob")
	f.refreshTokens(bob).expect(200)
}

func TestGrantsOfOneTokenAreBounded(t *testing.T) {
	f := newFixture(t)
	bob, idle, active := f.obtainTokens("s3cret-b"), f.obtainTokens("s3cret-a"), f.obtainTokens("s3cret-a")
	signer, err := f.loadSigner(t.Context())
	bridgetest.Must(t, err)
	bridgetest.Must(t, f.updateGrants(t.Context(), signer.identifyToken(&annAndBob[0]), func(grants grantList) (grantList, error) {
		for len(grants) < maxGrants {
			grants = append(grants, grant{UpdatedAt: time.Now()})
		}
		return grants, nil
	}))
	f.refreshTokens(active).expect(200)
	f.obtainTokens("s3cret-a")
	f.obtainTokens("s3cret-a")
	f.expectIdentity(idle, "")
	f.expectIdentity(active, "ann")
	f.expectIdentity(bob, "bob")
}

func TestStoreFailureIsNotAnInvalidGrant(t *testing.T) {
	f := newFixture(t)
	tokens, key := f.obtainTokens("s3cret-a"), f.opts.Records.Locate(keyRecord)
	bridgetest.Must(t, os.Remove(key))
	bridgetest.Must(t, os.Mkdir(key, 0o700))
	if body := string(f.refreshTokens(tokens).expect(503, "temporarily_unavailable").Body()); strings.Contains(body, key) {
		t.Errorf("the response has a path: %s", body)
	}
}
