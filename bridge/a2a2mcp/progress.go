package a2a2mcp

import (
	"hash/maphash"
	"strconv"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

var hashSeed = maphash.MakeSeed()

// hashStatus detects a repeated status, which [a2aclient.Fingerprint] would do
// at the cost of allocations.
func hashStatus(s *a2a.Status) uint64 {
	var h maphash.Hash
	h.SetSeed(hashSeed)
	_ = h.WriteByte(byte(s.State)) // writes to a Hash never fail
	_, _ = h.Write(jsonrpc.Text(s.Message.ID))
	for _, part := range s.Message.Parts {
		_, _ = h.Write(jsonrpc.Text(part.Value))
	}
	return h.Sum64()
}

// StatusReceived implements [a2aclient.Observer]. It reports progress even if the
// call has no token: a frontend then drops it, but an MCP task shows it as its status.
func (t *toolCall) StatusReceived(s *a2a.Status) {
	// A native tool reports its own progress, which always has a message.
	if s.State.EndsStream() || len(s.Message.Parts) == 0 && (t.native || s.State != a2a.Working) {
		return
	}
	hash := hashStatus(s)
	if hash == t.lastStatusHash {
		return
	}
	t.lastStatusHash = hash
	text := a2a.JoinText(s.Message.Parts)
	t.publishStatus(text)
	token := jsonrpc.NewMember("progressToken", []byte(core.PlaceholderID))
	params := s.Message.ProgressParams()
	if params != nil {
		params = jsonrpc.AppendObject(nil, params, token)
	} else {
		// Progress must increase, also across elicitations and restarts, as time does.
		t.lastProgress = max(t.lastProgress+1, time.Since(t.started).Milliseconds())
		params = jsonrpc.Object(jsonrpc.NewMember("progress", strconv.AppendInt(nil, t.lastProgress, 10)),
			jsonrpc.NewMember("message", encodeOptionalString(text)), token)
	}
	t.findRecipient().notify(core.MethodProgress, params)
}
