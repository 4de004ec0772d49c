package grpcserve

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/agentbridge/agentbridge/internal/a2a/a2agrpc"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const (
	// A string of at least minExtractedSize bytes is left out of an outline.
	minExtractedSize = 32 << 10
	// maxExtractedDepth bounds how often the JSON is scanned. A part's value is at depth 6.
	maxExtractedDepth = 10
	// pieceSize is about how much of a string is decoded at once. It is a multiple of 4, for base64.
	pieceSize = 500 << 10
	// markerLength is a multiple of 4, so that a placeholder's base64 starts with the marker's.
	markerLength = 24
)

// outline is a JSON result with a placeholder for each large string. Only the outline
// goes through ProtoJSON, and the strings are then moved into its encoding. A placeholder
// is valid base64, so it can stand for a field of type string or bytes.
type outline struct {
	json    []byte
	markers [2][]byte // how every placeholder starts, in a string and in bytes
	strings map[string]extractedString
}

// extractedString is a JSON string without its quotes. Its key is its placeholder, as encoded.
type extractedString struct {
	text     []byte
	isBase64 bool
}

func newOutline(result []byte) *outline {
	marker := rand.Text()[:markerLength]
	o := &outline{markers: [2][]byte{[]byte(marker), decodePlaceholder(marker)}, strings: map[string]extractedString{}}
	o.json = jsonrpc.AppendSpliced(nil, result, o.extractStrings(nil, nil, result, 0)...)
	return o
}

func decodePlaceholder(text string) []byte {
	data, _ := base64.StdEncoding.DecodeString(text) // it has only letters and digits, in groups of 4
	return data
}

// extractStrings appends an edit for each large string in value, whose key may be nil.
func (o *outline) extractStrings(edits []jsonrpc.Edit, key, value []byte, depth int) []jsonrpc.Edit {
	if len(value) < minExtractedSize || depth > maxExtractedDepth {
		return edits
	}
	for key, member := range jsonrpc.Members(value) {
		edits = o.extractStrings(edits, key, member, depth+1)
	}
	for element := range jsonrpc.Elements(value) {
		edits = o.extractStrings(edits, nil, element, depth+1)
	}
	// Base64 with escapes cannot be decoded in pieces of a fixed size. Only a part's raw is base64.
	if !jsonrpc.IsString(value) || string(key) == `"raw"` && bytes.IndexByte(value, '\\') >= 0 {
		return edits
	}
	placeholder, text := fmt.Sprintf("%s%08d", o.markers[0], len(edits)), value[1:len(value)-1]
	o.strings[placeholder] = extractedString{text, false}
	o.strings[string(decodePlaceholder(placeholder))] = extractedString{text, true}
	return append(edits, jsonrpc.Edit{Old: value, New: jsonrpc.String(placeholder)})
}

// encode returns the protobuf encoding of the whole result as the type of message, which
// is empty. It passes the result's large strings to [budget.Discard].
func (o *outline) encode(message proto.Message) (pieces [][]byte, err error) {
	if err := a2agrpc.FromJSON(o.json, message); err != nil {
		return nil, err
	}
	encoded, err := proto.Marshal(message)
	if err != nil {
		return nil, err
	}
	return o.expandFields(nil, encoded)
}

// expandFields appends an encoded message with its placeholders replaced, and the
// lengths of the fields around them corrected.
func (o *outline) expandFields(pieces [][]byte, message []byte) (_ [][]byte, err error) {
	appended := 0
	for end := 0; end < len(message); {
		start := end
		number, kind, size := protowire.ConsumeField(message[start:])
		if size < 0 {
			return nil, protowire.ParseError(size)
		}
		end += size
		field := message[start:end]
		if kind != protowire.BytesType || !bytes.Contains(field, o.markers[0]) && !bytes.Contains(field, o.markers[1]) {
			continue
		}
		pieces = append(slices.AppendSeq(pieces, slices.Chunk(message[appended:start], pieceSize)), nil)
		headerIndex := len(pieces) - 1
		value, _ := protowire.ConsumeBytes(field[protowire.SizeTag(number):])
		if extracted, ok := o.strings[string(value)]; ok {
			pieces, err = extracted.appendDecoded(pieces)
		} else {
			pieces, err = o.expandFields(pieces, value)
		}
		if err != nil {
			return nil, err
		}
		length := 0
		for _, piece := range pieces[headerIndex+1:] {
			length += len(piece)
		}
		pieces[headerIndex] = protowire.AppendVarint(protowire.AppendTag(nil, number, kind), uint64(length))
		appended = end
	}
	return slices.AppendSeq(pieces, slices.Chunk(message[appended:], pieceSize)), nil
}

// appendDecoded appends the string's contents in pieces, and discards its text meanwhile.
func (s extractedString) appendDecoded(pieces [][]byte) (_ [][]byte, err error) {
	var quoted []byte
	for rest := s.text; len(rest) > 0; {
		text := rest[:findPieceEnd(rest, pieceSize)]
		rest = rest[len(text):]
		piece := make([]byte, 0, len(text)+len(`""`)) // AppendUnquote needs that much
		if s.isBase64 {
			piece, err = appendBase64Piece(piece, text, len(rest) == 0)
		} else {
			quoted = append(append(append(quoted[:0], '"'), text...), '"')
			piece, err = jsontext.AppendUnquote(piece, quoted)
		}
		if err != nil {
			return nil, fmt.Errorf("convert a string of %d bytes: %w", len(s.text), err)
		}
		budget.Discard(text)
		pieces = append(pieces, piece)
	}
	return pieces, nil
}

// appendBase64Piece accepts either alphabet and optional padding, as ProtoJSON does.
func appendBase64Piece(dst, text []byte, isLast bool) ([]byte, error) {
	alphabet := base64.RawStdEncoding
	if bytes.ContainsAny(text, "-_") {
		alphabet = base64.RawURLEncoding
	}
	if isLast {
		text = bytes.TrimRight(text, "=")
	}
	return alphabet.AppendDecode(dst, text)
}

// findPieceEnd returns the first offset from size on, in the text of a valid JSON
// string, that splits no escape, surrogate pair or UTF-8 sequence.
func findPieceEnd(text []byte, size int) int {
	if len(text) <= size {
		return len(text)
	}
	end := 0
	for end < size {
		index := bytes.IndexByte(text[end:size], '\\')
		switch {
		case index < 0:
			end = size
		case text[end+index+1] == 'u':
			end += index + len(`\u0000`)
		default:
			end += index + len(`\n`)
		}
	}
	if rest := text[end:]; bytes.HasPrefix(rest, []byte(`\u`)) && bytes.ContainsAny(rest[2:3], "dD") && bytes.ContainsAny(rest[3:4], "cdefCDEF") {
		end += len(`\uDC00`) // the second half of a pair
	}
	for end < len(text) && !utf8.RuneStart(text[end]) {
		end++
	}
	return end
}
