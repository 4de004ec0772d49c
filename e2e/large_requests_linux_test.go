package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/internal/a2a/a2atest"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

// expectOneCopy checks that a large text raises the peak memory of p by less than
// one and a half times its size.
func expectOneCopy(t *testing.T, p *bridgetest.Process, send func(text string)) {
	t.Helper()
	send("eHh4")
	baseline := readPeakMemory(t, p)
	send(strings.Repeat("eHh4", largeResultSize/4))
	added, limit := readPeakMemory(t, p)-baseline, largeResultSize*3/2>>20
	t.Logf("the request added %d MiB", added)
	if added > limit {
		t.Errorf("want at most %d MiB", limit)
	}
}

func TestLargeRequestToARemoteServerIsHeldOnce(t *testing.T) {
	server := bridgetest.Start(t, "stdio2http", "--", bridgetest.Binary(t), "testserver")
	config := filepath.Join(t.TempDir(), "config.json")
	bridgetest.Must(t, os.WriteFile(config, fmt.Appendf(nil, `{"mcpServers":{"remote":{"url":"%s/mcp"}}}`, server.URL), 0o600))
	p := bridgetest.Start(t, "serve", "--config", config)
	session := openSession(&bridgetest.Client{T: t, URL: p.URL + "/remote/mcp"})
	expectOneCopy(t, p, func(text string) {
		result := session.CallTool("echo", `{"padding":"`+text+`","text":"after the padding"}`).Result()
		if !bytes.Contains(result, []byte("after the padding")) {
			t.Errorf("got %s", result)
		}
	})
}

func TestLargeRequestToAnAgentIsHeldOnce(t *testing.T) {
	agent := a2atest.NewAgent(t, a2atest.PollingCard, a2atest.Script{
		"SendMessage": a2atest.RespondWith(`{"task":` + a2atest.FormatTask("COMPLETED", "Done.") + "}"),
	})
	p := bridgetest.Start(t, "a2a2mcp", agent.URL)
	client := &bridgetest.Client{T: t, URL: p.URL + "/mcp"}
	bridgetest.WaitUntil(t, "the tool", func() bool { return listToolNames(openSession(client)) != "" })
	expectOneCopy(t, p, func(text string) {
		callModernTool(client, "test_work", `{"files":[{"bytes":"`+text+`"}]}`, "").Result()
		requests := agent.Requests("SendMessage")
		if !bytes.Contains(requests[len(requests)-1].Message.Params, []byte(`"`+text+`"`)) {
			t.Error("the agent did not receive the file")
		}
	})
}
