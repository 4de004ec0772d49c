package e2e

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	pb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"github.com/prometheus/procfs"
	"google.golang.org/protobuf/proto"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/testserver"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const largeResultSize = 60 << 20

var (
	largeResultCount   = flag.Int("large-results", 4, "how many large results or requests are in flight at once")
	largeBudgetMiB     = flag.Int("large-budget", 64, "--max-in-flight in the tests of large messages, in MiB")
	stalledReaderCount = flag.Int("stalled-readers", 3, "how many readers of a large result stall")
)

// readPeakMemory returns the most MiB that the process has had resident.
func readPeakMemory(t *testing.T, p *bridgetest.Process) int {
	t.Helper()
	process, err := procfs.NewProc(p.PID())
	bridgetest.Must(t, err)
	status, err := process.NewStatus()
	bridgetest.Must(t, err)
	return int(status.VmHWM >> 20)
}

// startFunc runs the bridge with the given flags.
type startFunc func(t *testing.T, flags ...string) *bridgetest.Process

// largeResultPath is one way from a server to a client.
type largeResultPath struct {
	name  string
	start startFunc
	// prepare returns a function that requests a result of size bytes, and returns the unread response.
	prepare func(t *testing.T, p *bridgetest.Process, size int) func() io.Reader
}

// startOnChild returns a start function for a command in front of the test server.
func startOnChild(era string, command ...string) startFunc {
	return func(t *testing.T, flags ...string) *bridgetest.Process {
		return bridgetest.Start(t, slices.Concat(command, flags, []string{"--", bridgetest.Binary(t), "testserver", "--era", era})...)
	}
}

func startOnRemote(t *testing.T, flags ...string) *bridgetest.Process {
	remote := startOnChild("legacy", "stdio2http")(t, "--store-size", "4GiB")
	return bridgetest.Start(t, slices.Concat([]string{"mcp2a2a"}, flags, []string{remote.URL + "/mcp"})...)
}

// startMerged serves the test server as the entry "a".
func startMerged(t *testing.T, flags ...string) *bridgetest.Process {
	path := filepath.Join(t.TempDir(), "mcp.json")
	config := fmt.Appendf(nil, `{"mcpServers":{"a":{"command":%q,"args":["testserver","--era","legacy"]}}}`, bridgetest.Binary(t))
	bridgetest.Must(t, os.WriteFile(path, config, 0o600))
	return bridgetest.Start(t, slices.Concat([]string{"serve"}, flags, []string{"--config", path})...)
}

func newMCPClient(t *testing.T, p *bridgetest.Process) *bridgetest.Client {
	return &bridgetest.Client{T: t, URL: p.URL + "/mcp"}
}

func formatLargeCall(tool string, size int) string {
	return fmt.Sprintf(`{"name":%q,"arguments":{"bytes":%d}}`, tool, size)
}

func prepareLegacyCall(t *testing.T, p *bridgetest.Process, size int) func() io.Reader {
	s := openSession(newMCPClient(t, p))
	return func() io.Reader {
		return s.Post(bridgetest.Request(core.MethodCallTool, formatLargeCall("large", size))).Body
	}
}

func prepareJSONBatch(t *testing.T, p *bridgetest.Process, size int) func() io.Reader {
	s := newMCPClient(t, p).Initialize(core.Version20250326, "{}")
	batch := `[{"jsonrpc":"2.0","id":2,"method":"ping"},` + bridgetest.Request(core.MethodCallTool, formatLargeCall("large", size)) + "]"
	return func() io.Reader { return s.Post(batch, "Accept: application/json").Body }
}

func prepareModernCall(t *testing.T, p *bridgetest.Process, size int) func() io.Reader {
	return func() io.Reader {
		return newMCPClient(t, p).Modern(core.MethodCallTool, formatLargeCall("large", size), "{}").Body
	}
}

// prepareTaskGet returns a prepare function that runs a tool as a task. Each bridge runs
// it once for a size, and every client gets that task.
func prepareTaskGet(tool string) func(*testing.T, *bridgetest.Process, int) func() io.Reader {
	taskIDs := map[[2]int][]byte{}
	return func(t *testing.T, p *bridgetest.Process, size int) func() io.Reader {
		c, key := newMCPClient(t, p), [2]int{p.PID(), size}
		call := func() *bridgetest.Response {
			return c.Modern(core.MethodCallTool, formatLargeCall(tool, size), tasksCapability)
		}
		if size < largeResultSize { // it may end before it becomes a task
			return func() io.Reader { return call().Body }
		}
		bridgetest.WaitUntil(t, "a call becomes a task", func() bool {
			if taskIDs[key] == nil {
				taskIDs[key] = jsonrpc.Get(call().Result(), "taskId")
			}
			return taskIDs[key] != nil
		})
		params := fmt.Sprintf(`{"taskId":%s}`, taskIDs[key])
		return func() io.Reader {
			var body *bufio.Reader
			bridgetest.WaitUntil(t, "the task ends", func() bool {
				body = bufio.NewReader(c.Modern(core.MethodGetTask, params, tasksCapability).Body)
				start, _ := body.Peek(body.Size())
				return !bytes.Contains(start, []byte(`"working"`))
			})
			return body
		}
	}
}

func prepareA2A(method string) func(*testing.T, *bridgetest.Process, int) func() io.Reader {
	return func(t *testing.T, p *bridgetest.Process, size int) func() io.Reader {
		c := &bridgetest.Client{T: t, URL: p.URL + "/a2a"}
		params := fmt.Sprintf(`{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"text":"large bytes=%d"}]}}`, size)
		return func() io.Reader { return c.Post(bridgetest.Request(method, params)).Body }
	}
}

// prepareGRPC returns a prepare function for a method. It speaks gRPC over plain HTTP/2, as
// the library's client would hold each response whole.
func prepareGRPC(method string) func(*testing.T, *bridgetest.Process, int) func() io.Reader {
	return func(t *testing.T, p *bridgetest.Process, size int) func() io.Reader {
		card, err := a2a.ReadCard([]byte((&bridgetest.Client{T: t, URL: p.URL + a2a.CardPath}).Do(http.MethodGet, "").Text()))
		bridgetest.Must(t, err)
		address := card.Interfaces[slices.IndexFunc(card.Interfaces, func(i a2a.Interface) bool { return i.Binding == a2a.BindingGRPC })].URL
		part := &pb.Part{Content: &pb.Part_Text{Text: fmt.Sprint("large bytes=", size)}}
		message, err := proto.Marshal(&pb.SendMessageRequest{Message: &pb.Message{MessageId: "m", Role: pb.Role_ROLE_USER, Parts: []*pb.Part{part}}})
		bridgetest.Must(t, err)
		frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
		transport := &http.Transport{Protocols: new(http.Protocols)}
		transport.Protocols.SetUnencryptedHTTP2(true)
		t.Cleanup(transport.CloseIdleConnections)
		return func() io.Reader {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+address+method, bytes.NewReader(frame))
			bridgetest.Must(t, err)
			request.Header.Set("Content-Type", "application/grpc")
			response, err := transport.RoundTrip(request) //nolint:bodyclose // the test's context closes it
			bridgetest.Must(t, err)
			return response.Body
		}
	}
}

func listLargeResultPaths() []largeResultPath {
	withGRPC := startOnChild("modern", "mcp2a2a", "--grpc-listen", "127.0.0.1:0")
	return []largeResultPath{
		{"legacy to legacy", startOnChild("legacy", "stdio2http"), prepareLegacyCall},
		{"legacy to modern", startOnChild("modern", "stdio2http"), prepareLegacyCall},
		{"modern to modern", startOnChild("modern", "stdio2http"), prepareModernCall},
		{"modern to legacy", startOnChild("legacy", "stdio2http"), prepareModernCall},
		{"modern to remote", startOnRemote, prepareModernCall},
		{"JSON batch", startOnChild("legacy", "stdio2http"), prepareJSONBatch},
		{"task", startOnChild("legacy", "stdio2http", "--task-after", "1ms"), prepareTaskGet("large")},
		{"merged task", func(t *testing.T, flags ...string) *bridgetest.Process {
			return startMerged(t, append(flags, "--task-after", "1ms")...)
		}, prepareTaskGet("a__large")},
		{"A2A", startOnChild("legacy", "mcp2a2a"), prepareA2A("SendMessage")},
		{"A2A stream", startOnChild("modern", "mcp2a2a"), prepareA2A("SendStreamingMessage")},
		{"gRPC", withGRPC, prepareGRPC(pb.A2AService_SendMessage_FullMethodName)},
		{"gRPC stream", withGRPC, prepareGRPC(pb.A2AService_SendStreamingMessage_FullMethodName)},
	}
}

func startWithBudget(t *testing.T, start startFunc) *bridgetest.Process {
	return start(t, "--max-in-flight", fmt.Sprint(*largeBudgetMiB, "MiB"), "--store-size", "4GiB")
}

// testLargeResults fetches one result, and then -large-results at once.
func testLargeResults(t *testing.T, path largeResultPath) {
	p := startWithBudget(t, path.start)
	_, err := io.Copy(io.Discard, path.prepare(t, p, 1)())
	bridgetest.Must(t, err)
	before := readPeakMemory(t, p)
	for _, step := range []struct{ count, limitMiB int }{{1, 100}, {*largeResultCount, *largeBudgetMiB + 128}} {
		var fetches []func() io.Reader
		for range step.count {
			fetches = append(fetches, path.prepare(t, p, largeResultSize))
		}
		var calls sync.WaitGroup
		for _, fetch := range fetches {
			calls.Go(func() {
				if size, err := io.Copy(io.Discard, fetch()); size < largeResultSize || err != nil {
					t.Errorf("read %d bytes: %v", size, err)
				}
			})
		}
		calls.Wait()
		assertAddedMemory(t, fmt.Sprint(step.count, " results"), readPeakMemory(t, p)-before, step.limitMiB)
	}
}

func assertAddedMemory(t *testing.T, cause string, addedMiB, limitMiB int) {
	t.Helper()
	t.Logf("%s added %d MiB", cause, addedMiB)
	if addedMiB > limitMiB {
		t.Errorf("want at most %d MiB", limitMiB)
	}
}

func TestLargeResultsStayWithinTheBudget(t *testing.T) {
	t.Parallel()
	for _, path := range listLargeResultPaths() {
		t.Run(path.name, func(t *testing.T) { testLargeResults(t, path) })
	}
}

func TestJSONBatchHasItsLargeResultsWhole(t *testing.T) {
	t.Parallel()
	const patternCount = 30_000 // several chunks
	s := newMCPClient(t, startOnChild("legacy", "stdio2http")(t)).Initialize(core.Version20250326, "{}")
	call := bridgetest.Request(core.MethodCallTool, formatLargeCall("large", patternCount*len(testserver.Pattern)))
	array, err := jsonrpc.Validate([]byte(s.Post("["+call+`,{"jsonrpc":"2.0","id":2,"method":"ping"},`+call+"]", "Accept: application/json").Text()))
	bridgetest.Must(t, err)
	assertEqual(t, "responses", len(slices.Collect(jsonrpc.Elements(array))), 3)
	assertEqual(t, "whole results", bytes.Count(array, []byte(`"`+strings.Repeat(testserver.Pattern, patternCount)+`"`)), 2)
}

// The readers that hold memory are disconnected, and so the one that reads gets its result.
func TestStalledReadersStayWithinTheBudget(t *testing.T) {
	t.Parallel()
	for _, path := range listLargeResultPaths() {
		if !slices.Contains([]string{"legacy to legacy", "modern to legacy", "gRPC"}, path.name) {
			continue
		}
		t.Run(path.name, func(t *testing.T) {
			t.Parallel()
			p := startWithBudget(t, path.start)
			_, err := io.Copy(io.Discard, path.prepare(t, p, 1)())
			bridgetest.Must(t, err)
			before := readPeakMemory(t, p)
			var calls sync.WaitGroup
			for range *stalledReaderCount {
				fetch := path.prepare(t, p, largeResultSize)
				calls.Go(func() { _, _ = io.CopyN(io.Discard, fetch(), 1<<20) }) // it may be disconnected before that
			}
			calls.Wait()
			if size, err := io.Copy(io.Discard, path.prepare(t, p, largeResultSize)()); size < largeResultSize || err != nil {
				t.Errorf("read %d bytes: %v", size, err)
			}
			assertAddedMemory(t, fmt.Sprint(*stalledReaderCount, " stalled readers"), readPeakMemory(t, p)-before, *largeBudgetMiB+128)
		})
	}
}
