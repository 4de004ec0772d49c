package oauthserver

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

// maxGrants bounds the grants of one static token. Beyond it, the one that has
// gone longest with no refresh ends.
const maxGrants = 256

// grant is one consent. It is stored as JSON.
type grant struct {
	ID         string `json:"id"`
	ClientHash string `json:"client_hash"` // of the client id
	ClientName string `json:"client_name"`
	Resource   string `json:"resource"`
	// Generation is that of the one value that can be redeemed: 0 is the code,
	// and each later one a refresh token.
	Generation uint64    `json:"generation"`
	UpdatedAt  time.Time `json:"updated_at"`
}

func (g *grant) isExpired(now time.Time) bool {
	if g.Generation == 0 {
		return now.Sub(g.UpdatedAt) >= codeLifetime
	}
	return now.Sub(g.UpdatedAt) >= grantIdleLifetime
}

// grantClaims are the content of a code, an access token or a refresh token.
type grantClaims struct {
	TokenID    string `json:"t"` // see [signer.identifyToken]
	GrantID    string `json:"g"`
	Generation uint64 `json:"n,omitempty"`
	// Expiry, in Unix seconds, and Audience are those of an access token.
	Expiry   int64  `json:"e,omitempty"`
	Audience string `json:"a,omitempty"`
	// Challenge and RedirectHash bind a code to its authorization request.
	Challenge    string `json:"c,omitempty"`
	RedirectHash string `json:"r,omitempty"`
}

// identifyToken names a static token by its secret, so that replacing the secret
// ends its grants. The name is keyed: a client cannot test guesses against it.
func (s signer) identifyToken(token *StaticToken) string {
	return hex.EncodeToString(s.computeMAC(kindTokenID, token.Secret))
}

// findStaticToken returns the token with the given id, or nil if it has been removed.
func (s *Server) findStaticToken(signer signer, id string) *StaticToken {
	for i := range s.opts.Tokens {
		if token := &s.opts.Tokens[i]; signer.identifyToken(token) == id {
			return token
		}
	}
	return nil
}

// grantList is the record of one static token, least recently updated first.
type grantList []grant

func (l grantList) indexOf(id string) int {
	return slices.IndexFunc(l, func(g grant) bool { return g.ID == id })
}

func formatRecordName(tokenID string) string { return "grants-" + tokenID }

// loadGrants returns the grants that have not expired, and the stored record.
func (s *Server) loadGrants(ctx context.Context, tokenID string) (grants grantList, stored []byte, err error) {
	stored, err = s.opts.Records.Load(ctx, formatRecordName(tokenID))
	if err != nil || len(stored) == 0 {
		return nil, nil, err
	}
	if err := json.Unmarshal(stored, &grants); err != nil {
		return nil, nil, fmt.Errorf("%s is damaged; delete it, and connect its clients again: %w", s.opts.Records.Locate(formatRecordName(tokenID)), err)
	}
	now := time.Now()
	return slices.DeleteFunc(grants, func(g grant) bool { return g.isExpired(now) }), stored, nil
}

// updateGrants stores what update returns, unless that is an error. If another
// request writes the record first, update runs again.
func (s *Server) updateGrants(ctx context.Context, tokenID string, update func(grantList) (grantList, error)) error {
	for ctx.Err() == nil {
		before, stored, err := s.loadGrants(ctx, tokenID)
		if err != nil {
			return err
		}
		after, err := update(slices.Clone(before))
		if err != nil {
			return err
		}
		after = after[max(0, len(after)-maxGrants):]
		record, err := json.Marshal(after)
		if err != nil {
			return err
		}
		swapped, err := s.opts.Records.CompareAndSwap(ctx, formatRecordName(tokenID), stored, record)
		if slices.ContainsFunc(before, func(g grant) bool { return after.indexOf(g.ID) < 0 }) {
			s.revocationCount.Add(1)
		}
		if swapped || err != nil {
			return err
		}
	}
	return ctx.Err()
}
