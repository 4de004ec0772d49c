// Package redact removes secrets from text that goes to a log or to a client.
//
// A secret is found as it is, and with any of its characters JSON-escaped or
// percent-encoded, because a server that quotes one usually encodes it.
package redact

import (
	"cmp"
	"slices"
)

// DefaultPlaceholder replaces a [Secret] that has no placeholder of its own.
const DefaultPlaceholder = "[redacted]"

// Secret is a value to remove.
type Secret struct {
	Value string
	// Placeholder must need no escaping in a JSON string. The default is
	// [DefaultPlaceholder].
	Placeholder string
}

// Redactor replaces secrets. It is immutable, and a nil Redactor replaces nothing.
type Redactor struct {
	secrets []Secret // longest first, because one may contain another
	// canStart marks the bytes with which some encoding of some secret begins.
	canStart [256]bool
}

// New returns a redactor of the secrets that are not empty, or nil if there are none.
func New(secrets ...Secret) *Redactor {
	r := new(Redactor)
	for _, secret := range secrets {
		if secret.Value != "" {
			r.secrets = append(r.secrets, Secret{secret.Value, cmp.Or(secret.Placeholder, DefaultPlaceholder)})
			r.canStart[secret.Value[0]] = true
		}
	}
	if len(r.secrets) == 0 {
		return nil
	}
	r.canStart['\\'], r.canStart['%'] = true, true
	slices.SortStableFunc(r.secrets, func(a, b Secret) int { return len(b.Value) - len(a.Value) })
	return r
}

// Bytes returns text without the secrets. It never modifies text, and returns
// text itself, with no allocation, if that contains none.
func (r *Redactor) Bytes(text []byte) []byte {
	redacted, _ := r.replace(text, true)
	return redacted
}

// String is [Redactor.Bytes] for a string.
func (r *Redactor) String(text string) string {
	if r == nil {
		return text
	}
	return string(r.Bytes([]byte(text)))
}

// JSON is [Redactor.Bytes] for a valid JSON document, which stays valid: only
// strings change, and no escape sequence is split.
func (r *Redactor) JSON(document []byte) []byte {
	if r == nil {
		return document
	}
	out, inString := splicer{text: document}, false
	for i := 0; i < len(document); {
		c := document[i]
		if inString && r.canStart[c] {
			if placeholder, length := r.matchInString(document[i:]); length > 0 {
				out.replace(i, length, placeholder)
				i += length
				continue
			}
		}
		switch {
		case c == '"':
			inString = !inString
		case c == '\\' && i+1 < len(document) && document[i+1] == 'u':
			i += len(`u0000`)
		case c == '\\':
			i++
		}
		i++
	}
	return out.finish(len(document))
}

// Error returns an error that wraps err, and whose message has no secrets.
func (r *Redactor) Error(err error) error {
	if r == nil || err == nil {
		return err
	}
	message := r.String(err.Error())
	if message == err.Error() {
		return err
	}
	return &redactedError{message, err}
}

type redactedError struct {
	message string
	cause   error
}

func (e *redactedError) Error() string { return e.message }
func (e *redactedError) Unwrap() error { return e.cause }

// replace returns the redacted form of text[:consumed]. Unless atEOF, it stops
// before a suffix that more input could complete to a secret.
func (r *Redactor) replace(text []byte, atEOF bool) (redacted []byte, consumed int) {
	if r == nil {
		return text, len(text)
	}
	out := splicer{text: text}
	for i := 0; i < len(text); i++ {
		if !r.canStart[text[i]] {
			continue
		}
		for _, secret := range r.secrets {
			length := matchSecret(text[i:], secret.Value, atEOF)
			if length == incomplete {
				return out.finish(i), i
			}
			if length > 0 {
				out.replace(i, length, secret.Placeholder)
				i += length - 1
				break
			}
		}
	}
	return out.finish(len(text)), len(text)
}

// matchInString returns the placeholder and the length of the secret that text
// starts with. Text is the rest of a document, from inside a string.
func (r *Redactor) matchInString(text []byte) (placeholder string, length int) {
	for _, secret := range r.secrets {
		if length := matchEncoded(text, secret.Value, true); length > 0 {
			return secret.Placeholder, length
		}
	}
	return "", 0
}

// splicer copies text only once something in it is replaced.
type splicer struct {
	text, out []byte
	copied    int // text[:copied] is in out
}

func (s *splicer) replace(offset, length int, placeholder string) {
	s.out = append(append(s.out, s.text[s.copied:offset]...), placeholder...)
	s.copied = offset + length
}

func (s *splicer) finish(end int) []byte {
	if s.out == nil {
		return s.text[:end]
	}
	return append(s.out, s.text[s.copied:end]...)
}
