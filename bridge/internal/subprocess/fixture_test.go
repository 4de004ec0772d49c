//go:build unix

package subprocess

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestMain(m *testing.M) { mcptest.Main(m) }

// evalScript is a server that runs the shell code in the file that a request names, with the
// request's id in $id. Its function respond writes a result.
const evalScript = `respond() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$1"; }
while read -r line; do
	case $line in *'"method":"eval"'*) ;; *) continue;; esac
	id=${line#*\"id\":}; id=${id%%[,\}]*}
	path=${line#*\"path\":\"}; . "${path%%\"*}"
done`

// fixture is a pool of evalScript children, and its log.
type fixture struct {
	*Pool
	t     *testing.T
	stats core.Stats

	logMu sync.Mutex
	log   bytes.Buffer
}

// startPool runs prelude, which is shell code, before each child's evalScript.
func startPool(t *testing.T, prelude string, options Options, editTimings ...func(*timings)) *fixture {
	t.Helper()
	f := &fixture{t: t}
	options.Command = []string{"sh", "-c", prelude + "\n" + evalScript}
	options.Logger, options.Stats = slog.New(slog.NewTextHandler(f, nil)), &f.stats
	timings := defaultTimings
	timings.minDisposableIdle = 0
	for _, edit := range editTimings {
		edit(&timings)
	}
	var err error
	f.Pool, err = newPool(options, timings)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	return f
}

func (f *fixture) Write(p []byte) (int, error) {
	f.logMu.Lock()
	defer f.logMu.Unlock()
	return f.log.Write(p)
}

func (f *fixture) readLog() string {
	f.logMu.Lock()
	defer f.logMu.Unlock()
	return f.log.String()
}

func (f *fixture) waitForLog(text string) {
	f.t.Helper()
	waitUntil(f.t, "the log has "+text, func() bool { return strings.Contains(f.readLog(), text) })
}

func (f *fixture) countSpares() (count int) {
	for _, c := range f.listChildren() {
		if c.isSpare() {
			count++
		}
	}
	return count
}

func waitUntil(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(mcptest.Timeout); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// testSession is a connection to a child, with its [core.Client] and [core.Session].
type testSession struct {
	core.NopClient
	t          *testing.T
	id         string
	conn       core.Conn
	disposable bool
	closed     atomic.Bool
}

func (s *testSession) ID() string         { return s.id }
func (s *testSession) IsDisposable() bool { return s.disposable }
func (s *testSession) Closed(error)       { s.closed.Store(true) }

func (f *fixture) tryConnectSession(id string, disposable bool, secrets ...string) (s *testSession, err error) {
	s = &testSession{t: f.t, id: id, disposable: disposable}
	s.conn, err = f.Connect(f.t.Context(), core.Caller{Session: s, Env: secrets}, s)
	return s, err
}

func (f *fixture) connectSession(id string, disposable bool, secrets ...string) *testSession {
	f.t.Helper()
	s, err := f.tryConnectSession(id, disposable, secrets...)
	if err != nil {
		f.t.Fatal(err)
	}
	return s
}

// start makes a call that runs shell code in the child.
func (s *testSession) start(code string) *mcptest.Sink {
	s.t.Helper()
	path := s.t.TempDir() + "/code"
	if err := os.WriteFile(path, []byte(code), 0o600); err != nil {
		s.t.Fatal(err)
	}
	sink := mcptest.NewSink()
	request := core.NewRequest("eval", fmt.Appendf(nil, `{"path":%s}`, jsonrpc.String(path)))
	if err := s.conn.Call(core.Call{ID: core.NewCallID(), Session: s.id, Request: request, Sink: sink, Token: sink.Token}); err != nil {
		s.t.Fatal(err)
	}
	return sink
}

func (s *testSession) getPID() string {
	s.t.Helper()
	return string(s.start("respond $$").Expect(s.t, `"result"`).Result)
}
