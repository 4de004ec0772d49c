package merge

import (
	"bytes"
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// linkTable records which entry's result last linked to a URI, since a linked
// resource need not be in any list. The zero value is empty.
type linkTable struct {
	once     sync.Once
	prefixes *lru.Cache[string, string]
}

const (
	maxLinks    = 4096
	maxLinkSize = 2048
)

func (t *linkTable) loadCache() *lru.Cache[string, string] {
	t.once.Do(func() { t.prefixes, _ = lru.New[string, string](maxLinks) }) // fails only on a size below 1
	return t.prefixes
}

// findPrefix returns the prefix of the entry that linked to uri, or "".
func (t *linkTable) findPrefix(uri string) string {
	prefix, _ := t.loadCache().Get(uri)
	return prefix
}

// recordLinks records the resource links in the result of a tool, a task or a prompt.
func (e *entryConn) recordLinks(result []byte) {
	if !bytes.Contains(result, []byte(`"resource_link"`)) {
		return
	}
	blocks := slices.Collect(jsonrpc.Elements(jsonrpc.Get(result, "content")))
	blocks = slices.AppendSeq(blocks, jsonrpc.Elements(jsonrpc.Get(result, "result", "content")))
	for message := range jsonrpc.Elements(jsonrpc.Get(result, "messages")) {
		blocks = append(blocks, jsonrpc.Get(message, "content"))
	}
	for _, block := range blocks {
		if uri := jsonrpc.Text(jsonrpc.Get(block, "uri")); uri != nil && len(uri) <= maxLinkSize {
			e.owner.links.loadCache().Add(string(uri), e.prefix)
		}
	}
}
