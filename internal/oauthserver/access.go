package oauthserver

import (
	"bytes"
	"context"
	"errors"
	"time"
)

// recheckInterval is how long a replica may miss another's revocation.
const recheckInterval = 5 * time.Second

// ErrInvalidToken reports an access token that is not valid, as opposed to one
// that could not be checked.
var ErrInvalidToken = errors.New("the access token is unknown, has expired or has been revoked")

// Access is what a verified access token allows.
type Access struct {
	Token *StaticToken
	// Resource is an endpoint's URL, or the issuer's for all of them.
	Resource string
	Expires  time.Time

	server          *Server
	revocationCount uint64
	recheckAt       time.Time
}

// IsCurrent reports whether the result may still be used in place of verifying
// the token again. It does not allocate.
func (a *Access) IsCurrent(now time.Time) bool {
	return now.Before(a.recheckAt) && a.revocationCount == a.server.revocationCount.Load()
}

// IsAccessToken reports whether token has the form of this server's access tokens.
func IsAccessToken(token []byte) bool { return bytes.HasPrefix(token, []byte(kindAccessToken)) }

// VerifyAccessToken checks a token against the stored grants.
func (s *Server) VerifyAccessToken(token string) (*Access, error) {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	// Both are read before the grants, so that no revocation falls between.
	now, revocationCount := time.Now(), s.revocationCount.Load()
	signer, err := s.loadSigner(ctx)
	if err != nil {
		return nil, err
	}
	claims, ok := verifyValue[grantClaims](signer, kindAccessToken, token)
	expires := time.Unix(claims.Expiry, 0)
	if !ok || !now.Before(expires) {
		return nil, ErrInvalidToken
	}
	grants, _, err := s.loadGrants(ctx, claims.TokenID)
	if err != nil {
		return nil, err
	}
	staticToken := s.findStaticToken(signer, claims.TokenID)
	if staticToken == nil || grants.indexOf(claims.GrantID) < 0 {
		return nil, ErrInvalidToken
	}
	access := &Access{Token: staticToken, Resource: claims.Audience, Expires: expires, server: s, revocationCount: revocationCount, recheckAt: expires}
	if s.opts.Records.IsShared() {
		access.recheckAt = now.Add(recheckInterval)
	}
	return access, nil
}
