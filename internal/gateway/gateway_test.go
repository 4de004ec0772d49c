package gateway

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/app"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/config"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/internal/testserver"
)

// The test binary is its own stdio server.
func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == "testserver" {
		_ = testserver.Serve(os.Stdin, os.Stdout, testserver.Options{}) // a failure shows in the test
		return
	}
	mcptest.Main(m)
}

// testDecoder treats every top-level setting as restart-only, and any in an entry as --shared.
type testDecoder struct{ storeDir string }

func (d testDecoder) DecodeSettings(values []config.Setting) (Settings, error) {
	settings := DefaultSettings()
	settings.Service.Listen.Options.Addr, settings.Service.Store.Dir = "127.0.0.1:0", d.storeDir
	settings.RestartOnly = map[string]string{}
	for _, value := range values {
		settings.RestartOnly[value.Name] = value.Values[0]
	}
	return settings, nil
}

func (testDecoder) DecodeEntrySettings(defaults EntrySettings, _ config.Kind, values []config.Setting) (EntrySettings, error) {
	defaults.Endpoint.Stack.Shared = len(values) > 0
	return defaults, nil
}

// fixture is a gateway that the test reloads itself.
type fixture struct {
	t    *testing.T
	path string
	*reloader
}

// writeFile saves the config file. SERVER in it stands for the keys that run the test server.
func (f *fixture) writeFile(text string) {
	server := fmt.Sprintf(`"command": %q, "args": ["testserver"]`, os.Args[0])
	bridgetest.Must(f.t, os.WriteFile(f.path, []byte(strings.ReplaceAll(text, "SERVER", server)), 0o600))
}

func startFixture(t *testing.T, text string) *fixture {
	f := &fixture{t: t, path: filepath.Join(t.TempDir(), "config.json")}
	f.writeFile(text)
	loaded, err := Load(Source{Paths: []string{f.path}, Decoder: testDecoder{t.TempDir()}})
	bridgetest.Must(t, err)
	service, err := app.OpenService(t.Context(), loaded.Service, loaded.storeKey)
	bridgetest.Must(t, err)
	t.Cleanup(func() { bridgetest.Must(t, service.Close()) })
	f.reloader = newReloader(newGateway(service, loaded), loaded)
	bridgetest.Must(t, f.gateway.applyConfig(loaded))
	return f
}

func TestReloadRestartsOnlyChangedEntries(t *testing.T) {
	f := startFixture(t, `{"servers": {"same": {SERVER}, "env": {SERVER}, "tools": {SERVER}, "setting": {SERVER}, "removed": {SERVER}}}`)
	before := f.gateway.routes.Load().byName
	f.writeFile(`{"servers": {"added": {SERVER}, "same": {SERVER, "description": "moved"}, "env": {SERVER, "env": {"A": "1"}},
		"tools": {SERVER, "excludeTools": ["echo"]}, "setting": {SERVER, "bridge": {"shared": true}}}}`)
	f.reloadConfig(false)
	var got []string
	for _, e := range f.gateway.listEntries() {
		old := before[e.config.Name]
		got = append(got, fmt.Sprint(e.config.Name, ":", e == old))
		if old != nil && old.config.deriveStoreName() != e.config.deriveStoreName() {
			t.Errorf("%s lost its sessions", e.config.Name)
		}
	}
	if want := "[added:false same:true env:false tools:false setting:false]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
	if _, err := before["removed"].monitor.backend.ensureOpen(); err != core.ErrClosed { //nolint:errorlint // it is not wrapped
		t.Errorf("the removed entry's backend is not closed: %v", err)
	}
}

func TestReloadRejectsAFileWhole(t *testing.T) {
	f := startFixture(t, `{"bridge": {"listen": "1"}, "servers": {"a": {SERVER}}}`)
	routes := f.gateway.routes.Load()
	for name, text := range map[string]string{
		"a syntax error":         `{"servers": {"b": {SERVER}`,
		"a restart-only setting": `{"bridge": {"listen": "2"}, "servers": {"b": {SERVER}}}`,
		"a newly broken entry":   `{"bridge": {"listen": "1"}, "servers": {"a": {"command": "${NOT_SET}"}, "b": {SERVER}}}`,
	} {
		f.writeFile(text)
		if f.reloadConfig(true); f.gateway.routes.Load() != routes {
			t.Fatalf("a file with %s was applied", name)
		}
	}
}

func TestMonitorRetriesABrokenEntryWithBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		entry := &entryConfig{Name: "a", Err: os.ErrNotExist}
		m := startMonitor(newLazyBackend(app.Dependencies{}, entry))
		defer m.Close()
		countProbes := func(period time.Duration) (count int) {
			synctest.Wait()
			for end, last := time.Now().Add(period), m.lastResult.Load(); time.Now().Before(end); {
				time.Sleep(minProbeDelay / 4)
				synctest.Wait()
				if result := m.lastResult.Load(); result != last {
					count, last = count+1, result
				}
			}
			return count
		}
		if early, _, late := countProbes(20*time.Second), countProbes(5*time.Minute), countProbes(10*time.Minute); early != 3 || late < 8 || late > 13 {
			t.Errorf("%d probes in the first 20 seconds, and %d in ten later minutes", early, late)
		}
		last := m.lastResult.Load()
		m.retryIfBroken()
		if synctest.Wait(); m.lastResult.Load() == last || m.Err() == nil {
			t.Errorf("no probe ran on request, or the error is lost: %v", m.Err())
		}
	})
}

func TestIsSelfReference(t *testing.T) {
	listen := httpserve.Options{Addr: "0.0.0.0:9000", PublicURL: "https://example.com/tools/"}
	for target, want := range map[string]bool{
		"http://localhost:9000/mcp":          true,
		"http://[::1]:9000/a/sse/?key=1":     true,
		"https://example.com/tools/mcp":      true,
		"http://localhost:9000/another/mcp":  false,
		"http://localhost:90001/mcp":         false,
		"https://example.com/tools-test/mcp": false,
	} {
		for _, target := range []config.Target{{URL: target}, {Command: []string{"npx", "mcp-remote", target}}} {
			if got := isSelfReference(config.Entry{Name: "a", Target: target}, listen); got != want {
				t.Errorf("%+v: got %t", target, got)
			}
		}
	}
}

func TestAChildInheritsOnlyTheBaseVariables(t *testing.T) {
	t.Setenv("OTHER_SERVERS_KEY", "s3cret")
	t.Setenv("LANG", "C")
	entry := &entryConfig{Kind: config.Stdio, Env: map[string]string{"OWN": "1"}}
	child := entry.buildBackendConfig().(*app.ChildConfig)
	if env := fmt.Sprint(child.Options.Env, child.Env); strings.Contains(env, "s3cret") || !strings.Contains(env, "LANG=C") || !strings.Contains(env, "OWN=1") {
		t.Errorf("the environment is %s", env)
	}
}
