//go:build unix

package stored

import (
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

var record = flag.Bool("record", false, "write the fixtures with the binary that BRIDGETEST_BINARY names")

const (
	// Both ports are below the ephemeral range. The listener on peerAddress also
	// keeps concurrent test processes from using listenAddress at once.
	peerAddress   = "127.0.0.1:18471"
	listenAddress = "127.0.0.1:18472"
	peerURL       = "http://" + peerAddress

	retention     = "876000h" // 100 years
	defaultToken  = "default-token-0123456789abcdef"
	legacyVersion = "2025-11-25"

	elicitationCapability = `{"elicitation":{"form":{}}}`
	tasksCapability       = `{"elicitation":{"form":{}},"extensions":{"io.modelcontextprotocol/tasks":{}}}`
)

// scenario is one kind of stored data.
type scenario struct {
	name string
	// args is the command line, without the flags that select the store.
	args []string
	// write makes the data. The bridge is killed when it returns.
	write func(*fixture)
	// verify checks it, through a bridge that was started on a copy.
	verify func(*fixture)
}

// fixture is one run of a scenario.
type fixture struct {
	t         *testing.T
	directory string            // in testdata
	saved     map[string]string // client.json
	peer      *fakePeer
	process   *bridgetest.Process
	usesRedis bool
}

// newFixture starts the fake peer and, except when recording, reads client.json.
func newFixture(t *testing.T, name string) *fixture {
	directory := filepath.Join(bridgetest.Root(), "e2e", "stored", "testdata", "format1", name)
	f := &fixture{t: t, directory: directory, saved: map[string]string{}, peer: newFakePeer(t)}
	// The command is an input to stored names, so it must hold no path.
	t.Setenv("PATH", filepath.Dir(bridgetest.Build(t, "./e2e/fixture"))+string(os.PathListSeparator)+os.Getenv("PATH"))
	bridgetest.Binary(t) // built before a test changes HOME, under which Go has its caches
	t.Setenv("BRIDGE_TOKEN", defaultToken)

	var listener net.Listener
	bridgetest.WaitUntil(t, peerAddress+" is free", func() bool {
		listener, _ = net.Listen("tcp", peerAddress)
		return listener != nil
	})
	server := &http.Server{Handler: f.peer}
	go server.Serve(listener) //nolint:errcheck // it fails when it is closed
	t.Cleanup(func() { server.Close() })

	if *record {
		bridgetest.Must(t, os.RemoveAll(directory))
		bridgetest.Must(t, os.MkdirAll(directory, 0o755))
		return f
	}
	content, err := os.ReadFile(filepath.Join(directory, "client.json"))
	bridgetest.Must(t, err)
	bridgetest.Must(t, json.Unmarshal(content, &f.saved))
	return f
}

func (f *fixture) startBridge(args []string, storeFlags ...string) {
	f.process = bridgetest.Start(f.t, slices.Concat(args[:1], []string{"--retention", retention}, storeFlags, args[1:])...)
}

// runOnDisk records or verifies a scenario whose bridge keeps its files under directory.
func (f *fixture) runOnDisk(s scenario, directory string, storeFlags ...string) {
	if !*record {
		f.restoreFiles(directory)
	}
	f.startBridge(s.args, storeFlags...)
	if !*record {
		s.verify(f)
		return
	}
	s.write(f)
	f.process.Kill()
	f.recordFiles(directory)
}

func (f *fixture) recordFiles(directory string) {
	bridgetest.Must(f.t, os.CopyFS(filepath.Join(f.directory, "files"), os.DirFS(directory)))
	f.recordClientState()
}

func (f *fixture) recordClientState() {
	content, err := json.MarshalIndent(f.saved, "", "  ")
	bridgetest.Must(f.t, err)
	bridgetest.Must(f.t, os.WriteFile(filepath.Join(f.directory, "client.json"), append(content, '\n'), 0o644))
}

// restoreFiles copies the fixture's files, with the private modes that git does not keep.
func (f *fixture) restoreFiles(directory string) {
	bridgetest.Must(f.t, os.CopyFS(directory, os.DirFS(filepath.Join(f.directory, "files"))))
	bridgetest.Must(f.t, filepath.WalkDir(directory, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() {
			return os.Chmod(path, 0o700)
		}
		return os.Chmod(path, 0o600)
	}))
}

// save adds a value to client.json.
func (f *fixture) save(key, value string) {
	f.t.Helper()
	if value == "" {
		f.t.Fatalf("the value to save as %q is empty", key)
	}
	f.saved[key] = value
}

// newClient returns a client of a path, with the default token.
func (f *fixture) newClient(path string, headers ...string) *bridgetest.Client {
	return &bridgetest.Client{T: f.t, URL: f.process.URL + path, Headers: append([]string{"Authorization: Bearer " + defaultToken}, headers...)}
}

// openSession initializes a 2025-11-25 session, and saves its id as key.
func (f *fixture) openSession(key, path string, headers ...string) *bridgetest.Client {
	session := f.newClient(path, headers...).Initialize(legacyVersion, elicitationCapability)
	for _, header := range session.Headers {
		if id, ok := strings.CutPrefix(header, "Mcp-Session-Id: "); ok {
			f.save(key, id)
		}
	}
	return session
}

// rejoinSession returns a client in the session that was saved as key.
func (f *fixture) rejoinSession(key, path string, headers ...string) *bridgetest.Client {
	return f.newClient(path, append(headers, "Mcp-Session-Id: "+f.saved[key], "Mcp-Protocol-Version: "+legacyVersion)...)
}

func (f *fixture) assertContains(what string, got []byte, parts ...string) {
	f.t.Helper()
	for _, part := range parts {
		if !strings.Contains(string(got), part) {
			f.t.Errorf("%s: %s is missing from %s", what, part, got)
		}
	}
}

func (f *fixture) assertEqual(what, got, want string) {
	f.t.Helper()
	if got != want {
		f.t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func textAt(value []byte, path ...string) string {
	return string(jsonrpc.Text(jsonrpc.Get(value, path...)))
}

func sendRequest(c *bridgetest.Client, method, paramsFormat string, args ...any) []byte {
	c.T.Helper()
	return c.Post(bridgetest.Request(method, fmt.Sprintf(paramsFormat, args...))).Result()
}

func callModernTool(c *bridgetest.Client, capabilities, name, arguments, moreParams string) []byte {
	c.T.Helper()
	return c.Modern("tools/call", fmt.Sprintf(`{"name":%q,"arguments":%s%s}`, name, arguments, moreParams), capabilities).Result()
}

// startModernTask returns the id of the task that a call becomes.
func startModernTask(c *bridgetest.Client, name, arguments string) string {
	c.T.Helper()
	return textAt(callModernTool(c, tasksCapability, name, arguments, ""), "taskId")
}

// waitForModernTask polls a task until it has the status, and returns it.
func waitForModernTask(c *bridgetest.Client, id, status string) (task []byte) {
	c.T.Helper()
	bridgetest.WaitUntil(c.T, "the task is "+status, func() bool {
		task = c.Modern("tasks/get", fmt.Sprintf(`{"taskId":%q}`, id), tasksCapability).Result()
		current := textAt(task, "status")
		if current != status && current != "working" {
			c.T.Fatalf("want the status %s: %s", status, task)
		}
		return current == status
	})
	return task
}
