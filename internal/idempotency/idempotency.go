// Package idempotency implements the Idempotency-Key request header
// (draft-ietf-httpapi-idempotency-key-header): its wire format, and the durable
// table with which a frontend runs each request once.
package idempotency

import (
	"fmt"
	"slices"
	"uuid"
)

const (
	// Header carries the key of a POST.
	Header = "Idempotency-Key"
	// SupportHeader announces, with [SupportValue] on the response to initialize,
	// that the session honours [Header]. It is an HTTP header because a
	// gateway that relays a capability would not honour the key.
	SupportHeader = "Bridge-Idempotency"
	// SupportValue is the value of [SupportHeader].
	SupportValue = "1"
	// KeepAliveHeader has, on the same response, the longest time in milliseconds
	// for which a stream of the session is silent.
	KeepAliveHeader = "Bridge-Keep-Alive"
	// MaxKeyLength is the longest key, in bytes, without its quotes.
	MaxKeyLength = 255
)

// ErrInvalidKey is the error of [ParseKey].
var ErrInvalidKey = fmt.Errorf("the %s header must be 1 to %d printable ASCII characters", Header, MaxKeyLength)

// AppendNewKey appends a value for [Header]. It is a version 7 UUID, which a [Table]
// can recognize as expired without storing it.
func AppendNewKey(dst []byte) []byte {
	dst, _ = uuid.NewV7().AppendText(append(dst, '"')) // it cannot fail
	return append(dst, '"')
}

// NewKey returns what [AppendNewKey] appends.
func NewKey() string { return string(AppendNewKey(nil)) }

// ParseKey returns the key in a value of [Header], as a subslice. The draft
// requires quotes; many clients leave them out, and that is the same key.
func ParseKey(value []byte) ([]byte, error) {
	if len(value) >= 2 && value[0] == '"' && value[len(value)-1] == '"' {
		value = value[1 : len(value)-1]
	}
	if len(value) == 0 || len(value) > MaxKeyLength || slices.ContainsFunc(value, func(c byte) bool { return c < ' ' || c > '~' }) {
		return nil, ErrInvalidKey
	}
	return value, nil
}
