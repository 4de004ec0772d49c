package a2a2mcp

import (
	"bytes"
	"encoding/base64"
	"encoding/json/jsontext"
	"io"
	"iter"
	"slices"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// joinChunks returns an artifact's parts with each run of chunks as one. A stored
// task does not say which parts were appended, so this goes by the parts alone,
// and the result is the same whether it was streamed or polled.
func joinChunks(parts []a2a.Part) []a2a.Part { return joinChunksWith(parts, concatOnHeap) }

// concatFunc returns the concatenation of pieces, whose total length is size.
type concatFunc func(size int, pieces iter.Seq[[]byte]) []byte

func concatOnHeap(size int, pieces iter.Seq[[]byte]) []byte {
	value := make([]byte, 0, size)
	for piece := range pieces {
		value = append(value, piece...)
	}
	return value
}

func joinChunksWith(parts []a2a.Part, concat concatFunc) []a2a.Part {
	if len(parts) < 2 {
		return parts
	}
	var joined []a2a.Part
	for len(parts) > 0 {
		first := parts[0]
		n := 1 + slices.IndexFunc(parts[1:], func(next a2a.Part) bool { return !isNextChunk(first, next) })
		if n == 0 {
			n = len(parts)
		}
		if value, ok := joinValues(parts[:n], concat); ok {
			first.Value = value
			joined = append(joined, first)
		} else {
			joined = append(joined, parts[:n]...)
		}
		parts = parts[n:]
	}
	return joined
}

// isNextChunk reports whether next continues the text or file that first begins.
func isNextChunk(first, next a2a.Part) bool {
	inherits := func(a, b []byte) bool { return b == nil || bytes.Equal(a, b) }
	if first.Kind != next.Kind || !inherits(first.Filename, next.Filename) || !inherits(first.MediaType, next.MediaType) {
		return false
	}
	if first.Kind == a2a.TextPart { // its metadata may mark it as a thought, for example
		return isSameMetadata(first.Metadata, next.Metadata)
	}
	// Two nameless files of one type are more likely two pictures than one.
	return first.Kind == a2a.RawPart && inherits(first.Metadata, next.Metadata) &&
		(first.Filename != nil || first.MediaType != nil && next.MediaType == nil)
}

// isSameMetadata compares two objects, either of which may be absent, in any key order.
func isSameMetadata(a, b []byte) bool {
	canonicalize := func(object []byte) []byte {
		value := jsontext.Value(bytes.Clone(object))
		if value.Format(jsontext.ReorderRawObjects(true)) == nil && string(value) == "{}" {
			return nil
		}
		return value
	}
	return bytes.Equal(a, b) || bytes.Equal(canonicalize(a), canonicalize(b))
}

var quote = []byte(`"`)

// joinValues reports false for chunks of a file that are not base64.
func joinValues(chunks []a2a.Part, concat concatFunc) (value []byte, ok bool) {
	if len(chunks) == 1 {
		return chunks[0].Value, true
	}
	// Text stays escaped, so that a surrogate pair split across chunks is whole again.
	pieces := [][]byte{quote}
	var remainder []byte // the bytes of a file that do not fill a base64 group yet
	for _, part := range chunks {
		if part.Kind == a2a.TextPart {
			pieces = append(pieces, part.Value[1:len(part.Value)-1])
			continue
		}
		file, err := decodeBase64(remainder, part.Value)
		if err != nil {
			return nil, false
		}
		whole := len(file) - len(file)%3
		pieces, remainder = append(pieces, base64.StdEncoding.AppendEncode(nil, file[:whole])), bytes.Clone(file[whole:])
	}
	pieces = append(pieces, base64.StdEncoding.AppendEncode(nil, remainder), quote)
	size := 0
	for _, piece := range pieces {
		size += len(piece)
	}
	return concat(size, slices.Values(pieces)), true
}

// decodeBase64 appends the bytes of a JSON string of base64, padded or not.
func decodeBase64(dst, value []byte) ([]byte, error) {
	return base64.RawStdEncoding.AppendDecode(dst, trimPadding(value))
}

// checkBase64 returns an error if [decodeBase64] would, without holding the content.
func checkBase64(value []byte) error {
	_, err := io.Copy(io.Discard, base64.NewDecoder(base64.RawStdEncoding, bytes.NewReader(trimPadding(value))))
	return err
}

func trimPadding(value []byte) []byte { return bytes.TrimRight(jsonrpc.Text(value), "=\r\n") }
