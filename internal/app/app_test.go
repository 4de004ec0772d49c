package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/internal/status"
	"github.com/agentbridge/agentbridge/internal/testserver"
)

// The test binary is its own stdio server.
func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == "testserver" {
		_ = testserver.Serve(os.Stdin, os.Stdout, testserver.Options{Era: testserver.Era(os.Args[2])}) // a failure shows in the test
		return
	}
	mcptest.Main(m)
}

func newTestConfig(t *testing.T, backend BackendConfig) Config {
	config := DefaultConfig(backend)
	config.Service.Listen.Options.Addr, config.Service.Store.Dir = "127.0.0.1:0", t.TempDir()
	return config
}

func newTestChild(era testserver.Era) *ChildConfig {
	return DefaultChildConfig(os.Args[0], "testserver", string(era))
}

// fakeBackend is both a BackendConfig and its Backend.
type fakeBackend struct {
	RemoteConfig
	mcptest.Server
	onClose func() error
}

func (*fakeBackend) Kind() BackendKind                    { return KindChild }
func (*fakeBackend) Validate() error                      { return nil }
func (b *fakeBackend) Open(Dependencies) (Backend, error) { return b, nil }
func (b *fakeBackend) Close() error                       { return b.onClose() }

func TestValidateNamesTheFlag(t *testing.T) {
	for want, breakConfig := range map[string]func(*Config){
		"--max-rate":      func(c *Config) { c.Service.Listen.Options.MaxRate = 0 },
		"--retention":     func(c *Config) { c.Service.Store.Retention = 0 },
		"--fsync":         func(c *Config) { c.Service.Store.Fsync = "never" },
		"--store-prefix":  func(c *Config) { c.Service.Replicas.URL, c.Service.Replicas.Prefix = "redis://localhost", "{a}" },
		"--task-after":    func(c *Config) { c.Endpoint.Stack.TaskAfter = -1 },
		"--allow-tool is": func(c *Config) { c.Endpoint.Stack.Policy.Options.Allow = []string{} },
		"--deny-tool":     func(c *Config) { c.Endpoint.Stack.Policy.Options.Deny = []string{"{a|b}"} },
		"--max-sessions":  func(c *Config) { c.Endpoint.MCP.Options.MaxSessions = 0 },
		"--env":           func(c *Config) { c.Backend.(*ChildConfig).Env = []string{"=s3cret"} },
		"https://":        func(c *Config) { c.Backend = DefaultRemoteConfig("ftp://s3cret@localhost") },
		"an agent's URL":  func(c *Config) { c.Backend = DefaultAgentConfig() },
		"which agent it is": func(c *Config) {
			agents := DefaultAgentConfig("http://localhost:1", "http://localhost:2")
			agents.Upstream.Headers, c.Backend = []string{"X-Key: s3cret"}, agents
		},
	} {
		config := DefaultConfig(DefaultChildConfig("server"))
		bridgetest.Must(t, config.Validate())
		breakConfig(&config)
		err := config.Validate()
		if !errors.As(err, new(*UsageError)) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("got %v, want a usage error with %q", err, want)
		}
	}
}

func TestLifecycleDrainsTwiceAndClosesInReverse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lifecycle Lifecycle
		var mu sync.Mutex
		var events []string
		start := time.Now()
		for i, name := range []string{"frontend", "tasks"} {
			lifecycle.OnDrain(func(context.Context) {
				time.Sleep(time.Duration(i+1) * time.Second)
				mu.Lock()
				defer mu.Unlock()
				events = append(events, fmt.Sprint("drain ", name, " ", time.Since(start)))
			})
			lifecycle.OnClose(func() error { return errors.New(name) })
		}
		lifecycle.Drain(t.Context())
		if want := []string{"drain frontend 1s", "drain tasks 2s", "drain frontend 3s", "drain tasks 5s"}; !slices.Equal(events, want) {
			t.Errorf("got %q, want %q", events, want)
		}
		if first, second := lifecycle.Close(), lifecycle.Close(); fmt.Sprint(first) != "tasks\nfrontend" || second != nil {
			t.Errorf("Close returned %q, and then %v", first, second)
		}
	})
}

func TestStopFinishesCallsBeforeItClosesTheBackend(t *testing.T) {
	backend := &fakeBackend{Results: map[string]string{
		core.MethodDiscover: `{"supportedVersions":["2026-07-28"],"capabilities":{"tools":{}}}`, core.MethodListTools: `{"tools":[]}`,
	}}
	config := newTestConfig(t, backend)
	config.Service.Listen.Options.DrainTimeout = mcptest.Timeout
	service, err := Start(t.Context(), config)
	bridgetest.Must(t, err)
	errClose := errors.New("close failed")
	var responded atomic.Bool
	backend.onClose = func() error {
		if !responded.Load() || eventstore.Unused(config.Service.Store.Dir) {
			t.Error("the backend closed before its call ended, or after the store")
		}
		return errClose
	}
	client := &bridgetest.Client{T: t, URL: service.URL() + "/mcp"}
	results, stopped := make(chan string, 1), make(chan error, 1)
	go func() { results <- client.Modern(core.MethodCallTool, `{"name":"slow"}`, "{}").ToolText() }()
	call := backend.TakeCall(t, core.MethodCallTool)
	go func() { stopped <- service.Stop() }()
	bridgetest.WaitUntil(t, "the drain has begun", func() bool {
		return strings.Contains((&bridgetest.Client{T: t, URL: service.URL() + "/readyz"}).Do("GET", "").Text(), "unavailable")
	})
	responded.Store(true)
	bridgetest.Must(t, core.Respond(call, []byte(`{"content":[{"type":"text","text":"finished"}]}`)))
	if result, err := mcptest.Receive(t, results), mcptest.Receive(t, stopped); result != "finished" || !errors.Is(err, errClose) {
		t.Errorf("the call returned %q, and Stop %v", result, err)
	}
}

func TestAFailedStartReleasesTheStoreAndTheAddress(t *testing.T) {
	config := newTestConfig(t, DefaultChildConfig("no-such-command"))
	config.Service.Listen.Options.Addr = "127.0.0.1:" + bridgetest.ReservePort(t)
	if _, err := Start(t.Context(), config); !strings.Contains(fmt.Sprint(err), "no-such-command") {
		t.Fatalf("Start returned %v", err)
	}
	config.Backend = newTestChild(testserver.Both)
	service, err := Start(t.Context(), config)
	bridgetest.Must(t, err)
	bridgetest.Must(t, service.Stop())
}

func TestStatusHasTheProbesResult(t *testing.T) {
	for era, want := range map[testserver.Era]string{testserver.Legacy: "MCP 2025-11-25, 2 tools", testserver.Modern: "MCP 2026-07-28, 2 tools"} {
		config := newTestConfig(t, newTestChild(era))
		config.StartupProbe, config.Endpoint.Stack.Policy.Options.Deny = true, []string{"large"}
		service, err := Start(t.Context(), config)
		bridgetest.Must(t, err)
		mcptest.Receive(t, service.monitor.probeDone)
		report, err := FetchStatus(t.Context(), StatusClientConfig{Address: service.Addr().String()})
		bridgetest.Must(t, errors.Join(err, service.Stop()))
		if server := report.Servers[0]; server.State != status.Up || !strings.HasSuffix(server.Info.String(), want) || report.SessionCount != 0 {
			t.Errorf("got %+v and %d sessions, want %s and none", server, report.SessionCount, want)
		}
	}
}

func TestStatusOfAnUnreachableServerOverAUnixSocket(t *testing.T) {
	dir, err := os.MkdirTemp("", "app") //nolint:usetesting // the path of a socket must be short
	bridgetest.Must(t, err)
	defer os.RemoveAll(dir)
	config := newTestConfig(t, DefaultRemoteConfig("http://127.0.0.1:"+bridgetest.ReservePort(t)+"/mcp?key=s3cret"))
	config.StartupProbe, config.Service.Listen.Options.Addr = true, "unix:"+filepath.Join(dir, "socket")
	service, err := Start(t.Context(), config)
	bridgetest.Must(t, err)
	mcptest.Receive(t, service.monitor.probeDone)
	report, err := FetchStatus(t.Context(), StatusClientConfig{Address: config.Service.Listen.Options.Addr})
	bridgetest.Must(t, errors.Join(err, service.Stop()))
	if server := report.Servers[0]; server.State != status.Down || !strings.Contains(server.Error, "refused") || strings.Contains(server.Error, "s3cret") {
		t.Errorf("got %+v", server)
	}
}

func TestFindSecrets(t *testing.T) {
	got := findSecrets(
		[]string{"server", "--api-key", "first-secret", "--token=second-secret", "--name", "not-a-secret", "postgres://ann:third-secret@db/shop"},
		[]string{"GITHUB_TOKEN=fourth-secret", "USE_AUTH=true", "MODE=production", "TOKEN_FILE=/run/secrets/token"})
	if want := []string{"GITHUB_TOKEN=fourth-secret", "api-key=first-secret", "token=second-secret", "PASSWORD=third-secret"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestDeriveEntryName(t *testing.T) {
	for name, want := range map[string]string{"mcp-servers/everything": "everything", "My \"Server\" 2": "my-server-2", "日本語": ""} {
		if got := deriveEntryName(name); got != want {
			t.Errorf("%q became %q, want %q", name, got, want)
		}
	}
}
