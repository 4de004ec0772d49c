package faultrelay_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/faultrelay"
)

func TestEachKindOfFaultTruncatesAndNeverCorrupts(t *testing.T) {
	payload := bytes.Repeat([]byte("0123456"), 1000) // longer than any fault's offset
	server, err := net.Listen("tcp", "127.0.0.1:0")
	bridgetest.Must(t, err)
	defer server.Close()
	go func() {
		for conn, err := server.Accept(); err == nil; conn, err = server.Accept() {
			_, _ = conn.Write(payload)
			conn.Close()
		}
	}()
	relay, err := faultrelay.Start(faultrelay.Options{Target: server.Addr().String(), Seed: 1})
	bridgetest.Must(t, err)
	defer relay.Close()
	download := func(timeout time.Duration) ([]byte, error) {
		conn, err := net.Dial("tcp", relay.Addr())
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		bridgetest.Must(t, conn.SetDeadline(time.Now().Add(timeout)))
		return io.ReadAll(conn)
	}
	if got, err := download(bridgetest.Timeout); err != nil || !bytes.Equal(got, payload) {
		t.Fatalf("before StartFaults: %d bytes, error %v", len(got), err)
	}

	relay.StartFaults()
	var closed, reset, stalled bool
	for attempt := 0; !closed || !reset || !stalled; attempt++ {
		got, err := download(100 * time.Millisecond)
		if len(got) == len(payload) || !bytes.HasPrefix(payload, got) || attempt == 200 {
			t.Fatalf("attempt %d: %d bytes, error %v; closed %v, reset %v, stalled %v", attempt, len(got), err, closed, reset, stalled)
		}
		closed, reset, stalled = closed || err == nil, reset || errors.Is(err, syscall.ECONNRESET), stalled || errors.Is(err, os.ErrDeadlineExceeded)
	}
}
