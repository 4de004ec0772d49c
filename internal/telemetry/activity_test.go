package telemetry_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/bridge"
	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/internal/status"
	"github.com/agentbridge/agentbridge/internal/telemetry"
)

func TestMain(m *testing.M) { mcptest.Main(m) }

type auditLine struct{ Server, Tool, Outcome, Session, Task string }

// startAudited returns telemetry, and a function that reads its audit log.
func startAudited(t *testing.T, logger *slog.Logger) (*telemetry.Telemetry, func() []auditLine) {
	path := filepath.Join(t.TempDir(), "audit")
	observed, err := telemetry.New(t.Context(), telemetry.Options{AuditLog: path, Logger: logger})
	bridgetest.Must(t, err)
	t.Cleanup(func() { observed.Close() })
	return observed, func() (lines []auditLine) {
		text, err := os.ReadFile(path)
		bridgetest.Must(t, err)
		if bytes.Contains(text, []byte("s3cret")) {
			t.Errorf("the audit log has a secret:\n%s", text)
		}
		for data := range bytes.Lines(text) {
			var line auditLine
			bridgetest.Must(t, json.Unmarshal(data, &line))
			lines = append(lines, line)
		}
		return lines
	}
}

func TestActivityListsSessionsCallsAndFailures(t *testing.T) {
	var log bytes.Buffer
	observed, readAudit := startAudited(t, slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})))
	server := &mcptest.Server{Results: map[string]string{core.MethodInitialize: "{}"}}
	var sessions []*mcptest.Session
	for _, name := range []string{"wiki", "orders"} { // as a session at /mcp does
		session := mcptest.Connect(t, observed.Layer(server, name), core.Caller{Identity: "token:ann"})
		session.ID = "s3cret-session"
		session.Start(core.MethodInitialize, `{"clientInfo":{"name":"Editor","version":"2"}}`).Expect(t, "result")
		sessions = append(sessions, session)
	}
	var sinks []*mcptest.Sink
	for _, tool := range []string{"first", "failing", "last"} {
		sinks = append(sinks, sessions[1].Start(core.MethodCallTool, `{"name":"`+tool+`","arguments":{"card":"s3cret"}}`))
	}
	server.TakeCall(t, core.MethodCallTool)
	bridgetest.Must(t, core.Rejectf(server.TakeCall(t, core.MethodCallTool), -32602, "bad card s3cret"))

	activity := observed.DescribeActivity()
	label := readAudit()[0].Session
	if s := activity.Sessions; activity.SessionCount != 1 || len(label) != 8 || s[0].Label != label || s[0].Client != "Editor 2" || !slices.Equal(s[0].Servers, []string{"orders", "wiki"}) {
		t.Errorf("the audit log has the label %q, and the sessions are %+v", label, s)
	}
	var tools []string
	for _, call := range activity.Calls {
		tools = append(tools, call.Tool+" "+call.Identity+" "+call.Session)
	}
	if slices.Sort(tools); !slices.Equal(tools, []string{"first token:ann " + label, "last token:ann " + label}) {
		t.Errorf("the calls in flight are %+v", activity.Calls)
	}
	if f := activity.Failures; len(f) != 1 || f[0].Tool != "failing" || f[0].Code != -32602 || f[0].Session != label {
		t.Errorf("the failures are %+v", f)
	}

	sessions[0].Close()
	server.LastConn().Fail(core.ErrClosed)
	for _, sink := range sinks {
		sink.Expect(t, "error")
	}
	if after := observed.DescribeActivity(); after.SessionCount != 0 || after.CallCount != 0 {
		t.Errorf("after both connections ended: %+v", after)
	}
	for _, want := range []string{
		`"session opened" session=` + label + ` server=wiki client="Editor 2"`,
		`"call ended" session=` + label + " server=orders method=tools/call tool=failing outcome=error",
		`"session closed" session=` + label + " server=orders",
	} {
		if !strings.Contains(log.String(), want) {
			t.Errorf("the log lacks %s:\n%s", want, &log)
		}
	}
	if all := fmt.Sprint(activity, &log); strings.Contains(all, "s3cret") {
		t.Errorf("a secret was recorded: %s", all)
	}
}

func TestActivityIsCutButCountedExactly(t *testing.T) {
	observed, _ := startAudited(t, nil)
	layer := observed.Layer(new(mcptest.Server), "orders")
	const count = 300
	for i := range count {
		session := mcptest.Connect(t, layer, core.Caller{})
		session.ID = fmt.Sprint("session-", i)
		session.Start(core.MethodCallTool, `{"name":"wait"}`)
	}
	a := observed.DescribeActivity()
	if a.SessionCount != count || a.CallCount != count || len(a.Sessions) != status.MaxSessions || len(a.Calls) != status.MaxCalls {
		t.Errorf("got %d of %d sessions, and %d of %d calls", len(a.Sessions), a.SessionCount, len(a.Calls), a.CallCount)
	}
}

func BenchmarkDescribeActivity(b *testing.B) {
	observed, err := telemetry.New(b.Context(), telemetry.Options{})
	bridgetest.Must(b, err)
	defer observed.Close()
	layer := observed.Layer(&mcptest.Server{Results: map[string]string{core.MethodPing: "{}"}}, "orders")
	for i := range 20_000 {
		conn, err := layer.Connect(b.Context(), core.Caller{}, core.NopClient{})
		bridgetest.Must(b, err)
		bridgetest.Must(b, conn.Call(core.Call{Session: fmt.Sprint("session-", i), Request: core.NewRequest(core.MethodPing, nil), Sink: new(fixture)}))
	}
	for b.Loop() {
		observed.DescribeActivity()
	}
}

func TestHistoryHasRateAndPercentiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		observed, _ := startAudited(t, nil)
		server := new(mcptest.Server)
		session := mcptest.Connect(t, observed.Layer(server, "orders"), core.Caller{})
		for i := range 100 {
			session.Start(core.MethodCallTool, `{"name":"a"}`)
			duration, result := 3*time.Millisecond, "{}"
			if i < 2 {
				duration, result = 400*time.Millisecond, `{"isError":true}`
			}
			time.Sleep(duration)
			bridgetest.Must(t, core.Respond(server.TakeCall(t, core.MethodCallTool), []byte(result)))
		}
		time.Sleep(2 * status.SampleInterval)
		history := observed.DescribeActivity().History
		isNear := func(got, want float64) bool { return math.Abs(got/want-1) < 0.125 }
		if len(history) != 2 || history[0].Calls != 100 || history[0].Failures != 2 || !isNear(history[0].P50Millis, 3) || !isNear(history[0].P99Millis, 400) || history[1].Calls != 0 {
			t.Errorf("the history is %+v", history)
		}
		time.Sleep(time.Hour)
		if n := len(observed.DescribeActivity().History); n != status.MaxSamples {
			t.Errorf("%d samples are kept", n)
		}
	})
}

func TestATasksEndIsAuditedOnce(t *testing.T) {
	const id = `"taskId":"s3cret-task"`
	type steps struct {
		create, endInLayer func()
		respond            func(method, result string)
		server             *mcptest.Server
	}
	for name, test := range map[string]struct {
		run  func(steps)
		want string
	}{
		"the bridge runs it": {func(s steps) {
			s.create()
			s.endInLayer()
			s.respond(core.MethodGetTask, `{"status":"completed"}`)
		}, "task tool_error"},
		"it ends before its creation is seen": {func(s steps) {
			s.endInLayer()
			s.create()
			s.respond(core.MethodGetTask, `{"status":"completed"}`)
		}, "tool_error task"},
		"the server runs it": {func(s steps) {
			s.create()
			s.respond(core.MethodGetTask, `{"status":"working"}`)
			s.respond(core.MethodGetTask, `{"status":"failed","error":{"code":1}}`)
			s.respond(core.MethodGetTask, `{"status":"failed","error":{"code":1}}`)
		}, "task error"},
		"only its result is fetched": {func(s steps) {
			s.create()
			s.respond(core.MethodTaskResult, `{"content":[]}`)
		}, "task ok"},
		"the server announces its end": {func(s steps) {
			s.create()
			s.server.LastConn().Client.Deliver(core.NewNotification(core.MethodTaskStatus, []byte(`{`+id+`,"status":"cancelled"}`)))
		}, "task cancelled"},
	} {
		t.Run(name, func(t *testing.T) {
			observed, readAudit := startAudited(t, nil)
			server := &mcptest.Server{Results: map[string]string{core.MethodCallTool: `{"task":{` + id + `}}`}}
			session := mcptest.Connect(t, observed.Layer(server, "orders"), core.Caller{Identity: "token:ann"})
			test.run(steps{
				server: server,
				create: func() { session.Start(core.MethodCallTool, `{"name":"refund"}`).Expect(t, id) },
				endInLayer: func() {
					observed.RecordTaskEnd("orders", bridge.TaskEnd{ID: "s3cret-task", Identity: "token:ann", Tool: "refund", Created: time.Now(), Response: core.NewResult([]byte(`{"isError":true}`))})
				},
				respond: func(method, result string) {
					server.SetResult(method, result)
					session.Start(method, "{"+id+"}").Expect(t, "result")
				},
			})
			lines := readAudit()
			if len(lines) != 2 || lines[0].Outcome+" "+lines[1].Outcome != test.want || lines[0].Task == "" || lines[0].Task != lines[1].Task || lines[0].Tool != lines[1].Tool {
				t.Errorf("got %+v, want the outcomes %s with one task label", lines, test.want)
			}
		})
	}
}
