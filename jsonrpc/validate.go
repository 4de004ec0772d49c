package jsonrpc

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"math/bits"
)

// maxDepth is the deepest nesting that input may have, as in encoding/json.
const maxDepth = 10_000

// trim returns data without a byte-order mark or surrounding space.
func trim(data []byte) []byte {
	data = bytes.TrimPrefix(data, []byte("\xef\xbb\xbf"))
	if len(data) > 0 && data[0] > ' ' && data[len(data)-1] > ' ' {
		return data
	}
	return bytes.Trim(data, " \t\r\n")
}

// IsBatch reports whether input, which need not be valid, starts like an array.
func IsBatch(input []byte) bool { return IsArray(trim(input)) }

// Validate checks that data is one JSON value nested at most 10,000 deep, and
// returns it without a byte-order mark or surrounding space. It overwrites line breaks
// between tokens with spaces, since they would break the framing of stdio and SSE.
// The error is an [*Error].
func Validate(data []byte) ([]byte, error) {
	data = trim(data)
	if v := (validator{maxDepth: maxDepth}); !v.isValid(data, new(picker)) {
		return nil, newSyntaxError(data)
	}
	return data, nil
}

func newSyntaxError(data []byte) error {
	return Errorf(CodeParse, "invalid JSON: %v", json.Unmarshal(data, new(json.RawMessage)))
}

// validator checks JSON against RFC 8259, but for the encoding of strings. A library
// could do that, but would not say where values lie, and to find them again
// takes as long as the check.
type validator struct {
	maxDepth int
	long     longValues

	openMembers [payloadDepth]memberPosition // by depth
}

type memberPosition struct{ keyStart, keyEnd, valueStart int }

// invalidIndex reports a syntax error. Each check function takes the index at which its
// token should start, and returns the index after the token, or this.
const invalidIndex = -1

// peek returns the byte at an index, or 0, which is valid nowhere.
func peek(data []byte, at int) byte {
	if uint(at) < uint(len(data)) {
		return data[at]
	}
	return 0
}

// checkSpace passes over any white space, and overwrites its line breaks.
func checkSpace(data []byte, at int) int {
	for uint(at) < uint(len(data)) && data[at] <= ' ' {
		switch data[at] {
		case '\n', '\r':
			data[at] = ' '
		case ' ', '\t':
		default:
			return invalidIndex
		}
		at++
	}
	return at
}

// isValid reports whether data is one value, and gives envelope its members. It keeps its
// own stack, since recursion would let a message of 10 KB grow a goroutine's stack to megabytes.
func (v *validator) isValid(data []byte, envelope *picker) bool {
	closers := make([]byte, 0, 128) // of the open objects and arrays
	for at := 0; at != invalidIndex; {
		// A value starts here.
		switch opener := peek(data, at); opener {
		case '{', '[':
			if len(closers) == v.maxDepth {
				return false
			}
			closer := opener + '}' - '{'
			at = checkSpace(data, at+1)
			if peek(data, at) != closer {
				closers = append(closers, closer)
				if opener == '{' {
					at = v.checkKey(data, at, len(closers))
				}
				continue
			}
			at++
		case '"':
			at = checkString(data, at)
		case 't':
			at = checkLiteral(data, at, "true")
		case 'f':
			at = checkLiteral(data, at, "false")
		case 'n':
			at = checkLiteral(data, at, "null")
		default:
			at = checkNumber(data, at)
		}

		// A value has ended here, and so may those around it.
		for ; ; at, closers = at+1, closers[:len(closers)-1] {
			depth := len(closers)
			if depth == 0 || at == invalidIndex {
				return at == len(data)
			}
			if depth <= payloadDepth && closers[depth-1] == '}' {
				v.recordMember(data[:at], depth, envelope)
			}
			at = checkSpace(data, at)
			if peek(data, at) != closers[depth-1] {
				break
			}
		}
		if peek(data, at) != ',' {
			return false
		}
		at = checkSpace(data, at+1)
		if closers[len(closers)-1] == '}' {
			at = v.checkKey(data, at, len(closers))
		}
	}
	return false
}

// checkKey checks all that precedes a member's value.
func (v *validator) checkKey(data []byte, at, depth int) int {
	if peek(data, at) != '"' {
		return invalidIndex
	}
	keyEnd := checkString(data, at)
	colon := checkSpace(data, keyEnd)
	if peek(data, colon) != ':' {
		return invalidIndex
	}
	valueStart := checkSpace(data, colon+1)
	if depth <= payloadDepth {
		v.openMembers[depth-1] = memberPosition{at, keyEnd, valueStart}
	}
	return valueStart
}

// recordMember records the member with which data ends.
func (v *validator) recordMember(data []byte, depth int, envelope *picker) {
	m := &v.openMembers[depth-1]
	value := data[m.valueStart:]
	if depth < payloadDepth {
		envelope.pickMember(data[m.keyStart:m.keyEnd], value)
	} else if len(value) >= minLongValue {
		v.long.add(value)
	}
}

func checkLiteral(data []byte, at int, literal string) int {
	if end := at + len(literal); end <= len(data) && string(data[at:end]) == literal {
		return end
	}
	return invalidIndex
}

func checkNumber(data []byte, at int) int {
	if peek(data, at) == '-' {
		at++
	}
	if peek(data, at) == '0' {
		at++
	} else {
		at = checkDigits(data, at)
	}
	if peek(data, at) == '.' {
		at = checkDigits(data, at+1)
	}
	if c := peek(data, at); c != 'e' && c != 'E' {
		return at
	}
	if c := peek(data, at+1); c == '+' || c == '-' {
		at++
	}
	return checkDigits(data, at+1)
}

func checkDigits(data []byte, at int) int {
	end := at
	for peek(data, end)-'0' <= 9 {
		end++
	}
	if end == at {
		return invalidIndex
	}
	return end
}

func checkString(data []byte, at int) int {
	at++
	for plainWords := 0; at < len(data); {
		if len(data)-at >= wordSize {
			special := markSpecialBytes(data[at : at+wordSize])
			if special == 0 {
				at, plainWords = at+wordSize, plainWords+1
				if plainWords == minWordsBeforeBlocks {
					at += measurePlainBlocks(data[at:])
				}
				continue
			}
			at, plainWords = at+bits.TrailingZeros64(special)/8, 0
		}
		switch c := data[at]; {
		case c == '"':
			return at + 1
		case c < ' ':
			return invalidIndex
		case c != '\\':
			at++
		case isShortEscape[peek(data, at+1)]:
			at += len(`\n`)
		case isUnicodeEscape(data[at:]):
			at += len(`\u0000`)
		default:
			return invalidIndex
		}
	}
	return invalidIndex
}

var isShortEscape = [256]bool{'"': true, '\\': true, '/': true, 'b': true, 'f': true, 'n': true, 'r': true, 't': true}

func isUnicodeEscape(text []byte) bool {
	return len(text) >= len(`\u0000`) && text[1] == 'u' && isHex(text[2]) && isHex(text[3]) && isHex(text[4]) && isHex(text[5])
}

func isHex(c byte) bool { return c-'0' <= 9 || (c|lowerCaseBit)-'a' <= 'f'-'a' }

const (
	wordSize     = 8
	eachByte     = 0x0101010101010101 // times a byte, repeats it through a word
	highBits     = eachByte * 0x80
	lowerCaseBit = 0x20
	// minWordsBeforeBlocks is longer than most lines of text, which would end within their first block.
	minWordsBeforeBlocks = 16
)

// markSpecialBytes returns 0 if the first word of text has no quote, backslash or
// control character. Otherwise its lowest set bit lies in the first such byte.
func markSpecialBytes(text []byte) uint64 {
	word := binary.LittleEndian.Uint64(text)
	// Flipping bit 1 turns a quote into a space, and leaves control characters below that.
	quoteOrControl := (word ^ eachByte*0x02) - eachByte*(' '+1)
	backslash := (word ^ eachByte*'\\') - eachByte
	return (quoteOrControl | backslash) &^ word & highBits
}

// measurePlainBlocks returns the length of the blocks at the start of text that have no special byte.
func measurePlainBlocks(text []byte) int {
	const blockSize = 4 * wordSize
	rest := text
	for len(rest) > blockSize && markSpecialBytes(rest)|markSpecialBytes(rest[8:])|markSpecialBytes(rest[16:])|markSpecialBytes(rest[24:]) == 0 {
		rest = rest[blockSize:]
	}
	return len(text) - len(rest)
}
