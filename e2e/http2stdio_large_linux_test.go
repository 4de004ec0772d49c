package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"os/exec"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

func TestHTTP2stdioHoldsLargeResultsWithinTheBudget(t *testing.T) {
	t.Parallel()
	server := bridgetest.Start(t, "stdio2http", "--", bridgetest.Binary(t), "testserver")
	cmd := exec.CommandContext(t.Context(), bridgetest.Binary(t), "http2stdio", "--max-in-flight", "64MiB", "--token-dir", t.TempDir(), server.URL+"/mcp")
	input, err := cmd.StdinPipe()
	bridgetest.Must(t, err)
	pipe, err := cmd.StdoutPipe()
	bridgetest.Must(t, err)
	bridgetest.Must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test has killed it
	output := bufio.NewReaderSize(pipe, 64<<10)
	skipLine := func() (length int) {
		for {
			part, err := output.ReadSlice('\n')
			length += len(part)
			if !errors.Is(err, bufio.ErrBufferFull) {
				bridgetest.Must(t, err)
				return length
			}
		}
	}
	readPeakMiB := func() int {
		process, err := procfs.NewProc(cmd.Process.Pid)
		bridgetest.Must(t, err)
		status, err := process.NewStatus()
		bridgetest.Must(t, err)
		return int(status.VmHWM >> 20)
	}

	fmt.Fprint(input, pipedHandshake)
	skipLine()
	before := readPeakMiB()
	for _, step := range []struct{ callCount, limitMiB int }{{1, 100}, {4, 64 + 128}} {
		for range step.callCount {
			fmt.Fprintf(input, `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"large","arguments":{"bytes":%d}}}`+"\n", largeResultSize)
		}
		for range step.callCount {
			if length := skipLine(); length < largeResultSize {
				t.Fatalf("a response has only %d bytes", length)
			}
		}
		added := readPeakMiB() - before
		t.Logf("%d results added %d MiB", step.callCount, added)
		if added > step.limitMiB {
			t.Errorf("want at most %d MiB", step.limitMiB)
		}
	}
}
