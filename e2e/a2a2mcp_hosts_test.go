package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/a2a/a2atest"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

func TestA2A2MCPHandlesSurviveARestartOnStdio(t *testing.T) {
	t.Parallel()
	agent, stateHome := newSlowAgent(t), "XDG_STATE_HOME="+t.TempDir()
	startHost := func(args ...string) *mcp.ClientSession {
		transport := newA2A2MCPTransport(t, append(args, agent.url)...)
		transport.Command.Env = append(transport.Command.Env, stateHome)
		return connectHost(t, transport, core.Version20251125, "")
	}
	host := startHost("--detach-after", "200ms")
	message, task := "go", ""
	bridgetest.WaitUntil(t, "the call is detached after the agent's first status", func() bool {
		var result *mcp.CallToolResult
		result, task = callAgentTool(t, host, "slow", map[string]string{"message": message, "task": task})
		message = ""
		text := result.Content[0].(*mcp.TextContent).Text
		assertContains(t, text, "The agent is still working.")
		return text == "The agent is still working. Latest status: Working"
	})
	bridgetest.Must(t, host.Close())

	close(agent.finish)
	_, conversation := assertAgentCall(t, startHost(), "slow", map[string]string{"message": "", "task": task}, "before, after")
	if runs, cancels := agent.runs.Load(), agent.cancels.Load(); runs != 1 || cancels != 0 {
		t.Errorf("got %d runs and %d cancellations", runs, cancels)
	}
	if _, got := assertAgentCall(t, startHost(), "slow", map[string]string{"message": "go", "context": conversation}, "before, after"); got != conversation {
		t.Errorf("the conversation went from %s to %s", conversation, got)
	}
}

func TestA2A2MCPDoesNotDetachATask(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"task of 2025", "task of 2026"} {
		agent := newSlowAgent(t)
		process := bridgetest.Start(t, "a2a2mcp", "--detach-after", "1ns", "--task-after", "1ms", agent.url)
		fetchResult := agentCallModes[mode](t, &bridgetest.Client{T: t, URL: process.URL + "/mcp"})
		close(agent.finish)
		assertContains(t, string(fetchResult()), "before, after")
	}
}

func TestServeEntryIgnoresAWrongCard(t *testing.T) {
	t.Parallel()
	agent := a2atest.NewAgent(t, strings.Replace(a2atest.StreamingCard, "$URL", "file://", 1), a2atest.Script{
		"SendStreamingMessage": a2atest.StreamEvents(), "SendMessage": a2atest.RespondWith(a2atest.FormatTask("COMPLETED", "polled")),
	})
	process := bridgetest.Start(t, "serve", "--config", writeServeConfig(t, fmt.Sprintf(
		`{"mcpServers":{"shop":{"type":"a2a","url":%q,"bridge":{"ignore-card-url":true,"no-stream":true}}}}`, agent.URL)))
	assertContains(t, string(openServeSession(t, process, "/shop/mcp").CallTool("shop_work", `{"message":"go"}`).Result()), "polled")
}

// The two bridges speak gRPC, on a port that needs a credential of its own.
func TestA2A2MCPCallsMCP2A2AOverGRPC(t *testing.T) {
	t.Parallel()
	const token = "a-token-of-more-than-thirty-two-characters"
	server := bridgetest.StartWithEnv(t, []string{"BRIDGE_TOKEN=" + token}, "mcp2a2a", "--public-card", "--grpc-listen", "127.0.0.1:0", "--", bridgetest.Binary(t), "testserver")
	response, err := http.Get(server.URL + a2a.CardPath)
	bridgetest.Must(t, err)
	defer response.Body.Close()
	var card a2a.Card
	bridgetest.Must(t, json.NewDecoder(response.Body).Decode(&card))
	card.Interfaces = slices.DeleteFunc(card.Interfaces, func(i a2a.Interface) bool { return i.Binding != a2a.BindingGRPC })
	grpcOnlyCard, _ := json.Marshal(card)
	agent, origin := "agent="+a2atest.NewAgent(t, string(grpcOnlyCard), nil).URL, "http://"+card.Interfaces[0].URL

	for want, args := range map[string][]string{
		"--header '" + origin + "=Name: value'": {"a2a2mcp", "--header", "Authorization: Bearer " + token, agent},
		"over gRPC":                             {"a2a2mcp", "--header", origin + "=Authorization: Bearer " + token, agent},
	} {
		session := openSession(&bridgetest.Client{T: t, URL: bridgetest.Start(t, args...).URL + "/mcp"})
		assertContains(t, string(session.CallTool("agent_echo", `{"text":"over gRPC"}`).Result()), want)
	}
}
