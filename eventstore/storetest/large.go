package storetest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"

	"github.com/agentbridge/agentbridge/eventstore"
)

// readChunks reads one event with NextChunk, and checks each chunk's position.
func (f *fixture) readChunks(c eventstore.Cursor) (data []byte, seq eventstore.Seq) {
	f.Helper()
	e, err := waitFor(c, c.NextChunk)
	for size := len(e.Data) + e.Remaining; ; e, err = c.NextChunk() {
		f.must(err)
		if len(e.Data) > eventstore.ChunkSize || e.Offset != len(data) || e.Offset+len(e.Data)+e.Remaining != size || seq != 0 && e.Seq != seq {
			f.Fatalf("after %d of %d bytes: a chunk of %d at offset %d with %d remaining", len(data), size, len(e.Data), e.Offset, e.Remaining)
		}
		data, seq = append(data, e.Data...), e.Seq
		if e.Remaining == 0 {
			return data, seq
		}
	}
}

func largeEventIsReadInChunks(f *fixture) {
	random := make([]byte, 5<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random) // it never fails
	var events []string
	for i, size := range []int{eventstore.ChunkSize, eventstore.ChunkSize + 1, 5, 2 * eventstore.ChunkSize, 7, len(random) - 5} {
		events = append(events, string(random[i:i+size]))
	}
	j := f.createJournal("s", eventstore.Session)
	id, live, err := j.Begin(eventstore.Finite, nil)
	f.must(err)
	defer live.Close()
	for i, event := range events {
		write, data := j.AppendParts, []byte(event)
		if i == len(events)-1 {
			write = j.FinishParts
		}
		f.must(write(id, [][]byte{data[:2], nil, data[2 : len(data)-1], data[len(data)-1:]}))
		clear(data) // the store must not refer to it
	}
	var seqs []eventstore.Seq
	for i, event := range events {
		data, seq := f.readChunks(live)
		seqs = append(seqs, seq)
		if string(data) != event {
			f.Fatalf("event %d: read %d bytes that differ from the %d written", i, len(data), len(event))
		}
	}
	if _, err := waitForEvent(live); !errors.Is(err, io.EOF) {
		f.Fatalf("after the last event: %v", err)
	}

	j = f.reopenStore("s")
	f.expectEvents(j, id, 0, events...)
	resumed, err := j.Read(id, seqs[4])
	f.must(err)
	defer resumed.Close()
	if data, seq := f.readChunks(resumed); !bytes.Equal(data, []byte(events[5])) || seq != seqs[5] {
		f.Errorf("resumed with event %d of %d bytes, want %d of %d", seq, len(data), seqs[5], len(events[5]))
	}
}

// fillWithSessions writes one small result in each of many new journals, and
// returns a function that reports whether the first has been evicted.
func (f *fixture) fillWithSessions(prefix string, size int) (isFirstEvicted func() bool) {
	const resultSize = 64 << 10
	for i := range size / resultSize {
		j := f.createJournal(fmt.Sprint(prefix, i), eventstore.Session)
		id := f.writeStream(j, strings.Repeat("x", resultSize))
		if i == 0 {
			isFirstEvicted = func() bool { return isGap(j, id, 0) }
		}
	}
	return isFirstEvicted
}

func newResultOutlastsIdleSessions(f *fixture) {
	isFirstEvicted := f.fillWithSessions("idle-", 4<<20-128<<10)
	j, result := f.createJournal("new", eventstore.Session), strings.Repeat("y", 1<<20-1024)
	id := f.writeStream(j, result)
	for range 3 {
		f.writeStream(j, "ping")
	}
	f.expectEvents(j, id, 0, result)
	if !isFirstEvicted() {
		f.Error("the oldest session's result is still stored")
	}
}

func eventsUnderCursorAreEvictedLast(f *fixture) {
	j := f.createJournal("reader", eventstore.Session)
	result := strings.Repeat("y", 3*eventstore.ChunkSize)
	id := f.writeStream(j, result)
	c, err := j.Read(id, 0)
	f.must(err)
	if isFirstEvicted := f.fillWithSessions("later-", 5<<20); !isFirstEvicted() {
		f.Fatal("nothing was evicted")
	}
	if data, _ := f.readChunks(c); string(data) != result {
		f.Errorf("read %d bytes, want %d", len(data), len(result))
	}
	c.Close()
	f.fillWithSessions("last-", 1<<20)
	if !isGap(j, id, 0) {
		f.Error("the oldest result stayed after its cursor was closed")
	}
}
