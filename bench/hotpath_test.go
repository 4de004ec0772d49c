package bench_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/alloctest"
	"github.com/agentbridge/agentbridge/internal/app"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/internal/testserver"
)

// The test binary is its own child.
func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == "serve" {
		if testserver.Serve(os.Stdin, os.Stdout, testserver.Options{Era: testserver.Era(os.Args[2])}) != nil {
			os.Exit(1)
		}
		return
	}
	mcptest.Main(m)
}

// startBridge runs "bridge stdio2http --deny-tool x" in this process.
func startBridge(t testing.TB, child testserver.Era) *app.Service {
	return startBackend(t, app.DefaultChildConfig(os.Args[0], "serve", string(child)))
}

func startBackend(t testing.TB, backend app.BackendConfig) *app.Service {
	config := app.DefaultConfig(backend)
	config.Service.Listen.Options.Addr, config.Service.Store.Dir = "127.0.0.1:0", t.TempDir()
	config.Endpoint.Stack.Policy.Options.Deny = []string{"x"}
	service, err := app.Start(context.Background(), config)
	bridgetest.Must(t, err)
	t.Cleanup(func() { bridgetest.Must(t, service.Stop()) })
	return service
}

// hotPath is a pairing of eras, and a call to send through it.
type hotPath struct {
	name           string
	client         core.Era
	child          testserver.Era
	tool, args     string
	expectedText   string
	progressEvents int
}

const steps = 1000

var hotPaths = []hotPath{
	{"Call", core.Legacy, testserver.Legacy, "echo", `{"text":"hello"}`, "hello", 0},
	{"Progress", core.Legacy, testserver.Legacy, "count", fmt.Sprintf(`{"n":%d}`, steps), "counted", steps},
	{"ModernCall", core.Modern, testserver.Modern, "echo", `{"text":"hello"}`, "hello", 0},
	{"ModernProgress", core.Modern, testserver.Modern, "count", fmt.Sprintf(`{"n":%d}`, steps), "counted", steps},
	{"ModernToLegacy", core.Modern, testserver.Legacy, "echo", `{"text":"hello"}`, "hello", 0},
	{"LegacyToModern", core.Legacy, testserver.Modern, "echo", `{"text":"hello"}`, "hello", 0},
}

// newCaller returns a function that makes the call, over a socket, and checks its
// response without allocating.
func (p hotPath) newCaller(t testing.TB) func() { return p.newCallerOf(t, startBridge(t, p.child)) }

func (p hotPath) newCallerOf(t testing.TB, service *app.Service) func() {
	address := service.Addr().String()
	meta, headers := `"progressToken":1`, []string{"Mcp-Protocol-Version: " + core.Version20260728, "Mcp-Method: tools/call", "Mcp-Name: " + p.tool}
	if p.client == core.Legacy {
		headers = (&bridgetest.Client{T: t, URL: "http://" + address + "/mcp"}).Initialize(core.Version20251125, "{}").Headers
	} else {
		meta += fmt.Sprintf(`,%q:%q,%q:{"elicitation":{},"extensions":{%q:{}}}`, core.MetaVersion, core.Version20260728, core.MetaCapabilities, core.ExtensionTasks)
	}
	body := bridgetest.Request("tools/call", fmt.Sprintf(`{"name":%q,"arguments":%s,"_meta":{%s}}`, p.tool, p.args, meta))
	request := fmt.Appendf(nil, "POST /mcp HTTP/1.1\r\nHost: %s\r\nAccept: application/json, text/event-stream\r\nContent-Type: application/json\r\n%s\r\nContent-Length: %d\r\n\r\n%s",
		address, strings.Join(headers, "\r\n"), len(body), body)
	conn, err := net.Dial("tcp", address)
	bridgetest.Must(t, err)
	t.Cleanup(func() { conn.Close() })

	buf, expectedText := make([]byte, 1<<20), []byte(p.expectedText)
	call := func() {
		_, err := conn.Write(request)
		var n, read int
		for ; err == nil && !isComplete(buf[:read]); read += n {
			n, err = conn.Read(buf[read:])
		}
		if reply := buf[:read]; err != nil || !bytes.Contains(reply, expectedText) || bytes.Count(reply, []byte("notifications/progress")) != p.progressEvents {
			t.Fatalf("%v: %.1000s", err, reply)
		}
	}
	const warmUpCalls = 20 // they fill the pools
	call()
	sizeBefore := service.Store.Size()
	for range warmUpCalls {
		call()
	}
	// Only a legacy client can resume, so only its events are stored.
	const minEventSize = len(`{"jsonrpc":"2.0","id":1,"result":{}}`)
	growth, minGrowth := int(service.Store.Size()-sizeBefore), warmUpCalls*(p.progressEvents+1)*minEventSize
	if p.client == core.Legacy && growth < minGrowth || p.client == core.Modern && growth > 0 {
		t.Fatalf("the store grew by %d bytes in %d calls; want at least %d for a legacy client, and 0 for a modern one", growth, warmUpCalls, minGrowth)
	}
	return call
}

// isComplete reports whether an HTTP response has been read to its end.
func isComplete(response []byte) bool {
	head, body, found := bytes.Cut(response, []byte("\r\n\r\n"))
	_, length, sized := bytes.Cut(head, []byte("Content-Length: "))
	if !found || !sized {
		return bytes.HasSuffix(body, []byte("\r\n0\r\n\r\n"))
	}
	length, _, _ = bytes.Cut(length, []byte("\r"))
	n, err := fasthttp.ParseUint(length)
	return err == nil && len(body) == n
}

// BenchmarkHotPath covers the HTTP request, the child's pipe, the log and the
// reply. An operation is a call or, where it has them, one progress event.
func BenchmarkHotPath(b *testing.B) {
	for _, p := range hotPaths {
		b.Run(p.name, func(b *testing.B) {
			call, n := p.newCaller(b), 0
			b.ReportAllocs()
			for b.Loop() {
				if n%max(p.progressEvents, 1) == 0 {
					call()
				}
				n++
			}
		})
	}
}

func skipUnderRaceDetector(t *testing.T) {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector empties pools at random")
	}
}

func TestHotPathDoesNotAllocate(t *testing.T) {
	skipUnderRaceDetector(t)
	for _, p := range hotPaths {
		t.Run(p.name, func(t *testing.T) {
			runs, allowed := 2000, 0.0
			if p.progressEvents > 0 {
				runs, allowed = 50, steps/100 // a stream costs a few to start; its events, none
			}
			if allocs := alloctest.Count(runs, allowed, p.newCaller(t)); allocs > allowed {
				t.Errorf("%v allocations a call", allocs)
			}
		})
	}
}
