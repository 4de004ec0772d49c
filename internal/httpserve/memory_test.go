//go:build !race

package httpserve_test

import (
	"bufio"
	"io"
	"net"
	"runtime"
	"testing"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/servetest"
)

func measureLiveBytes() int {
	runtime.GC()
	runtime.GC() // empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc + stats.StackInuse)
}

func TestAnIdleConnectionKeepsNoLargeBody(t *testing.T) {
	const connections, limit = 100, 48 << 10
	server := servetest.Serve(t, httpserve.Options{}, echoBody)
	request := servetest.FormatPost("/mcp", bodyOfSize(200_000))
	before := measureLiveBytes()
	for range connections {
		conn, err := net.Dial("tcp", server.Addr().String())
		bridgetest.Must(t, err)
		defer conn.Close()
		_, err = io.WriteString(conn, request)
		bridgetest.Must(t, err)
		bridgetest.Must(t, new(fasthttp.Response).Read(bufio.NewReader(conn)))
	}
	each := (measureLiveBytes() - before) / connections
	t.Logf("%d bytes a connection", each)
	if each > limit {
		t.Errorf("that is over %d", limit)
	}
}
