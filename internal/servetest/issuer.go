package servetest

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/zitadel/oidc/v3/example/server/exampleop"
	"github.com/zitadel/oidc/v3/example/server/storage"
	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

// The clients that an [Issuer] knows. Nothing listens at RedirectURL:
// [Issuer.SignIn] stops there.
const (
	ClientID       = "host"
	ClientSecret   = "host-secret"
	NativeClientID = "native" // public, and may redirect to any loopback port
	ServiceID      = "sid1"   // has client credentials
	ServiceSecret  = "verysecret"
	RedirectURL    = "http://127.0.0.1/callback"
)

// Issuer is the OpenID provider of github.com/zitadel/oidc, set up to issue JWT
// access tokens with any scope.
type Issuer struct {
	URL string
	// Down makes every request fail.
	Down atomic.Bool
	// Requests counts the requests so far.
	Requests atomic.Int64

	t   testing.TB
	key atomic.Pointer[signingKey]
}

// NewIssuer starts a provider, which stops when the test ends.
func NewIssuer(t testing.TB) *Issuer {
	server := httptest.NewUnstartedServer(nil)
	i := &Issuer{URL: "http://" + server.Listener.Addr().String(), t: t}
	i.RotateKey()
	clients := map[string]*storage.Client{
		ClientID:       storage.WebClient(ClientID, ClientSecret, RedirectURL),
		NativeClientID: storage.NativeClient(NativeClientID, RedirectURL),
	}
	provider := exampleop.SetupServer(i.URL, jwtStorage{storage.NewStorageWithClients(storage.NewUserStore(i.URL), clients), i}, nil, false)
	server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		i.Requests.Add(1)
		if i.Down.Load() {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		provider.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), resourceKey{}, r.FormValue("resource"))))
	})
	server.Start()
	t.Cleanup(server.Close)
	return i
}

// RotateKey replaces the signing key, and withdraws the old one.
func (i *Issuer) RotateKey() {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	bridgetest.Must(i.t, err)
	i.key.Store(&signingKey{rand.Text(), key})
}

// Claims are those of a token. A nil value removes a claim.
type Claims map[string]any

// SignToken signs an access token with no sign-in. It lasts an hour unless the
// given claims say otherwise.
func (i *Issuer) SignToken(subject, audience string, more Claims) string {
	return i.SignTypedToken("JWT", subject, audience, more)
}

// SignTypedToken is [Issuer.SignToken] with the given typ in the header.
func (i *Issuer) SignTypedToken(mediaType, subject, audience string, more Claims) string {
	claims := map[string]any{"iss": i.URL, "sub": subject, "aud": audience, "exp": time.Now().Add(time.Hour).Unix(), "jti": rand.Text()}
	maps.Copy(claims, more)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	key := i.key.Load()
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: jose.JSONWebKey{Key: key.key, KeyID: key.id}},
		new(jose.SignerOptions).WithType(jose.ContentType(mediaType)))
	bridgetest.Must(i.t, err)
	token, err := jwt.Signed(signer).Claims(claims).Serialize()
	bridgetest.Must(i.t, err)
	return token
}

// SignIn does what the user with the subject "id2" does in a browser, and
// returns the query with which the provider sends them back.
func (i *Issuer) SignIn(authorizationURL string) (url.Values, error) {
	browser := &http.Client{CheckRedirect: func(next *http.Request, _ []*http.Request) error {
		if strings.HasPrefix(next.URL.String(), RedirectURL) {
			return http.ErrUseLastResponse
		}
		return nil
	}}
	page, err := browser.Get(authorizationURL)
	if err != nil {
		return nil, err
	}
	page.Body.Close()
	form := url.Values{"id": page.Request.URL.Query()["authRequestID"], "username": {"test-user2"}, "password": {"verysecure"}}
	page, err = browser.PostForm(i.URL+"/login/username", form)
	if err != nil {
		return nil, err
	}
	page.Body.Close()
	back, err := page.Location()
	if err != nil {
		return nil, err
	}
	return back.Query(), nil
}

type jwtStorage struct {
	*storage.Storage
	issuer *Issuer
}

func (s jwtStorage) SigningKey(context.Context) (op.SigningKey, error) {
	return s.issuer.key.Load(), nil
}

func (s jwtStorage) KeySet(context.Context) ([]op.Key, error) {
	return []op.Key{publicKey{s.issuer.key.Load()}}, nil
}

func (s jwtStorage) GetClientByClientID(ctx context.Context, id string) (op.Client, error) {
	client, err := s.Storage.GetClientByClientID(ctx, id)
	return jwtClient{client}, err
}

func (s jwtStorage) ClientCredentials(ctx context.Context, id, secret string) (op.Client, error) {
	client, err := s.Storage.ClientCredentials(ctx, id, secret)
	return jwtClient{client}, err
}

// resourceKey holds a request's resource parameter (RFC 8707), which the library ignores.
type resourceKey struct{}

func (jwtStorage) ClientCredentialsTokenRequest(ctx context.Context, id string, scopes []string) (op.TokenRequest, error) {
	return &oidc.JWTTokenRequest{Subject: id, Audience: []string{ctx.Value(resourceKey{}).(string)}, Scopes: scopes}, nil
}

func (jwtStorage) GetPrivateClaimsFromScopes(_ context.Context, _, _ string, scopes []string) (map[string]any, error) {
	return map[string]any{"scope": strings.Join(scopes, " ")}, nil
}

type jwtClient struct{ op.Client }

func (jwtClient) AccessTokenType() op.AccessTokenType { return op.AccessTokenTypeJWT }
func (jwtClient) IsScopeAllowed(string) bool          { return true }

type signingKey struct {
	id  string
	key *rsa.PrivateKey
}

func (k *signingKey) ID() string                                { return k.id }
func (k *signingKey) Key() any                                  { return k.key }
func (*signingKey) SignatureAlgorithm() jose.SignatureAlgorithm { return jose.RS256 }

type publicKey struct{ *signingKey }

func (k publicKey) Key() any                         { return k.key.Public() }
func (publicKey) Algorithm() jose.SignatureAlgorithm { return jose.RS256 }
func (publicKey) Use() string                        { return "sig" }
