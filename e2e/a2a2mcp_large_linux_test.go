package e2e

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/agentbridge/agentbridge/internal/a2a/a2atest"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

func TestLargeResultsOfAgentsStayWithinTheBudget(t *testing.T) {
	// The task is written in pieces, to keep the test's own memory small.
	before, after, _ := strings.Cut(`{"result":`+a2atest.FormatTask("COMPLETED", "Done.", a2atest.FormatText("TEXT"))+"}", "TEXT")
	piece := strings.Repeat("x", 1<<20)
	writeTask := func(r *a2atest.Request, prefix, suffix string) {
		_, _ = io.WriteString(r, prefix+before)
		for range largeResultSize / len(piece) {
			_, _ = io.WriteString(r, piece)
		}
		_, _ = io.WriteString(r, after+suffix)
	}
	agent := a2atest.NewAgent(t, a2atest.StreamingCard, a2atest.Script{
		"SendMessage": func(r *a2atest.Request) { writeTask(r, "", "") },
		"SendStreamingMessage": func(r *a2atest.Request) {
			r.Stream()
			writeTask(r, "data: ", "\n\n")
		},
	})
	for _, c := range []struct {
		modernHost, noStream bool
		count, limitMiB      int
	}{{false, false, 1, 100}, {true, true, 1, 100}, {true, false, 6, 64 + 128}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			process := bridgetest.Start(t, "a2a2mcp", "--max-in-flight", "64MiB", "--detach-after", "0", fmt.Sprint("--no-stream=", c.noStream), agent.URL)
			client := &bridgetest.Client{T: t, URL: process.URL + "/mcp"}
			bridgetest.WaitUntil(t, "the tool", func() bool { return listToolNames(openSession(client)) != "" })
			baseline := readPeakMemory(t, process)
			var calls sync.WaitGroup
			for range c.count {
				calls.Go(func() {
					var response *bridgetest.Response
					if c.modernHost {
						response = callModernTool(client, "test_work", `{"message":"go"}`, "")
					} else {
						response = openSession(client).CallTool("test_work", `{"message":"go"}`)
					}
					if size, err := io.Copy(io.Discard, response.Body); size < largeResultSize || err != nil {
						t.Errorf("read %d bytes: %v", size, err)
					}
				})
			}
			calls.Wait()
			added := readPeakMemory(t, process) - baseline
			t.Logf("the results added %d MiB", added)
			if added > c.limitMiB {
				t.Errorf("want at most %d MiB", c.limitMiB)
			}
		})
	}
}
