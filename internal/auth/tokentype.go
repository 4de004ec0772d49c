package auth

import (
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

var (
	// nonAccessClaims occur in ID tokens (OpenID Connect Core, section 2), logout
	// tokens and security events.
	nonAccessClaims = []string{"nonce", "at_hash", "c_hash", "s_hash", "events"}
	// accessOnlyClaims name the scopes or the client of an access token: RFC
	// 9068's, and those of Okta, Entra ID and Auth0.
	accessOnlyClaims = []string{"scope", "scp", "client_id", "cid", "appid", "azpacr", "gty"}
)

// checkTokenType rejects the other JWTs that an issuer signs with the same keys.
// An ID token has the client's id as its audience, and so passes every other
// check where --oauth-audience is that id.
func (a *Authenticator) checkTokenType(header jose.Header, payload []byte, claims *accessClaims) error {
	mediaType, _ := header.ExtraHeaders[jose.HeaderType].(string)
	mediaType = strings.TrimPrefix(strings.ToLower(mediaType), "application/")
	switch {
	case mediaType == "at+jwt" || strings.HasSuffix(mediaType, "-at+jwt"): // RFC 9068, and Okta's variant
		return nil
	case strings.HasSuffix(mediaType, "+jwt"):
		return newInvalidTokenError("the token is not an access token: its typ is %.40q", mediaType)
	case claims.TokenUse == "access" || strings.EqualFold(claims.Type, "Bearer"):
		return nil
	case claims.TokenUse != "":
		return newInvalidTokenError("the token is not an access token: its token_use is %.40q", claims.TokenUse)
	case slices.Contains([]string{"ID", "Logout", "Refresh", "Offline"}, claims.Type):
		return newInvalidTokenError("the token is not an access token: its claim typ is %q", claims.Type)
	}
	hasClaim := func(name string) bool { return jsonrpc.Get(payload, name) != nil }
	if i := slices.IndexFunc(nonAccessClaims, hasClaim); i >= 0 {
		return newInvalidTokenError("the token is not an access token: it has the claim %s", nonAccessClaims[i])
	}
	// An ID token needs none of those claims. It always has iat, its audience is
	// a client id and so not a URI, and its azp, if any, is that client.
	isClientID := func(audience string) bool {
		return slices.Contains(a.opts.Audiences, audience) && !strings.Contains(audience, ":") &&
			(claims.AuthorizedParty == "" || claims.AuthorizedParty == audience)
	}
	if claims.IssuedAt != nil && slices.ContainsFunc(claims.Audience, isClientID) && !slices.ContainsFunc(accessOnlyClaims, hasClaim) {
		return newInvalidTokenError("the token may be an ID token: it has neither typ at+jwt nor a scope or client_id claim; " +
			"have the issuer add one, or make --oauth-audience a URI")
	}
	return nil
}
