package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestCutStreamsResumeExactly(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "", "")
	s := openSession(c)
	s.CallTool("count", `{"n":1000,"text":"other"}`)
	r, random := s.CallTool("count", `{"n":1000,"text":"mine"}`), rand.New(rand.NewPCG(1, 2))
	for step := 1; step <= 1000; step++ {
		m := r.Next()
		assertEqual(t, "event", fmt.Sprintf("%s %s", textAt(m.Params, "message"), jsonrpc.Get(m.Params, "progress")), fmt.Sprint("mine ", step))
		if random.IntN(25) == 0 {
			r.Cut()
			r = s.Resume(r.LastEventID).Expect(http.StatusOK)
		}
	}
	assertContains(t, string(r.Next().Result), "mine")
	assertEqual(t, "what follows", r.Next(), nil)
	s.Resume(r.LastEventID).Expect(http.StatusNoContent)
}

func TestSilentCallSurvivesCuts(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "", "")
	s := openSession(c)
	r := s.CallTool("count", `{"ms":3000,"text":"done"}`)
	for range 2 { // the second cursor comes from a resume that brought nothing new
		if event, _ := r.Event(); len(event.Data) > 0 {
			assertContains(t, string(event.Data), "done") // a slow machine
			return
		}
		r.Cut()
		r = s.Resume(r.LastEventID).Expect(http.StatusOK)
	}
	assertEqual(t, "result", r.ToolText(), "done")
	assertEqual(t, "runs", countSeen(s, "count"), "1")
}

func readPrimingEvent(r *bridgetest.Response) *bridgetest.Response {
	r.Event()
	return r
}

func TestForeignAndExpiredCursorsAreRejected(t *testing.T) {
	t.Parallel()
	_, c := serveFixture(t, "--retention 300ms", "")
	s, other := openSession(c), openSession(c)
	cursor := readPrimingEvent(s.CallTool("pid", "{}")).LastEventID
	other.CallTool("pid", "{}").Result()
	other.Resume(cursor).Expect(http.StatusBadRequest)
	s.Resume("nonsense").Expect(http.StatusBadRequest)
	bridgetest.WaitUntil(t, "the cursor expires", func() bool { return s.Resume(cursor).StatusCode != http.StatusOK })
	assertContains(t, s.Resume(cursor).Expect(http.StatusGone).Error().Message, "--retention")
	s.CallTool("pid", "{}").Result()
}

func TestKillAndRestart(t *testing.T) {
	t.Parallel()
	p, c := serveFixture(t, "", "")
	s := openSession(c)
	s.Post(bridgetest.Request("logging/setLevel", `{"level":"error"}`)).Result()
	s.Post(bridgetest.Request("resources/subscribe", `{"uri":"test://doc"}`)).Result()
	finished := readPrimingEvent(s.CallTool("count", `{"n":3,"text":"kept"}`))
	start := finished.LastEventID
	finished.Result()
	before := s.Resume(start).Text()
	cut := s.Post(`{"jsonrpc":"2.0","id":"mine","method":"tools/call","params":{"name":"count","arguments":{"n":1,"ms":600000},"_meta":{"progressToken":1}}}`)
	cut.Until(core.MethodProgress)

	p.Kill()
	p.Restart()
	assertEqual(t, "replay", s.Resume(start).Text(), before)
	end := s.Resume(cut.LastEventID).Next()
	assertEqual(t, "id", string(end.ID), `"mine"`)
	assertContains(t, end.Err().Message, "may have run")

	next := s.CallTool("log", `{"text":"hello"}`)
	assertEqual(t, "announcement", textAt(next.Next().Params, "level"), "warning")
	assertEqual(t, "replayed level", textAt(next.Next().Params, "level"), "error")
	assertEqual(t, "reruns", countSeen(s, "count"), "0")
	listening := s.Do(http.MethodGet, "")
	s.CallTool("change", "{}").Result()
	listening.Until(core.MethodResourceUpdated)
}

func TestKillDuringABatch(t *testing.T) {
	t.Parallel()
	p, c := serveFixture(t, "", "")
	s := c.Initialize(core.Version20250326, "{}")
	r := s.Post(`[{"jsonrpc":"2.0","id":"quick","method":"ping"},{"jsonrpc":"2.0","id":"slow","method":"tools/call","params":{"name":"count","arguments":{"ms":600000}}}]`)
	assertEqual(t, "first", string(r.Next().ID), `"quick"`)
	p.Kill()
	p.Restart()
	r = s.Resume(r.LastEventID)
	assertEqual(t, "second", string(r.Next().ID), `"slow"`)
	assertEqual(t, "what follows", r.Next(), nil)
}

func TestBusySessionStaysWithinTheStore(t *testing.T) {
	t.Parallel()
	p, c := serveFixture(t, "--store-size 4MiB", "-raw")
	quiet, busy := openSession(c), openSession(c)
	cursor := readPrimingEvent(quiet.CallTool("x", `{"mine":true}`)).LastEventID
	for range 100 {
		busy.CallTool("x", formatRawChunks(300<<10, `{"jsonrpc":"2.0","id":$ID,"result":{"text":"$PAD"}}`+"\n")).Result()
	}
	var size int64
	bridgetest.Must(t, filepath.Walk(p.DataDir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			size += info.Size()
		} else if errors.Is(err, fs.ErrNotExist) { // the bridge has deleted it since the listing
			return nil
		}
		return err
	}))
	if size > 5<<20 {
		t.Errorf("the store holds %d bytes", size)
	}
	assertContains(t, string(quiet.Resume(cursor).Result()), `"mine":true`)
}

func TestShutdownDrainsCalls(t *testing.T) {
	t.Parallel()
	p, c := serveFixture(t, "--drain 5s", "")
	s := openSession(c)
	interactiveCall, listening := s.CallTool("ask", "{}"), s.Do(http.MethodGet, "")
	inputRequest := interactiveCall.Until(core.MethodElicit)
	endless := readPrimingEvent(s.CallTool("count", `{"ms":600000}`))

	p.Signal(syscall.SIGTERM)
	bridgetest.WaitUntil(t, "the drain begins", func() bool { return s.Post(pingRequest).StatusCode == http.StatusServiceUnavailable })
	s.Respond(inputRequest, formatAcceptResult("in time"))
	assertEqual(t, "result", interactiveCall.ToolText(), "in time")
	for _, r := range []*bridgetest.Response{endless, listening} {
		event, more := r.Event()
		for more && event.Retry == 0 {
			event, more = r.Event()
		}
		assertEqual(t, "closed with retry", more, true)
	}
	assertEqual(t, "exit status", p.Wait(), 0)

	p.Restart()
	assertContains(t, s.Resume(endless.LastEventID).Error().Message, "may have run")
}

func TestDefaultStoreBelongsToItsAddressAndCommand(t *testing.T) {
	t.Parallel()
	address, state := "127.0.0.1:"+bridgetest.ReservePort(t), []string{"XDG_STATE_HOME=" + t.TempDir()}
	start := func(fixtureFlags ...string) *bridgetest.Process {
		return bridgetest.StartWithEnv(t, state, append([]string{"stdio2http", "--listen", address, "--data-dir=", "--", buildFixture(t)}, fixtureFlags...)...)
	}
	p := start()
	s := openSession(&bridgetest.Client{T: t, URL: p.URL + "/mcp"})
	p.Kill()
	other := start("-raw")
	s.Post(pingRequest).Expect(http.StatusNotFound)
	other.Stop()
	start()
	s.Post(pingRequest).Result()
}

func TestAbandonedDefaultStoreExpires(t *testing.T) {
	t.Parallel()
	state := t.TempDir()
	start := func() *bridgetest.Process {
		return bridgetest.StartWithEnv(t, []string{"XDG_STATE_HOME=" + state}, "stdio2http", "--data-dir=", "--", buildFixture(t))
	}
	sessions := func() []string {
		found, err := filepath.Glob(filepath.Join(state, "agentbridge", "*", "*", "s-*"))
		bridgetest.Must(t, err)
		return found
	}
	p := start()
	openSession(&bridgetest.Client{T: t, URL: p.URL + "/mcp"})
	p.Stop()
	bridgetest.Must(t, os.Chtimes(sessions()[0], time.Time{}, time.Now().Add(-25*time.Hour)))
	start() // on another port, and so with another store
	bridgetest.WaitUntil(t, "the old session is deleted", func() bool { return len(sessions()) == 0 })
}
