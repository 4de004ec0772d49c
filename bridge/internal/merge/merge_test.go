package merge

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func newMerged(t testing.TB, entries ...Entry) *Server {
	t.Helper()
	merge := New(Options{Logger: slog.New(slog.DiscardHandler)})
	if err := merge.Set(entries); err != nil {
		t.Fatal(err)
	}
	return merge
}

// newFakeEntry returns an entry whose lists show its name.
func newFakeEntry(name string) (Entry, *mcptest.Server) {
	server := &mcptest.Server{Results: map[string]string{
		"initialize":               `{"instructions":"Use ` + name + `."}`,
		"server/discover":          `{"instructions":"Use ` + name + `."}`,
		"logging/setLevel":         `{}`,
		"tools/list":               `{"tools":[{"name":"x__y","n":9007199254740993}]}`,
		"prompts/list":             `{"prompts":[{"name":"greet"}]}`,
		"tasks/list":               `{"tasks":[{"taskId":"1"}]}`,
		"resources/list":           `{"resources":[{"uri":"mem://` + name + `"},{"uri":"mem://both"}]}`,
		"resources/templates/list": `{"resourceTemplates":[{"uriTemplate":"t` + name + `://items/{id}"}]}`,
		"resources/read":           `{"from":"` + name + `"}`,
		"completion/complete":      `{"from":"` + name + `"}`,
	}}
	return Entry{Name: name, Server: server}, server
}

func openSession(t *testing.T, merge *Server, era core.Era, expectedTexts ...string) *mcptest.Session {
	t.Helper()
	session := mcptest.Connect(t, merge, core.Caller{Era: era})
	if era == core.Modern {
		session.Start("server/discover", `{}`).Expect(t, expectedTexts...)
	} else {
		session.Start("initialize", `{"protocolVersion":"2025-11-25","capabilities":{"roots":{}}}`).Expect(t, expectedTexts...)
		_ = session.Send(core.NewNotification(core.MethodInitialized, nil))
	}
	synctest.Wait()
	return session
}

// runWithTwoEntries runs a test in each era over the entries a and b.
func runWithTwoEntries(t *testing.T, test func(t *testing.T, session *mcptest.Session, a, b *mcptest.Server), eras ...core.Era) {
	for _, era := range eras {
		synctest.Test(t, func(t *testing.T) {
			entryA, a := newFakeEntry("a")
			entryB, b := newFakeEntry("b")
			test(t, openSession(t, newMerged(t, entryA, entryB), era, "Use a.", "Use b."), a, b)
		})
	}
}

func TestMergeRoutesByPrefix(t *testing.T) {
	runWithTwoEntries(t, func(t *testing.T, s *mcptest.Session, a, b *mcptest.Server) {
		s.Start("tools/list", `{}`).Expect(t, `[{"name":"a__x__y","n":9007199254740993},{"name":"b__x__y","n":9007199254740993}]`)
		s.Start("prompts/list", `{}`).Expect(t, `[{"name":"a__greet"},{"name":"b__greet"}]`)
		s.Start("completion/complete", `{"ref":{"type":"ref/prompt","name":"b__greet"}}`).Expect(t, `"from":"b"`)
		s.Start("tools/call", `{"name":"c__x"}`).Expect(t, "-32602", "c__x")
		s.Start("tools/call", `{}`).Expect(t, "-32602")
		s.Start("acme/custom", `{}`).Expect(t, "-32601")

		sink := s.Start("tools/call", `{"name":"\u0062__x__y","arguments":{"n":1.10}}`)
		call := b.TakeCall(t, "tools/call")
		if string(call.Request.Name) != `"x__y"` || string(call.Request.Arguments) != `{"n":1.10}` || b.CountReceived(`"name":"greet"`) != 1 {
			t.Errorf("b got %s", b.FormatReceived())
		}
		call.Sink.Checkpoint(call.Request)
		mcptest.ExpectText(t, mcptest.Receive(t, sink.Checkpoints), `"name":"b__x__y"`)
		call.Sink.Deliver(core.NewResult([]byte(`{"structuredContent":{"taskId":"mine"},"taskId":"too"}`)))
		sink.Expect(t, `{"structuredContent":{"taskId":"mine"},"taskId":"too"}`)

		sink = s.Start("prompts/get", `{"name":"a__greet"}`)
		sink.Token.Cancel("")
		if !sink.Expect(t).Cancelled() || a.CountReceived("tools/call") != 0 {
			t.Errorf("a got %s", a.FormatReceived())
		}
		s.Close()
		synctest.Wait()
		if !a.LastConn().IsClosed() || !b.LastConn().IsClosed() {
			t.Error("an entry's connection outlived the merge's")
		}
	}, core.Legacy, core.Modern)
}

func TestMergeRoutesResources(t *testing.T) {
	runWithTwoEntries(t, func(t *testing.T, s *mcptest.Session, a, b *mcptest.Server) {
		read := func(uri string) *mcptest.Sink { return s.Start("resources/read", `{"uri":"`+uri+`"}`) }
		read("mem://b").Expect(t, `"from":"b"`)
		read("ta://items/7").Expect(t, `"from":"a"`)
		read("tb://unlisted").Expect(t, `"from":"b"`)
		read("other://x").Expect(t, "not found", map[core.Era]string{core.Legacy: "-32002", core.Modern: "-32602"}[s.Era])
		read("mem://both").Expect(t, "conflict", "a and b")
		s.Start("completion/complete", `{"ref":{"type":"ref/resource","uri":"tb://items/{id}"}}`).Expect(t, `"from":"b"`)
		s.Start("resources/list", `{}`).Expect(t, `[{"uri":"mem://a"},{"uri":"mem://both"},{"uri":"mem://b"}]`, `"agentbridge/clashes":{"mem://both":["a","b"]}`)
		if a.CountReceived("mem://b") != 0 {
			t.Error("a learnt what was read from b")
		}

		b.SetResult("tools/call", `{"content":[{"type":"resource_link","uri":"other://x"},{"type":"resource_link","uri":"mem://both"},{"type":"resource_link","uri":"mem://a"}]}`)
		s.Start("tools/call", `{"name":"b__links"}`).Expect(t, "resource_link")
		read("other://x").Expect(t, `"from":"b"`)
		read("mem://both").Expect(t, `"from":"b"`)
		read("mem://a").Expect(t, `"from":"a"`)

		a.SetResult("resources/list", `{"resources":[{"uri":"new://1"}]}`)
		read("new://1").Expect(t, `"from":"a"`)
	}, core.Legacy, core.Modern)
}

func TestMergePrefixesTasks(t *testing.T) {
	const related = `"_meta":{"io.modelcontextprotocol/related-task":{"taskId":`
	runWithTwoEntries(t, func(t *testing.T, s *mcptest.Session, _, b *mcptest.Server) {
		b.SetResult("tools/call", `{"task":{"taskId":"1"}}`)
		b.SetResult("tasks/get", `{"taskId":"1"}`)
		s.Start("tools/call", `{"name":"b__x","task":{}}`).Expect(t, `{"task":{"taskId":"b__1"}}`)
		s.Start("tasks/get", `{"taskId":"b__1"}`).Expect(t, `{"taskId":"b__1"}`)
		s.Start("tasks/list", `{}`).Expect(t, `[{"taskId":"a__1"},{"taskId":"b__1"}]`)
		b.LastConn().Client.Deliver(core.NewNotification(core.MethodTaskStatus, []byte(`{"taskId":"1"}`)))
		s.Unrelated.Expect(t, `"b__1"`)

		sink := s.Start("tasks/result", `{"taskId":"b__1"}`)
		b.TakeCall(t, "tasks/result").Sink.Deliver(core.NewRequest(core.MethodElicit, []byte(`{`+related+`"1"}}}`)))
		sink.Expect(t, related+`"b__1"`)
		_ = s.Send(core.NewResult([]byte(`{` + related + `"b__1"}}}`)))
		if b.CountReceived(related+`"1"`) != 1 || b.CountReceived("b__") != 0 {
			t.Errorf("b got %s", b.FormatReceived())
		}
	}, core.Legacy)
	runWithTwoEntries(t, func(t *testing.T, s *mcptest.Session, _, b *mcptest.Server) {
		b.SetResult("tools/call", `{"resultType":"task","taskId":"1"}`)
		s.Start("tools/call", `{"name":"b__x"}`).Expect(t, `"taskId":"b__1"`)
	}, core.Modern)
}

func TestSlowEntryDelaysNoOther(t *testing.T) {
	for _, era := range []core.Era{core.Legacy, core.Modern} {
		synctest.Test(t, func(t *testing.T) {
			good, _ := newFakeEntry("good")
			unresponsive := &mcptest.Server{Results: map[string]string{}}
			merge := newMerged(t, Entry{Name: "silent", Server: unresponsive}, good,
				Entry{Name: "missing", Server: &mcptest.Server{ConnectError: errors.New("no such command")}})
			s := openSession(t, merge, era, "Use good.")
			start := time.Now()
			s.Start("tools/list", `{}`).Expect(t, `"good__x__y"`, `"silent":"it has not responded yet"`, `"missing":"missing: no such command"`)
			s.Start("tools/call", `{"name":"missing__x"}`).Expect(t, "no such command")
			s.Start("resources/read", `{"uri":"mem://good"}`).Expect(t, `"from":"good"`)
			s.Start("resources/read", `{"uri":"other://x"}`).Expect(t, "no list came from silent or missing")
			if waited := time.Since(start); waited != 0 {
				t.Errorf("an entry known to be unresponsive cost another %v", waited)
			}
			if era == core.Modern {
				return
			}
			sink := s.Start("tools/call", `{"name":"silent__x"}`)
			sink.Token.Cancel("")
			sink.Expect(t, "cancelled")
			s.Start("logging/setLevel", `{"level":"debug"}`).Expect(t, `"result":{}`)

			for _, method := range []string{"logging/setLevel", "resources/list"} {
				unresponsive.SetResult(method, `{}`)
			}
			unresponsive.SetResult("tools/list", `{"tools":[{"name":"late"}]}`)
			unresponsive.TakeCall(t, "initialize").Sink.Deliver(core.NewResult([]byte(`{}`)))
			s.Unrelated.Expect(t, core.MethodToolsChanged)
			s.Start("tools/list", `{}`).Expect(t, `"silent__late"`)
			if unresponsive.CountReceived(core.MethodInitialized) != 1 || unresponsive.CountReceived(`"debug"`) == 0 || unresponsive.CountReceived("tools/call") != 0 {
				t.Errorf("the late entry got %s", unresponsive.FormatReceived())
			}
		})
	}
}

func TestEntryReportedUnresponsiveIsNotWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		good, _ := newFakeEntry("good")
		merge := New(Options{IsUnresponsive: func(name string) bool { return name == "silent" }})
		if err := merge.Set([]Entry{good, {Name: "silent", Server: new(mcptest.Server)}}); err != nil {
			t.Fatal(err)
		}
		start := time.Now()
		openSession(t, merge, core.Legacy).Start("tools/list", `{}`).Expect(t, "good__x")
		if waited := time.Since(start); waited != 0 {
			t.Errorf("waited %v", waited)
		}
	})
}

func TestMergeStopsWaitingForAnEntryThatFailsSlowly(t *testing.T) {
	runWithTwoEntries(t, func(t *testing.T, s *mcptest.Session, _, b *mcptest.Server) {
		s.Start("tools/list", `{}`).Expect(t, "b__x")
		tools := b.Results["tools/list"]
		delete(b.Results, "tools/list")
		for range 2 {
			sink := s.Start("tools/list", `{}`)
			time.Sleep(time.Second)
			b.TakeCall(t, "tools/list").Sink.Deliver(core.NewError(errors.New("no database")))
			sink.Expect(t, `"b":"tools/list: no database"`)
		}
		start := time.Now()
		s.Start("tools/list", `{}`).Expect(t, "a__x", "no database")
		if waited := time.Since(start); waited != 0 {
			t.Errorf("the third list took %v", waited)
		}
		synctest.Wait()
		b.TakeCall(t, "tools/list").Sink.Deliver(core.NewResult([]byte(tools)))
		s.Unrelated.Expect(t, core.MethodToolsChanged)
	}, core.Legacy)
}

func TestMergeDrainsAnEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		entry, a := newFakeEntry("a")
		merge := newMerged(t, entry)
		s := openSession(t, merge, core.Modern)
		running := s.Start("tools/call", `{"name":"a__x"}`)
		call := a.TakeCall(t, "tools/call")
		time.AfterFunc(time.Second, func() {
			s.Start("tools/call", `{"name":"a__x"}`).Expect(t, "busy")
			call.Sink.Deliver(core.NewResult([]byte(`{}`)))
		})
		merge.Drain(t.Context(), "a")
		if len(running.Messages) != 1 {
			t.Error("the drain ended before the call")
		}
	})
}

func TestMergeRestoresASession(t *testing.T) {
	runWithTwoEntries(t, func(t *testing.T, s *mcptest.Session, a, b *mcptest.Server) {
		a.LastConn().Client.Checkpoint([]byte("state of a"))
		b.LastConn().Client.Checkpoint([]byte("state of b"))
		sameA, a := newFakeEntry("a")
		otherB, b := newFakeEntry("b")
		otherB.Revision = "2"
		merge := newMerged(t, sameA, otherB)
		mcptest.Connect(t, merge, core.Caller{Checkpoint: s.LastCheckpoint()}).Start("tools/list", `{}`).Expect(t, "a__x", "b__x")
		if string(a.LastConn().Caller.Checkpoint) != "state of a" || a.CountReceived("initialize") != 0 {
			t.Errorf("a got %s and %s", a.LastConn().Caller.Checkpoint, a.FormatReceived())
		}
		if b.LastConn().Caller.Checkpoint != nil || b.CountReceived(`"roots"`) != 1 {
			t.Errorf("another b got %s and %s", b.LastConn().Caller.Checkpoint, b.FormatReceived())
		}
		if _, err := merge.Connect(t.Context(), core.Caller{Checkpoint: []byte(`{"format":2}`)}, core.NopClient{}); err == nil {
			t.Error("a checkpoint of another format was taken")
		}
	}, core.Legacy)
}

func TestMergeSetChangesOpenConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		entryA, a := newFakeEntry("a")
		entryB, b := newFakeEntry("b")
		entryC, _ := newFakeEntry("c")
		merge := newMerged(t, entryA, entryB)
		s := openSession(t, merge, core.Legacy)
		for _, name := range []string{"a", "", "x__y", "x_", "x y"} {
			if merge.Set([]Entry{entryA, {Name: name}}) == nil {
				t.Errorf("the name %q was taken", name)
			}
		}
		if err := merge.Set([]Entry{entryC, entryA}); err != nil {
			t.Fatal(err)
		}
		s.Unrelated.Expect(t, core.MethodToolsChanged)
		s.Start("prompts/list", `{}`).Expect(t, `[{"name":"c__greet"},{"name":"a__greet"}]`)
		synctest.Wait()
		if a.LastConn().IsClosed() || a.CountReceived(`"initialize"`) != 1 || !b.LastConn().IsClosed() {
			t.Errorf("a closed: %v, b closed: %v, a got %s", a.LastConn().IsClosed(), b.LastConn().IsClosed(), a.FormatReceived())
		}
	})
}

func TestMergeListen(t *testing.T) {
	runWithTwoEntries(t, func(t *testing.T, s *mcptest.Session, a, b *mcptest.Server) {
		notify := func(call core.Call, method, params string) {
			call.Sink.Deliver(core.NewNotification(method, []byte(`{"_meta":{"`+core.MetaSubscriptionID+`":5}`+params+`}`)))
		}
		accept := func(server *mcptest.Server) core.Call {
			synctest.Wait()
			call := server.TakeCall(t, core.MethodListen)
			notify(call, core.MethodAcknowledged, `,"notifications":`+string(jsonrpc.Get(call.Request.Params, "notifications")))
			return call
		}
		sink := s.Start(core.MethodListen, `{"notifications":{"toolsListChanged":true,"resourceSubscriptions":["mem://a","none:"],"taskIds":["b__1"]}}`)
		toA := accept(a)
		notify(toA, core.MethodResourceUpdated, `,"uri":"mem://a"`)
		toB := accept(b)
		sink.Expect(t, core.MethodAcknowledged, `{"toolsListChanged":true,"resourceSubscriptions":["mem://a"],"taskIds":["b__1"]}`)
		sink.Expect(t, core.MethodResourceUpdated)
		notify(toB, "notifications/tasks", `,"taskId":"1"`)
		sink.Expect(t, `"taskId":"b__1"`)
		if strings.Contains(string(toB.Request.Raw), "mem://a") {
			t.Errorf("b got %s", toB.Request.Raw)
		}

		toA.Sink.Deliver(core.NewError(errors.New("a crashed")))
		time.Sleep(2 * time.Second)
		accept(a)
		sink.Expect(t, core.MethodToolsChanged, core.MetaSubscriptionID)
		sink.Token.Cancel("")
		if !sink.Expect(t).Cancelled() {
			t.Error("the subscription ended otherwise than by its cancellation")
		}
	}, core.Modern)
}
