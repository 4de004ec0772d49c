package core_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/alloctest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// listConn responds to each call with what its function returns, after a delay.
type listConn struct {
	core.Conn
	calls         atomic.Int64
	buildResponse func(request *core.Message) *core.Message
}

func (c *listConn) Call(call core.Call) error {
	c.calls.Add(1)
	response := c.buildResponse(call.Request)
	time.AfterFunc(time.Millisecond, func() { call.Sink.Deliver(response) })
	return nil
}

// newPagedConn serves results by the raw cursor that asks for them.
func newPagedConn(pages map[string]string) *listConn {
	return &listConn{buildResponse: func(request *core.Message) *core.Message {
		return core.NewResult([]byte(pages[string(jsonrpc.Get(request.Params, "cursor"))]))
	}}
}

func TestCatalogReadsAllPages(t *testing.T) {
	for name, pages := range map[string]map[string]string{
		"overlapping pages": {
			``:    `{"tools":[{"name":"a"}],"nextCursor":"2"}`,
			`"2"`: `{"tools":[{"name":"a","late":true},7,{"name":"b"}],"nextCursor":null}`,
		},
		"an empty cursor": {
			``:   `{"tools":[{"name":"a"}],"nextCursor":""}`,
			`""`: `{"tools":[{"name":"b"}]}`,
		},
		"a server that starts over": {
			``:    `{"tools":[{"name":"a"}],"nextCursor":"2"}`,
			`"2"`: `{"tools":[{"name":"b"}],"nextCursor":""}`,
			`""`:  `{"tools":[{"name":"a"}],"nextCursor":"2"}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			tools, err := core.NewCatalog(newPagedConn(pages), core.Legacy, core.CatalogOptions{}).All(t.Context(), nil)
			if got, want := fmt.Sprintf("%s", tools), `[{"name":"a"} {"name":"b"}]`; err != nil || got != want {
				t.Errorf("got %s, %v; want %s", got, err, want)
			}
		})
	}
}

func TestCatalogRejectsAnEndlessList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := new(listConn)
		conn.buildResponse = func(*core.Message) *core.Message {
			return core.NewResult(fmt.Appendf(nil, `{"tools":[],"nextCursor":"%d"}`, conn.calls.Load()))
		}
		_, err := core.NewCatalog(conn, core.Legacy, core.CatalogOptions{}).All(t.Context(), nil)
		if err == nil || !strings.Contains(err.Error(), "pages") {
			t.Errorf("got %v", err)
		}
	})
}

func TestCatalogFetchesOnlyWhenItMust(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := newPagedConn(map[string]string{``: `{"tools":[{"name":"caf\u00e9"}]}`})
		catalog := core.NewCatalog(conn, core.Legacy, core.CatalogOptions{})
		expect := func(when, name string, found bool, fetches int64) {
			t.Helper()
			tool, err := catalog.Lookup(t.Context(), []byte(name), nil)
			if err != nil || (tool != nil) != found || conn.calls.Load() != fetches {
				t.Errorf("%s: got %v, %v after %d fetches; want %d", when, tool, err, conn.calls.Load(), fetches)
			}
		}
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := catalog.All(gone, nil); !errors.Is(err, context.Canceled) {
			t.Errorf("a caller that gave up got %v", err)
		}
		var callers sync.WaitGroup
		for range 20 {
			callers.Go(func() { expect("at once", "café", true, 1) })
		}
		callers.Wait()
		expect("an early miss", "tea", false, 1)
		time.Sleep(2 * time.Second)
		expect("a hit", "café", true, 1)
		expect("a later miss", "tea", false, 2)
		catalog.Invalidate()
		expect("invalidated", "café", true, 3)
		time.Sleep(time.Minute)
		aged := time.Now()
		if tool, _ := catalog.Lookup(t.Context(), []byte("café"), nil); tool == nil || time.Since(aged) > 0 {
			t.Errorf("an aged list gave %v after %v, want the old entry at once", tool, time.Since(aged))
		}
		time.Sleep(time.Second)
		expect("refreshed in the background", "café", true, 4)
	})
}

func TestCatalogDoesNotCacheFailures(t *testing.T) {
	failure := errors.New("down")
	conn := &listConn{buildResponse: func(*core.Message) *core.Message { return core.NewError(failure) }}
	catalog := core.NewCatalog(conn, core.Legacy, core.CatalogOptions{})
	if _, err := catalog.All(t.Context(), nil); err == nil {
		t.Error("a failed fetch gave a list")
	}
	failure = jsonrpc.Errorf(jsonrpc.CodeMethodNotFound, "no tools here")
	if tools, err := catalog.All(t.Context(), nil); err != nil || len(tools) != 0 {
		t.Errorf("a server without tools gave %s, %v", tools, err)
	}
}

func TestCatalogKeepsAListForEachSetOfCapabilities(t *testing.T) {
	conn := &listConn{buildResponse: func(request *core.Message) *core.Message {
		if err := core.CheckModern(request); err != nil {
			return core.NewError(err)
		}
		if jsonrpc.Get(request.Capabilities, "elicitation") == nil {
			return core.NewResult([]byte(`{"tools":[]}`))
		}
		return core.NewResult([]byte(`{"tools":[{"name":"ask"}]}`))
	}}
	catalog := core.NewCatalog(conn, core.Modern, core.CatalogOptions{})
	name, capable := []byte("ask"), []byte(`{"elicitation":{}}`)
	if tool, err := catalog.Lookup(t.Context(), name, nil); tool != nil || err != nil {
		t.Errorf("without the capability: %v, %v", tool, err)
	}
	allocations := alloctest.Count(100, 0, func() {
		if tool, err := catalog.Lookup(t.Context(), name, capable); tool == nil {
			t.Fatalf("with the capability: %v", err)
		}
	})
	if allocations != 0 {
		t.Errorf("a lookup makes %v allocations", allocations)
	}
}
