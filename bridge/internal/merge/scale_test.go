package merge

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/reconnect"
	"github.com/agentbridge/agentbridge/internal/mcptest"
)

// newLargeMerged returns a merge whose entries each list so many tools and resources.
func newLargeMerged(tb testing.TB, entries, items int) *Server {
	var all []Entry
	for i := range entries {
		entry, server := newFakeEntry(fmt.Sprint("e", i))
		var tools, resources []string
		for j := range items {
			tools = append(tools, fmt.Sprintf(`{"name":"t%d","description":%q,"inputSchema":{"type":"object"}}`, j, strings.Repeat("word ", 30)))
			resources = append(resources, fmt.Sprintf(`{"uri":"mem://%d/%d"}`, i, j))
		}
		server.SetResult("tools/list", `{"tools":[`+strings.Join(tools, ",")+`]}`)
		server.SetResult("resources/list", `{"resources":[`+strings.Join(resources, ",")+`]}`)
		entry.Server = reconnect.New(server, reconnect.Options{})
		all = append(all, entry)
	}
	return newMerged(tb, all...)
}

type checkpointCounter struct {
	core.NopClient
	atomic.Int64
}

func (c *checkpointCounter) Checkpoint([]byte) { c.Add(1) }

// Each checkpoint holds every entry's, so one for each entry would be quadratic.
func TestMergeSavesASessionOnceForAllEntries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var saved checkpointCounter
		conn, err := newLargeMerged(t, 20, 1).Connect(t.Context(), core.Caller{}, &saved)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		s := &mcptest.Session{Conn: conn}
		s.Start("initialize", `{"protocolVersion":"2025-11-25"}`).Expect(t, "serverInfo")
		s.Start("logging/setLevel", `{"level":"debug"}`).Expect(t, `"result":{}`)
		if n := saved.Load(); n != 2 {
			t.Errorf("two requests made %d checkpoints", n)
		}
	})
}

func TestFewRequestsWaitForAnUnresponsiveEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		good, _ := newFakeEntry("good")
		s := openSession(t, newMerged(t, good, Entry{Name: "silent", Server: new(mcptest.Server)}), core.Modern)
		const requests = 200
		before := runtime.NumGoroutine()
		for range requests {
			s.Start("resources/read", `{"uri":"mem://good"}`).Expect(t, `"from":"good"`)
			s.Start("server/discover", `{}`).Expect(t, "Use good.")
		}
		synctest.Wait()
		if left := runtime.NumGoroutine() - before; left > requests/2 {
			t.Errorf("%d goroutines are left", left)
		}
	})
}

func TestMergeListenRefreshesTheListsOnce(t *testing.T) {
	runWithTwoEntries(t, func(t *testing.T, s *mcptest.Session, a, _ *mcptest.Server) {
		s.Start(core.MethodListen, `{"notifications":{"resourceSubscriptions":["none:1","none:2","none:3"]}}`).Expect(t, core.MethodAcknowledged)
		if n := a.CountReceived(`"resources/list"`); n > 2 {
			t.Errorf("the resources were listed %d times", n)
		}
	}, core.Modern)
}

func BenchmarkMerge(b *testing.B) {
	do := func(b *testing.B, conn core.Conn, method, params string) {
		if _, err := core.Do(context.Background(), conn, core.NewRequest(method, []byte(params))); err != nil {
			b.Fatal(err)
		}
	}
	open := func(b *testing.B, merge *Server) core.Conn {
		conn, err := merge.Connect(b.Context(), core.Caller{}, core.NopClient{})
		if err != nil {
			b.Fatal(err)
		}
		do(b, conn, "initialize", `{"protocolVersion":"2025-11-25"}`)
		return conn
	}
	for _, size := range []struct{ entries, items int }{{10, 10}, {100, 10}, {10, 100}, {10, 1000}} {
		name := fmt.Sprintf("%dx%d", size.entries, size.items)
		for method, params := range map[string]string{"tools/list": `{}`, "resources/read": `{"uri":"mem://9/9"}`} {
			b.Run(method+"/"+name, func(b *testing.B) {
				conn := open(b, newLargeMerged(b, size.entries, size.items))
				defer conn.Close()
				for b.Loop() {
					do(b, conn, method, params)
				}
			})
		}
	}
}
