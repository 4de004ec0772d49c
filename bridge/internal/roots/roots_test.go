package roots

import (
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/inputrequest"
	"github.com/agentbridge/agentbridge/internal/mcptest"
)

func TestMain(m *testing.M) { mcptest.Main(m) }

var sharedDirectory = Options{Directories: []string{"/srv/my files"}}

const sharedRoots = `{"roots":[{"uri":"file:///srv/my%20files","name":"my files"}]}`

func TestLegacyServerNeverGetsTheClientsRoots(t *testing.T) {
	for _, test := range []struct {
		options                Options
		capabilities, response string
	}{
		{Options{}, `"capabilities":{"sampling":{}}`, "-32601"},
		{sharedDirectory, `"capabilities":{"sampling":{},"roots":{}}`, sharedRoots},
	} {
		synctest.Test(t, func(t *testing.T) {
			server := new(mcptest.Server)
			s := mcptest.Connect(t, New(server, test.options), core.Caller{})
			sink := s.Start(core.MethodInitialize, `{"capabilities":{"roots":{"listChanged":true},"sampling":{}}}`)
			call := server.TakeCall(t, core.MethodInitialize)
			mcptest.ExpectText(t, call.Request, test.capabilities)
			call.Sink.Deliver(core.NewRequest(core.MethodListRoots, nil))
			server.LastConn().Client.Deliver(core.NewRequest(core.MethodListRoots, nil))
			_ = s.Send(core.NewNotification(core.MethodRootsChanged, nil))
			synctest.Wait()
			if len(sink.Messages)+len(s.Unrelated.Messages) > 0 || server.CountReceived(test.response) != 2 || server.CountReceived(core.MethodRootsChanged) > 0 {
				t.Errorf("the client got %d and %d messages, and the server%s", len(sink.Messages), len(s.Unrelated.Messages), server.FormatReceived())
			}
		})
	}
}

func TestModernRootsRequestIsHiddenAndCompletedOnRetry(t *testing.T) {
	server := new(mcptest.Server)
	s := mcptest.Connect(t, New(server, sharedDirectory), core.Caller{Era: core.Modern})
	sink := s.Start(core.MethodCallTool, `{"name":"x"}`)
	server.TakeCall(t, core.MethodCallTool).Sink.Deliver(core.NewResult([]byte(
		`{"resultType":"input_required","requestState":"own","inputRequests":{"r":{"method":"roots/list"},"e":{"method":"elicitation/create"}}}`)))
	required := inputrequest.Parse(sink.Expect(t, core.MethodElicit, "!"+core.MethodListRoots).Result)
	s.Start(core.MethodCallTool, fmt.Sprintf(`{"name":"x","requestState":%s,"inputResponses":{"e":{"action":"accept"},"r":{"roots":["private"]}}}`, required.State))
	mcptest.ExpectText(t, server.TakeCall(t, core.MethodCallTool).Request, `"requestState":"own"`, `{"e":{"action":"accept"},"r":`+sharedRoots+"}", "!private")
}

func TestUnrequestedRootsAreReplaced(t *testing.T) {
	server := new(mcptest.Server)
	s := mcptest.Connect(t, New(server, Options{}), core.Caller{Era: core.Modern})
	for _, method := range []string{core.MethodCallTool, core.MethodUpdateTask, "acme/custom"} {
		for _, responses := range []string{`{"r":{"roots":["private"]}}`, `{"r":{"R\u006fots":["private"]}}`, `{"r":{},"r":{"roots":["private"]}}`} {
			s.Start(method, `{"inputResponses":`+responses+"}")
			mcptest.ExpectText(t, server.TakeCall(t, method).Request, `{"r":{"roots":[]}}`, "!private")
		}
	}
}
