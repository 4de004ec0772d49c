package auth

import (
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	josejson "github.com/go-jose/go-jose/v4/json"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// algorithms leaves out "none", and the HMACs, whose key would be public here.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512,
	jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// clockSkew is how far the issuer's clock may be ahead of ours. Expiry gets no
// such grace: a client can always fetch a new token.
const clockSkew = time.Minute

// accessClaims are the claims of an access token (RFC 9068) that we check.
type accessClaims struct {
	jwt.Claims
	// Issuers differ in the name, and in whether it is a string or a list.
	Scope        jwt.Audience `json:"scope"`
	Scp          jwt.Audience `json:"scp"`
	Confirmation *struct{}    `json:"cnf"`

	AuthorizedParty string `json:"azp"`
	ClientID        string `json:"client_id"`
	TokenUse        string `json:"token_use"` // Cognito's
	Type            string `json:"typ"`       // Keycloak's
}

// verifyJWT checks all of a token but what depends on the request: its audience
// and scopes.
func (a *Authenticator) verifyJWT(token string, now time.Time) (*credential, error) {
	signed, err := jose.ParseSignedCompact(token, algorithms)
	if err != nil {
		return nil, newInvalidTokenError("the token is not a JWT signed with RSA, ECDSA or EdDSA")
	}
	// The claims come first, so that a stale or foreign token never makes us
	// fetch keys. None is trusted until the signature has been checked.
	payload, err := jsonrpc.Validate(signed.UnsafePayloadWithoutVerification())
	var claims accessClaims
	if err != nil || josejson.Unmarshal(payload, &claims) != nil {
		return nil, newInvalidTokenError("the token's claims are malformed")
	}
	if err := a.issuer.checkName(claims.Issuer); err != nil {
		return nil, newInvalidTokenError("the token %v", err)
	}
	switch {
	case claims.Expiry == nil || claims.Subject == "":
		return nil, newInvalidTokenError("the token needs the claims exp and sub")
	case !now.Before(claims.Expiry.Time()):
		return nil, newInvalidTokenError("the token has expired")
	case claims.NotBefore.Time().After(now.Add(clockSkew)):
		return nil, newInvalidTokenError("the token is not valid yet")
	case claims.Confirmation != nil:
		return nil, newInvalidTokenError("the token is bound to a key, and only bearer tokens are accepted")
	}
	if err := a.checkTokenType(signed.Signatures[0].Header, payload, &claims); err != nil {
		return nil, err
	}
	keys, err := a.issuer.verifySignature(signed, now)
	if err != nil {
		return nil, err
	}

	cred := &credential{
		keys:     keys,
		Identity: "oauth:" + claims.Subject + "@" + a.issuer.name,
		Expires:  claims.Expiry.Time(),
		Scopes:   strings.Fields(strings.Join(slices.Concat(claims.Scope, claims.Scp), " ")),
	}
	for _, name := range a.opts.ScopeClaims {
		cred.Scopes = append(cred.Scopes, parseScopeClaim(findClaim(payload, name))...)
	}
	// Cognito's access tokens have no audience unless a resource was requested.
	if len(claims.Audience) == 0 && claims.TokenUse == "access" && slices.Contains(a.opts.Audiences, claims.ClientID) {
		cred.audiences = []string{claims.ClientID}
	}
	for _, audience := range claims.Audience {
		if len(a.opts.Audiences) == 0 {
			audience = canonicalizeAudience(audience)
		}
		cred.audiences = append(cred.audiences, audience)
	}
	for _, rule := range a.userEnv {
		cred.claims = append(cred.claims, rule.extractClaim(payload))
	}
	return cred, nil
}

// findClaim returns the JSON of a claim, or nil. A name that is not a claim's own
// is a path with dots.
func findClaim(payload []byte, name string) []byte {
	if value := jsonrpc.Get(payload, name); value != nil {
		return value
	}
	return jsonrpc.Get(payload, strings.Split(name, ".")...)
}

// parseScopeClaim reads a list of strings, or one string of scopes with spaces
// between them. An element is not split: a group "former admin" is not "admin".
func parseScopeClaim(value []byte) (scopes []string) {
	if jsonrpc.IsString(value) {
		return strings.Fields(string(jsonrpc.Text(value)))
	}
	for element := range jsonrpc.Elements(value) {
		scopes = append(scopes, string(jsonrpc.Text(element)))
	}
	return scopes
}
