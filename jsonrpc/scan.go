package jsonrpc

import (
	"bytes"
	"encoding/binary"
	"iter"
	"math/bits"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-json/jsontext"
)

// IsObject reports whether value is a JSON object.
func IsObject(value []byte) bool { return len(value) > 0 && value[0] == '{' }

// IsArray reports whether value is a JSON array.
func IsArray(value []byte) bool { return len(value) > 0 && value[0] == '[' }

// IsString reports whether value is a JSON string.
func IsString(value []byte) bool { return len(value) > 0 && value[0] == '"' }

// IsNull reports whether value is JSON's null.
func IsNull(value []byte) bool { return string(value) == "null" }

// IsTrue reports whether value is JSON's true.
func IsTrue(value []byte) bool { return string(value) == "true" }

func isNumber(value []byte) bool {
	return len(value) > 0 && (value[0] == '-' || '0' <= value[0] && value[0] <= '9')
}

// Text returns the contents of a JSON string, and nil for any other value. It
// is a sub-slice of value unless the string has escapes.
func Text(value []byte) []byte {
	if !IsString(value) {
		return nil
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1]
	}
	// The only error left for valid JSON is a lone surrogate or bad UTF-8,
	// which comes back as U+FFFD.
	text, _ := jsontext.AppendUnquote(make([]byte, 0, len(value)), value)
	return text
}

// Members yields the quoted key and the value of each member of an object,
// and nothing for any other value.
func Members(object []byte) iter.Seq2[[]byte, []byte] { return noLongValues.members(object) }

// longValues is the longest member values of a message's params or result,
// found while it was validated. Nearly all of a large message lies in them.
type longValues [3][]byte

const (
	payloadDepth = 2
	minLongValue = 256
)

var noLongValues longValues

func (l *longValues) add(value []byte) {
	shortest := 0
	for i := range l {
		if len(l[i]) < len(l[shortest]) {
			shortest = i
		}
	}
	if len(value) > len(l[shortest]) {
		l[shortest] = value
	}
}

// skipValue is [skipValue], which it saves for a value that l has.
func (l *longValues) skipValue(data []byte, at int) int {
	for i := 0; i < len(l) && l[i] != nil; i++ {
		if &l[i][0] == &data[at] {
			return at + len(l[i])
		}
	}
	return skipValue(data, at)
}

func (l *longValues) members(object []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		if !IsObject(object) {
			return
		}
		for at := skipSeparators(object, 1); object[at] != '}'; {
			keyEnd := skipString(object, at)
			start := skipSeparators(object, keyEnd)
			end := l.skipValue(object, start)
			if !yield(object[at:keyEnd], object[start:end]) {
				return
			}
			at = skipSeparators(object, end)
		}
	}
}

// Elements yields each element of an array, and nothing for any other value.
func Elements(array []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		if !IsArray(array) {
			return
		}
		for at := skipSeparators(array, 1); array[at] != ']'; {
			end := skipValue(array, at)
			if !yield(array[at:end]) {
				return
			}
			at = skipSeparators(array, end)
		}
	}
}

// Get follows a path of keys through nested objects, and returns nil if one is
// missing. Of duplicate keys it takes the first: where the other party must
// see the same value as we do, use [Pick].
func Get(value []byte, path ...string) []byte { return noLongValues.get(value, path) }

func (l *longValues) get(value []byte, path []string) []byte {
	for _, name := range path {
		object := value
		value = nil
		for key, member := range l.members(object) {
			if string(Text(key)) == name {
				value = member
				break
			}
		}
	}
	return value
}

// Field names a member for [Pick], and says where its value goes.
type Field struct {
	Key   string
	Value *[]byte
}

// Pick stores the named members of an object in one pass; each destination
// must start as nil. Parsers disagree about a key that is repeated or differs
// only in case, so Pick reports either as an [*Error], after storing the rest.
func Pick(object []byte, fields ...Field) error { return noLongValues.pick(object, fields) }

func (l *longValues) pick(object []byte, fields []Field) error {
	p := picker{fields: fields}
	for key, value := range l.members(object) {
		p.pickMember(key, value)
	}
	return p.err()
}

// picker is the state of one [Pick].
type picker struct {
	fields    []Field
	ambiguous int // 1 more than the index of a field whose key is repeated or in another case, or 0
}

func (p *picker) pickMember(quotedKey, value []byte) {
	key := quotedKey[1 : len(quotedKey)-1]
	index := slices.IndexFunc(p.fields, func(f Field) bool { return string(key) == f.Key })
	if index < 0 {
		key = Text(quotedKey)
		index = slices.IndexFunc(p.fields, func(f Field) bool { return equalFold(key, f.Key) })
	}
	if index < 0 {
		return
	}
	if f := p.fields[index]; *f.Value == nil && string(key) == f.Key {
		*f.Value = value
	} else {
		p.ambiguous = index + 1
	}
}

func (p *picker) err() error {
	if p.ambiguous == 0 {
		return nil
	}
	return Errorf(CodeInvalidRequest, "the member %q is repeated or written in another case", strings.Clone(p.fields[p.ambiguous-1].Key))
}

// equalFold is [bytes.EqualFold] for an ASCII name, with a cheap check of the first byte.
func equalFold(key []byte, name string) bool {
	return len(key) >= len(name) && (key[0]|lowerCaseBit == name[0]|lowerCaseBit || key[0] >= utf8.RuneSelf) && bytes.EqualFold(key, []byte(name))
}

func skipSeparators(data []byte, at int) int {
	for data[at] <= ' ' || data[at] == ',' || data[at] == ':' {
		at++
	}
	return at
}

// skipString returns the index after the string whose opening quote is data[at].
func skipString(data []byte, at int) int {
	for {
		at = findQuote(data, at+1)
		backslashes := 0
		for data[at-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return at + 1
		}
	}
}

// findQuote looks at the first bytes a word at a time, since most strings end
// before a vectorised search would amortize its set-up.
func findQuote(data []byte, at int) int {
	const short = 32
	for stop := min(at+short, len(data)-7); at < stop; at += 8 {
		word := binary.LittleEndian.Uint64(data[at:]) ^ eachByte*'"'
		if zeros := (word - eachByte) &^ word & highBits; zeros != 0 {
			return at + bits.TrailingZeros64(zeros)/8
		}
	}
	return at + bytes.IndexByte(data[at:], '"')
}

// depthChange is what a byte adds to the depth. Branches would be mispredicted.
var depthChange = [256]int8{'{': 1, '[': 1, '}': -1, ']': -1}

// skipValue returns the index after the value that starts at data[at], inside
// an object or an array.
func skipValue(data []byte, at int) int {
	switch data[at] {
	case '"':
		return skipString(data, at)
	case '{', '[':
		for depth := 0; ; {
			c := data[at]
			if c == '"' {
				at = skipString(data, at)
				continue
			}
			at++
			depth += int(depthChange[c])
			if depth == 0 {
				return at
			}
		}
	}
	for data[at] > ' ' && data[at] != ',' && data[at] != '}' && data[at] != ']' {
		at++
	}
	return at
}
