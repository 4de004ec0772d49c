//go:build unix

package e2e

import (
	"fmt"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/servetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestARemoteServersTasksBelongToOneIdentity(t *testing.T) {
	t.Parallel()
	agent := newSlowAgent(t)
	remote := bridgetest.Start(t, "a2a2mcp", agent.url)
	tokens := servetest.WriteFile(t, "tokens", "ann: "+annToken+"\nbob: "+bobToken+"\n")
	p := bridgetest.Start(t, "serve", "--token-file", tokens, "--config", writeServeConfig(t, `{"servers": {"far": {"url": "`+remote.URL+`/mcp"}}}`))
	ann, bob := openServeSession(t, p, "/far/mcp", "X-API-Key: "+annToken), openServeSession(t, p, "/far/mcp", "X-API-Key: "+bobToken)

	made := ann.Post(bridgetest.Request(core.MethodCallTool, `{`+slowCallParams+`,"task":{}}`)).Result()
	task := fmt.Sprintf(`{"taskId":%s}`, jsonrpc.Get(made, "task", "taskId"))
	close(agent.finish)
	for range 2 {
		assertContains(t, ann.Post(bridgetest.Request(core.MethodTaskResult, task)).ToolText(), "before, after")
		assertEqual(t, "Bob's error", bob.Post(bridgetest.Request(core.MethodTaskResult, task)).Error().Code, jsonrpc.CodeInvalidParams)
		p.Kill()
		p.Restart()
	}
}
