//go:build !race

package mcp2a2a_test

import (
	"bytes"
	"context"
	"io"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/mcp2a2a"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/alloctest"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// immediateServer responds to every call of a tool before Call returns, with one result.
type immediateServer struct {
	*fakeServer
	result *core.Message
}

func (s immediateServer) Connect(context.Context, core.Caller, core.Client) (core.Conn, error) {
	return s, nil
}

func (s immediateServer) Call(c core.Call) error {
	if !c.Request.Is(core.MethodCallTool) {
		return s.fakeServer.Call(c)
	}
	c.Sink.Deliver(s.result)
	return nil
}

// directClient is a frontend, with the store on, that is called without a socket.
type directClient struct {
	t        testing.TB
	frontend *mcp2a2a.Front
	ctx      fasthttp.RequestCtx
}

func newDirectClient(t testing.TB) *directClient {
	store, err := eventstore.OpenDisk(t.TempDir(), eventstore.DiskOptions{})
	bridgetest.Must(t, err)
	t.Cleanup(func() { store.Close() })
	d := &directClient{t: t}
	d.frontend, err = mcp2a2a.NewFront(immediateServer{newFakeServer(), core.NewResult([]byte(textResult(echoText)))}, store, mcp2a2a.Options{SoleUser: true})
	bridgetest.Must(t, err)
	t.Cleanup(func() { d.frontend.Close() })
	d.ctx.Request.Header.SetMethod(fasthttp.MethodPost)
	d.ctx.Request.SetRequestURI("/a2a")
	return d
}

// postRequest returns the response, which lasts until the next.
func (d *directClient) postRequest(request string) []byte {
	d.ctx.Request.SetBodyString(request)
	d.frontend.Handle(&d.ctx)
	return d.ctx.Response.Body()
}

var (
	echoText    = strings.Repeat("x", 64)
	echoRequest = bridgetest.Request("SendMessage",
		`{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"data":{"tool":"echo","arguments":{"text":"`+echoText+`"}}}]}}`)
)

func (d *directClient) sendEcho() {
	if response := d.postRequest(echoRequest); !bytes.Contains(response, []byte("TASK_STATE_COMPLETED")) {
		d.t.Fatalf("%s", response)
	}
}

func TestSendAllocationCount(t *testing.T) {
	d := newDirectClient(t)
	if n := alloctest.Count(1000, 5, d.sendEcho); n > 5 {
		t.Errorf("%v allocations", n)
	}
}

func TestFinishedTasksCostNoMemory(t *testing.T) {
	const tasks = 20_000
	send := newDirectClient(t).sendEcho
	heapAfter := func(sends int) int64 {
		for range sends {
			send()
		}
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heapAfter(100)
	if each := (heapAfter(tasks) - before) / tasks; each > 16 {
		t.Errorf("each finished task keeps %d bytes", each)
	}
}

func TestListFindsAndCountsAnOldTaskAtOnce(t *testing.T) {
	d := newDirectClient(t)
	d.postRequest(bridgetest.Request("SendMessage", sendParams("echo oldest", `"contextId":"c"`, "")))
	for range 10_010 {
		d.sendEcho()
	}
	page := jsonrpc.Get(d.postRequest(bridgetest.Request("ListTasks", `{"contextId":"c"}`)), "result")
	if !bytes.Contains(page, []byte("echo oldest")) || getText(page, "nextPageToken") != "" || getText(page, "totalSize") != "1" {
		t.Errorf("the context's page is %s", page)
	}
	if total := getText(d.postRequest(bridgetest.Request("ListTasks", `{"pageSize":1}`)), "result", "totalSize"); total != "10011" {
		t.Errorf("totalSize is %s", total)
	}
}

func BenchmarkListTasks(b *testing.B) {
	for _, taskCount := range []int{2000, 200_000} {
		b.Run(strconv.Itoa(taskCount), func(b *testing.B) {
			d := newDirectClient(b)
			d.postRequest(bridgetest.Request("SendMessage", sendParams("echo oldest", `"contextId":"c"`, "")))
			for range taskCount {
				d.sendEcho()
			}
			for name, params := range map[string]string{"context": `{"contextId":"c"}`, "all": `{}`} {
				b.Run(name, func(b *testing.B) {
					for request := bridgetest.Request("ListTasks", params); b.Loop(); {
						d.postRequest(request)
					}
				})
			}
		})
	}
}

// countAllocatedBytes returns how much the process allocates while run runs.
func countAllocatedBytes(run func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	run()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestALargeResultIsNeverCopiedInMemory(t *testing.T) {
	const size = 32 << 20
	result := core.NewResult([]byte(textResult(strings.Repeat("x", size))))
	a := startAgent(t, fixtureOptions{SoleUser: true, server: immediateServer{newFakeServer(), result}})
	for _, c := range []struct {
		method, params string
		hasResult      bool
	}{
		{"SendMessage", sendParams("count", "", ""), true},
		{"SendStreamingMessage", sendParams("count", "", ""), true},
		{"message/send", `{"message":{"messageId":"m","role":"user","parts":[{"kind":"text","text":"count"}]}}`, true},
		{"ListTasks", `{"includeArtifacts":true}`, true},
		{"ListTasks", `{}`, false},
		{"ListTasks", `{"contextId":"none"}`, false},
	} {
		var received int64
		allocated := countAllocatedBytes(func() { received, _ = io.Copy(io.Discard, a.callMethod(c.method, c.params).Body) })
		if received > size != c.hasResult || allocated > size/4 {
			t.Errorf("%s %s: %d bytes received, %d allocated", c.method, c.params, received, allocated)
		}
	}
}

func BenchmarkSendMessage(b *testing.B) {
	send := newDirectClient(b).sendEcho
	b.ReportAllocs()
	for b.Loop() {
		send()
	}
}

func TestUnfinishedTasksAreLimitedUntilOneEnds(t *testing.T) {
	d := newDirectClient(t)
	// Spaces reserve as much as any bytes, and cost the store nothing.
	largeRequest := bridgetest.Request("SendMessage", sendParams("hello", "", strings.Repeat(" ", 16<<20)))
	var id []byte
	for range 15 {
		id = bytes.Clone(jsonrpc.Get(d.postRequest(largeRequest), "result", "task", "id"))
	}
	if response := d.postRequest(largeRequest); id == nil || d.ctx.Response.StatusCode() != fasthttp.StatusServiceUnavailable {
		t.Fatalf("after task %s: %s", id, response)
	}
	d.postRequest(bridgetest.Request("CancelTask", `{"id":`+string(id)+`}`))
	if response := d.postRequest(largeRequest); !bytes.Contains(response, []byte("TASK_STATE_INPUT_REQUIRED")) {
		t.Errorf("%s", response)
	}
}
