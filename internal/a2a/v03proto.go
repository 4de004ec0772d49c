package a2a

import (
	"encoding/base64"
	"slices"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// This file holds the parts of [V03Proto]. Its SDKs disagree on fileWithBytes:
// those for Python and Go put base64 text in that bytes field, which ProtoJSON
// encodes again, and the one for JavaScript puts the file's own bytes there.

// appendV03ProtoContent appends the member that holds the value of p.
func appendV03ProtoContent(dst []byte, p *Part) []byte {
	switch p.Kind {
	case TextPart:
		return appendMember(dst, `"text":`, p.Value)
	case DataPart:
		return append(closeJSON(appendMember(dst, `"data":{"data":`, p.Value), '}'), ',')
	case URLPart:
		dst = appendMember(dst, `"file":{"fileWithUri":`, p.Value)
	case RawPart:
		dst = appendMember(dst, `"file":{"fileWithBytes":`, p.Value)
	}
	return append(closeJSON(appendMember(appendMember(dst, `"name":`, p.Filename), `"mimeType":`, p.MediaType), '}'), ',')
}

// EncodeFilesTwice returns a copy of parts in the form that the Python and Go SDKs
// require in [V03Proto].
func EncodeFilesTwice(parts []Part) []Part {
	parts = slices.Clone(parts)
	for i, p := range parts {
		if p.Kind == RawPart {
			parts[i].Value = jsonrpc.String(base64.StdEncoding.AppendEncode(nil, jsonrpc.Text(p.Value)))
		}
	}
	return parts
}

// decodeV03ProtoFile returns the value of fileWithBytes as a string that is
// base64-encoded once.
func decodeV03ProtoFile(value []byte) []byte {
	inner, err := base64.StdEncoding.AppendDecode(nil, jsonrpc.Text(value))
	if err != nil || len(inner) == 0 {
		return value
	}
	// The decoder skips line breaks, which no SDK puts in the inner encoding.
	file, err := base64.StdEncoding.Strict().AppendDecode(nil, inner)
	if err != nil || base64.StdEncoding.EncodedLen(len(file)) != len(inner) {
		return value
	}
	return jsonrpc.String(inner)
}

// unwrapV03ProtoData returns the value of a DataPart message. ProtoJSON may omit
// an empty one.
func unwrapV03ProtoData(dataPart []byte) []byte {
	if value := jsonrpc.Get(dataPart, "data"); value != nil {
		return value
	}
	return dataPart
}
