package e2e

import (
	"fmt"
	"sync"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// A proxy, such as this one, may send its child's input request on the stream of any call in the session.
func TestInputRequestsAreNotSwappedBetweenTwoBridges(t *testing.T) {
	t.Parallel()
	_, upstream := serveFixture(t, "", "-era legacy")
	downstream := publishAgent(t, upstream.URL).newClient("/mcp")
	var calls sync.WaitGroup
	for _, name := range []string{"ann", "bob"} {
		calls.Go(func() {
			arguments := fmt.Sprintf(`{"text":%q,"ms":500}`, name)
			inputRequired := callModernTool(downstream, "ask", arguments, "").Until("")
			for inputRequired.Error != nil { // until the tool is known to be interactive
				assertContains(t, inputRequired.Err().Message, "no single in-flight call")
				inputRequired = callModernTool(downstream, "ask", arguments, "").Until("")
			}
			for _, inputRequest := range jsonrpc.Members(jsonrpc.Get(inputRequired.Result, "inputRequests")) {
				assertEqual(t, "input request", textAt(inputRequest, "params", "message"), name)
			}
			assertEqual(t, "result", callModernTool(downstream, "ask", arguments, formatRetryParams(inputRequired.Result, name)).ToolText(), name)
		})
	}
	calls.Wait()
}

func TestInputRequestsOfASharedModernChildAreConcurrent(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "--shared", "-era modern")
	for _, name := range []string{"ann", "bob", "cat"} {
		s := openSession(c)
		call := s.CallTool("ask", fmt.Sprintf(`{"text":%q}`, name))
		inputRequest := call.Until(core.MethodElicit)
		assertEqual(t, "input request", textAt(inputRequest.Params, "message"), name)
		defer func() {
			s.Respond(inputRequest, formatAcceptResult(name))
			assertEqual(t, "result", call.ToolText(), name)
		}()
	}
}
