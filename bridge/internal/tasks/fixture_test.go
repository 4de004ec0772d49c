package tasks

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestMain(m *testing.M) { mcptest.Main(m) }

const (
	exactResult   = `{"resultType":"complete","z":[],"n":9007199254740993,"f":1.10,"s":"<é>","isError":true}`
	declaresTasks = `{"extensions":{"` + core.ExtensionTasks + `":{}}}`
)

// fixture is the layer between a test and a fake server, on a real disk log.
type fixture struct {
	*testing.T
	options     Options
	diskOptions eventstore.DiskOptions
	directory   string
	isShared    bool
	caller      core.Caller

	store   *observedStore
	server  *mcptest.Server
	tasks   *Server
	session *mcptest.Session

	mu   sync.Mutex
	ends []string // what OnTaskEnd got
}

// runWithFakeClock runs test in a synctest bubble.
func runWithFakeClock(t *testing.T, era core.Era, test func(*fixture)) {
	// Pooled timers and channels must not cross the bubble's boundary. Two collections empty a sync.Pool.
	emptyPools := func() { runtime.GC(); runtime.GC() }
	emptyPools()
	defer emptyPools()
	synctest.Test(t, func(t *testing.T) { test(newFixture(t, era)) })
}

func newFixture(t *testing.T, era core.Era) *fixture {
	f := &fixture{T: t, directory: t.TempDir(), options: Options{Legacy: true}, caller: core.Caller{Identity: "ann", Era: era}}
	f.options.OnTaskEnd = func(end End) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.ends = append(f.ends, fmt.Sprintf(`"taskId":%q %s %s %s%s`, end.ID, end.Identity, end.Tool, end.Response.Result, end.Response.Error))
	}
	f.startLayer()
	t.Cleanup(f.stopLayer)
	return f
}

func (f *fixture) startLayer() {
	disk, err := eventstore.OpenDisk(f.directory, f.diskOptions)
	bridgetest.Must(f, err)
	f.store, f.server = &observedStore{Store: disk, isShared: f.isShared}, new(mcptest.Server)
	f.tasks = New(f.server, f.store, f.options)
	f.openSession()
}

func (f *fixture) openSession() {
	f.session = mcptest.Connect(f, f.tasks, f.caller)
	f.session.Capabilities = declaresTasks
}

func (f *fixture) stopLayer() {
	f.tasks.Close()
	for _, conn := range f.server.Conns() {
		conn.Close()
	}
	bridgetest.Must(f, f.store.Close())
}

func (f *fixture) restartLayer() {
	f.stopLayer()
	f.startLayer()
}

// startCall starts a call with the given members of params.
func (f *fixture) startCall(method, members string) *mcptest.Sink {
	return f.session.Start(method, "{"+members+"}")
}

// expectResponse makes a call, and checks its response with [mcptest.ExpectText].
func (f *fixture) expectResponse(method, members string, texts ...string) *core.Message {
	f.Helper()
	return f.startCall(method, members).Expect(f, texts...)
}

// relayCall makes a call that must reach the server, and responds to it there.
func (f *fixture) relayCall(method, members string, serverResponse *core.Message) (request, response *core.Message) {
	f.Helper()
	sink := f.startCall(method, members)
	call := f.server.TakeCall(f, method)
	call.Sink.Deliver(serverResponse)
	return call.Request, sink.Expect(f)
}

// startTask returns the params member that names a new task, and the server's call.
func (f *fixture) startTask() (string, core.Call) {
	f.Helper()
	var id []byte
	if f.caller.Era == core.Legacy {
		id = jsonrpc.Get(f.expectResponse(core.MethodCallTool, `"name":"slow","task":{"ttl":1},"_meta":{"progressToken":"mine"}`).Result, "task", "taskId")
	} else {
		id = jsonrpc.Get(f.expectResponse(core.MethodCallTool, `"name":"slow"`, `"resultType":"task"`).Result, "taskId")
	}
	return fmt.Sprintf(`"taskId":%s`, id), f.server.TakeCall(f, core.MethodCallTool)
}

func (f *fixture) expectCallCount(want int) {
	f.Helper()
	synctest.Wait()
	if got := f.server.CountReceived(core.MethodCallTool); got != want {
		f.Errorf("the server got %d calls, want %d", got, want)
	}
}

func advanceClock(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func newResult(json string) *core.Message { return core.NewResult([]byte(json)) }

// observedStore counts reads of streams, and can pose as a shared store.
type observedStore struct {
	eventstore.Store
	isShared  bool
	readCount atomic.Int64
}

func (s *observedStore) Shared() eventstore.SharedStore {
	if !s.isShared {
		return nil
	}
	return unusedSharedStore
}

// With one node and modern tasks, no method of a shared store is called.
var unusedSharedStore eventstore.SharedStore = struct{ eventstore.SharedStore }{}

func (s *observedStore) Open(ctx context.Context, name string) (eventstore.Journal, error) {
	journal, err := s.Store.Open(ctx, name)
	return observedJournal{journal, s}, err
}

type observedJournal struct {
	eventstore.Journal
	store *observedStore
}

func (j observedJournal) Read(stream eventstore.StreamID, after eventstore.Seq) (eventstore.Cursor, error) {
	j.store.readCount.Add(1)
	return j.Journal.Read(stream, after)
}
