package redact

import (
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// The match functions return the length of the match at the start of text, or
// one of these.
const (
	mismatch   = 0
	incomplete = -1 // text ends before the match is decided
)

func matchSecret(text []byte, secret string, atEOF bool) int {
	encoded, literal := matchEncoded(text, secret, false), matchLiteral(text, secret)
	if !atEOF && (encoded == incomplete || literal == incomplete) {
		return incomplete
	}
	return max(encoded, literal, mismatch)
}

func matchLiteral(text []byte, literal string) int {
	n := min(len(text), len(literal))
	switch {
	case string(text[:n]) != literal[:n]:
		return mismatch
	case n < len(literal):
		return incomplete
	}
	return n
}

// matchEncoded matches each character of secret as itself or as an escape
// sequence. In a JSON string, a quote or a backslash never stands for itself.
func matchEncoded(text []byte, secret string, inString bool) int {
	offset := 0
	for secret != "" {
		char, size := utf8.DecodeRuneInString(secret)
		length := matchEscape(text[offset:], char, secret[:size])
		if length == mismatch && (!inString || char != '"' && char != '\\') {
			length = matchLiteral(text[offset:], secret[:size])
		}
		if length <= 0 {
			return length
		}
		offset, secret = offset+length, secret[size:]
	}
	return offset
}

// matchEscape matches a JSON escape or the percent-encoding of one character.
func matchEscape(text []byte, char rune, utf8Bytes string) int {
	const escapable, shortEscapes = "\"\\/\b\f\n\r\t", `"\/bfnrt`
	var scratch [2 * len(`\u0000`)]byte
	sequence := scratch[:0]
	switch {
	case len(text) == 0:
		return incomplete
	case text[0] == '%':
		for i := range len(utf8Bytes) {
			sequence = appendHex(append(sequence, '%'), rune(utf8Bytes[i]), 2)
		}
		return matchFoldingHex(text, sequence)
	case text[0] != '\\':
		return mismatch
	}
	if i := strings.IndexRune(escapable, char); i >= 0 && len(text) > 1 && text[1] == shortEscapes[i] {
		return 2
	}
	if high, low := utf16.EncodeRune(char); high != utf8.RuneError {
		sequence, char = appendHex(append(sequence, `\u`...), high, 4), low
	}
	return matchFoldingHex(text, appendHex(append(sequence, `\u`...), char, 4))
}

func appendHex(dst []byte, value rune, digitCount int) []byte {
	for shift := 4 * (digitCount - 1); shift >= 0; shift -= 4 {
		dst = append(dst, "0123456789abcdef"[value>>shift&0xf])
	}
	return dst
}

// matchFoldingHex matches sequence, whose hexadecimal digits are lower case, in either case.
func matchFoldingHex(text, sequence []byte) int {
	for i, want := range sequence {
		if i == len(text) {
			return incomplete
		}
		got := text[i]
		if 'A' <= got && got <= 'F' {
			got += 'a' - 'A'
		}
		if got != want {
			return mismatch
		}
	}
	return len(sequence)
}
