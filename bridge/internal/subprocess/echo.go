package subprocess

import (
	"hash/maphash"
	"slices"
	"sync"

	"github.com/goccy/go-json/jsontext"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// echoFilter recognizes the copies of messages that a server logs to stdout, as
// in `received: {...}`. Without it, the copy of a client's response could end
// the call that has the same id, and an input request could be delivered twice.
// It sees only input requests and their responses, never a call's own messages.
type echoFilter struct {
	mu sync.Mutex
	// The hashes of the latest messages, oldest first.
	sentResponses, plainRequests, embeddedRequests []uint64
}

const maxEchoHashes = 64

var echoSeed = maphash.MakeSeed()

// hashMessage ignores key order and spacing, which a server's logger may change.
func hashMessage(id []byte, m *jsonrpc.Message) uint64 {
	value := jsontext.Value(jsonrpc.Object(
		jsonrpc.Member{Key: "id", Value: id}, jsonrpc.Member{Key: "params", Value: m.Params},
		jsonrpc.Member{Key: "result", Value: m.Result}, jsonrpc.Member{Key: "error", Value: m.Error}))
	_ = value.Canonicalize() // with duplicate keys it stays as it is
	return maphash.Bytes(echoSeed, value)
}

func appendHash(hashes []uint64, hash uint64) []uint64 {
	return append(hashes[max(len(hashes)-maxEchoHashes+1, 0):], hash)
}

// recordResponse notes a response that is written to the child, with idEdit applied.
func (f *echoFilter) recordResponse(m *jsonrpc.Message, idEdit jsonrpc.Edit) {
	id := m.ID
	if idEdit.Old != nil {
		id = idEdit.New
	}
	hash := hashMessage(id, m)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sentResponses = appendHash(f.sentResponses, hash)
}

func (f *echoFilter) isSentResponse(m *jsonrpc.Message) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.sentResponses) > 0 && slices.Contains(f.sentResponses, hashMessage(m.ID, m))
}

// recordRequest notes a request from the child, which was embedded in other
// output or alone on its line. It reports whether it was already seen in the other form.
func (f *echoFilter) recordRequest(m *jsonrpc.Message, embedded bool) (isCopy bool) {
	hash := hashMessage(m.ID, m)
	f.mu.Lock()
	defer f.mu.Unlock()
	same, other := &f.plainRequests, &f.embeddedRequests
	if embedded {
		same, other = other, same
	}
	if i := slices.Index(*other, hash); i >= 0 {
		*other = slices.Delete(*other, i, i+1)
		return true
	}
	*same = appendHash(*same, hash)
	return false
}
