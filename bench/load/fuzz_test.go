package load

import (
	"bytes"
	"testing"

	"github.com/agentbridge/agentbridge/internal/sse"
	"github.com/agentbridge/agentbridge/internal/testserver"
)

// FuzzStream feeds any stream to both callers. None may panic, and none may pass
// as whole without naming the call, or end it twice.
func FuzzStream(f *testing.F) {
	const id = "10000000001"
	f.Add([]byte(`id: 1
data: {"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":` + id + `,"progress":1}}

data: {"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":` + id + `,"progress":2}}

data: {"jsonrpc":"2.0","id":` + id + `,"result":{"content":[{"text":"counted 2 for ` + id + `"}]}}

`))
	f.Add([]byte(`data: {"jsonrpc":"2.0","id":` + id + `,"result":{"task":{"id":"t","status":{"state":"TASK_STATE_WORKING"}}}}

data: {"jsonrpc":"2.0","id":` + id + `,"result":{"statusUpdate":{"taskId":"t","status":{"state":2,"message":{"metadata":{"agentbridge/mcp":{"progress":{"progress":1}}}}}}}}

data: {"jsonrpc":"2.0","id":` + id + `,"result":{"artifactUpdate":{"taskId":"t","artifact":{"parts":[{"text":"counted"}]}}}}

data: {"jsonrpc":"2.0","id":` + id + `,"result":{"statusUpdate":{"taskId":"t","status":{"state":3}}}}

`))
	options := &Options{Tool: "count", Arguments: `{"n":2}`}
	p := newCallSpec(options, testserver.CountDescription)
	e, _ := newEndpoint("http://127.0.0.1", options)
	c := newChecker(&p)
	callers := []caller{newMCPCaller(&session{}, e, "count", &p, c), newA2ACaller(e, options, &p, c)}
	f.Fuzz(func(t *testing.T, stream []byte) {
		for _, caller := range callers {
			c.reset(1)
			caller.start()
			events := sse.NewReader(bytes.NewReader(stream), maxMessage)
			for event, err := events.Next(); err == nil; event, err = events.Next() {
				caller.receive(event)
			}
			caller.finish()
			if c.counts.Calls > 0 && c.counts.Faults() == 0 && !bytes.Contains(stream, []byte(id)) || c.counts.Calls+c.counts.Errors > 1 {
				t.Errorf("got %+v", c.counts)
			}
		}
	})
}
