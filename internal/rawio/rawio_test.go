package rawio_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"testing"

	"golang.org/x/net/nettest"

	"github.com/agentbridge/agentbridge/internal/rawio"
)

func TestConnKeepsTheContractOfNetConn(t *testing.T) {
	nettest.TestConn(t, func() (client, server net.Conn, stop func(), err error) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, nil, nil, err
		}
		defer listener.Close()
		client, err = net.Dial("tcp", listener.Addr().String())
		if err != nil {
			return nil, nil, nil, err
		}
		server, err = rawio.Listener{Listener: listener}.Accept()
		return rawio.NewConn(client), server, func() { client.Close(); server.Close() }, err
	})
}

func openPipe(t *testing.T) (reader, writer *os.File) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { reader.Close(); writer.Close() })
	return reader, writer
}

func TestPipeCarriesAWriteLargerThanItsBuffer(t *testing.T) {
	reader, writer := openPipe(t)
	want := make([]byte, 4<<20)
	rand.Read(want)
	go func() {
		defer writer.Close()
		if n, err := rawio.NewPipe(writer).Write(want); n != len(want) || err != nil {
			t.Errorf("wrote %d of %d bytes: %v", n, len(want), err)
		}
	}()
	if got, err := io.ReadAll(rawio.NewPipe(reader)); !bytes.Equal(got, want) || err != nil {
		t.Errorf("read %d of %d bytes: %v", len(got), len(want), err)
	}
}

func TestClosingAPipeEndsItsReadAndFailsTheWriter(t *testing.T) {
	reader, writer := openPipe(t)
	in := rawio.NewPipe(reader)
	failed := make(chan error)
	go func() {
		_, err := in.Read(make([]byte, 1))
		failed <- err
	}()
	reader.Close()
	if err := <-failed; err == nil || errors.Is(err, io.EOF) {
		t.Errorf("read of a closed pipe: got %v", err)
	}
	if _, err := rawio.NewPipe(writer).Write([]byte("x")); err == nil {
		t.Error("a write with no reader succeeded")
	}
}
