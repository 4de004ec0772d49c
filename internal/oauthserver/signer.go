package oauthserver

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"strings"
)

// valueKind is the prefix of a signed value, and is signed with it, so that no
// kind passes for another. Clients store these values: the prefixes are fixed.
type valueKind string

const (
	kindClientID     valueKind = "abci_"
	kindClientSecret valueKind = "abcs_"
	kindCode         valueKind = "abco_"
	kindAccessToken  valueKind = "abat_"
	kindRefreshToken valueKind = "abrt_"
	kindTokenID      valueKind = "abti_"
)

var encoding = base64.RawURLEncoding.Strict()

// signer signs the values that clients hold.
type signer struct{ key []byte }

// loadSigner reads the key for each request, so that replicas still agree on it
// after Redis has lost its data.
func (s *Server) loadSigner(ctx context.Context) (signer, error) {
	key, _, err := loadOrCreateSecret(ctx, s.opts.Records, keyRecord)
	return signer{[]byte(key)}, err
}

// computeMAC returns 128 bits of HMAC-SHA256.
func (s signer) computeMAC(kind valueKind, text string) []byte {
	mac := hmac.New(sha256.New, s.key)
	mac.Write([]byte(string(kind) + text))
	return mac.Sum(nil)[:16]
}

// signValue returns claims as text that a client can read but not change.
func signValue[T any](s signer, kind valueKind, claims T) string {
	data, _ := json.Marshal(claims) // strings and integers
	payload := encoding.EncodeToString(data)
	return string(kind) + payload + "." + encoding.EncodeToString(s.computeMAC(kind, payload))
}

// verifyValue returns the claims of a value from [signValue].
func verifyValue[T any](s signer, kind valueKind, value string) (claims T, ok bool) {
	value, hasPrefix := strings.CutPrefix(value, string(kind))
	payload, mac, _ := strings.Cut(value, ".")
	if !hasPrefix || !hmac.Equal([]byte(mac), encoding.AppendEncode(nil, s.computeMAC(kind, payload))) {
		return claims, false
	}
	data, err := encoding.DecodeString(payload)
	return claims, err == nil && json.Unmarshal(data, &claims) == nil
}

// hashText returns a digest by which to store or sign text of any length.
func hashText(text string) string {
	sum := sha256.Sum256([]byte(text))
	return encoding.EncodeToString(sum[:])
}
