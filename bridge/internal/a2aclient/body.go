package a2aclient

import (
	"bytes"
	"crypto/rand"
	"slices"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/httpclient"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// encodeBody returns the body of a request in a JSON binding. A large one shares
// the values of its parts: it is encoded with placeholders, and split at those.
func encodeBody(e *endpoint, params *a2a.Request) httpclient.Body {
	size := 0
	for _, part := range params.Message.Parts {
		size += len(part.Value)
	}
	if size <= budget.SmallMessage {
		return httpclient.NewBody(encodeJSON(e, params, size))
	}
	// A data part is encoded differently if its value is not an object.
	stringPlaceholder := jsonrpc.String(rand.Text())
	objectPlaceholder := jsonrpc.Object(jsonrpc.NewMember("placeholder", stringPlaceholder))
	outline := *params
	outline.Message.Parts = slices.Clone(params.Message.Parts)
	for i, part := range outline.Message.Parts {
		outline.Message.Parts[i].Value = stringPlaceholder
		if jsonrpc.IsObject(part.Value) {
			outline.Message.Parts[i].Value = objectPlaceholder
		}
	}
	var pieces [][]byte
	rest := encodeJSON(e, &outline, 0)
	for i, part := range outline.Message.Parts {
		var before []byte
		before, rest, _ = bytes.Cut(rest, part.Value)
		pieces = append(pieces, before, params.Message.Parts[i].Value)
	}
	return httpclient.NewSharedBody(append(pieces, rest))
}

// encodeJSON encodes a request whose parts' values have valueSize bytes.
func encodeJSON(e *endpoint, params *a2a.Request, valueSize int) []byte {
	const envelopeSize = 320
	body := make([]byte, 0, envelopeSize+valueSize)
	if e.binding == a2a.BindingHTTP {
		return params.AppendParams(body, e.dialect)
	}
	// HTTP pairs the response with the request. Draft agents reject a numeric id.
	body = append(append(body, `{"jsonrpc":"2.0","id":"1","method":"`...), params.Op.Method(e.dialect)...)
	return append(params.AppendParams(append(body, `","params":`...), e.dialect), '}')
}
