package stdio2http

import (
	"bytes"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/internal/sse"
)

const contentTypeJSON = "application/json"

// acceptedTypes says which media types a client accepts.
type acceptedTypes struct {
	json, events bool
	// prefersEvents is false for a client that accepts them only through */*,
	// and accepts JSON: such a client rarely reads events.
	prefersEvents bool
}

func parseAccept(ctx *fasthttp.RequestCtx) acceptedTypes {
	var a acceptedTypes
	headerIsEmpty := true
	for _, header := range ctx.Request.Header.PeekAll(fasthttp.HeaderAccept) {
		for item := range bytes.SplitSeq(header, []byte(",")) {
			mediaType, params, _ := bytes.Cut(item, []byte(";"))
			mediaType = bytes.TrimSpace(mediaType)
			if len(mediaType) == 0 {
				continue
			}
			headerIsEmpty = false
			_, quality, weighted := bytes.Cut(params, []byte("q="))
			switch {
			case weighted && len(bytes.Trim(quality, "0. ")) == 0:
			case isMediaType(mediaType, sse.ContentType), isMediaType(mediaType, "text/*"):
				a.events, a.prefersEvents = true, true
			case isMediaType(mediaType, contentTypeJSON), isMediaType(mediaType, "application/*"):
				a.json = true
			case isMediaType(mediaType, "*/*"):
				a.json, a.events = true, true
			}
		}
	}
	a.json, a.events = a.json || headerIsEmpty, a.events || headerIsEmpty
	return a
}

func isMediaType(mediaType []byte, want string) bool {
	return len(mediaType) == len(want) && (string(mediaType) == want || bytes.EqualFold(mediaType, []byte(want)))
}
