package core_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestMovingALargeResponseGivesTheSameBytesAsCopying(t *testing.T) {
	text := strings.Repeat("0123456789abcde", 200_000)
	raw := []byte(`{"result":{"_meta":{"a":1}, "content":["` + text + `"],"n":1.10,"structuredContent":"` + text + `"},"jsonrpc":"2.0","id":7}`)
	member, original := jsonrpc.NewMember, core.NewMessage(raw)
	for name, set := range map[string][]jsonrpc.Member{
		"add and replace": {member("resultType", []byte(`"complete"`)), member("_meta", []byte("{}"))},
		"remove":          {member("n", nil)},
		"remove all":      {member("_meta", nil), member("content", nil), member("n", nil), member("structuredContent", nil)},
	} {
		buffer := budget.Buffer{Capacity: len(raw)}
		buffer.Append(raw)
		first, second := core.AcquireScratch(), core.AcquireScratch()
		got := first.MoveWith(core.NewMessage(buffer.Bytes()), set...)
		got = second.MoveSpliced(got, jsonrpc.Edit{Old: got.ID, New: []byte(`"id"`)})
		if want := new(core.Builder).With(original, set...).WithID([]byte(`"id"`)); !bytes.Equal(got.Raw, want.Raw) {
			t.Errorf("%s: got %.100s, want %.100s", name, got.Raw, want.Raw)
		}
		core.ReleaseScratch(first)
		core.ReleaseScratch(second)
		buffer.Reset()
	}
}
