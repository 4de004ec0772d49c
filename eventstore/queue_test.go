package eventstore_test

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/agentbridge/agentbridge/eventstore"
)

func TestQueueBoundsItsBacklog(t *testing.T) {
	q := eventstore.NewQueue(10)
	defer q.Close()
	check(q.Append([]byte("fir"), []byte("st")))
	if err := q.Append([]byte("rejected")); !errors.Is(err, eventstore.ErrFull) {
		t.Errorf("over the backlog: %v", err)
	}
	q.Finish([]byte("last"))
	for _, want := range []string{"first", "last", ""} {
		if e, err := q.Next(); string(e.Data) != want || errors.Is(err, io.EOF) != (want == "") {
			t.Errorf("read %q, %v; want %q", e.Data, err, want)
		}
	}
}

type releaseCounter int

func (c *releaseCounter) Release() { *c++ }

func TestQueueReadsSharedEventInPlace(t *testing.T) {
	body := bytes.Repeat([]byte("0123456789"), eventstore.ChunkSize/4)
	var releases releaseCounter
	q := eventstore.NewQueue(0)
	check(q.Append([]byte("progress")))
	q.FinishShared([][]byte{[]byte("head"), nil, body, []byte("tail")}, &releases)
	var got []byte
	e, err := q.NextChunk()
	for ; err == nil; e, err = q.NextChunk() {
		if e.Offset == len("head") && &e.Data[0] != &body[0] || releases != 0 || len(e.Data) > eventstore.ChunkSize {
			t.Errorf("the chunk of %d bytes at offset %d is a copy, too large, or released", len(e.Data), e.Offset)
		}
		got = append(got, e.Data...)
	}
	q.Close()
	if want := "progresshead" + string(body) + "tail"; string(got) != want || !errors.Is(err, io.EOF) || releases != 1 {
		t.Errorf("read %d of %d bytes, %v, with %d releases", len(got), len(want), err, releases)
	}
}

func TestQueueReleasesUnreadSharedEventOnce(t *testing.T) {
	parts := [][]byte{make([]byte, eventstore.ChunkSize+1)}
	for _, closeFirst := range []bool{false, true} {
		var releases releaseCounter
		q := eventstore.NewQueue(0)
		if closeFirst {
			q.Close()
		}
		q.FinishShared(parts, &releases)
		if !closeFirst {
			q.Close()
		}
		if releases != 1 {
			t.Errorf("closeFirst=%v: %d releases", closeFirst, releases)
		}
	}
}
