package budget_test

import (
	"bytes"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/internal/budget"
)

func canReserve(b *budget.Budget, r *budget.Reservation, direction budget.Direction, n int) bool {
	return b.Reserve(r, direction, n, time.Second, nil)
}

func TestOneMessageInEachDirectionMayExceedTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := budget.New(100)
		var first, second, request budget.Reservation
		if !canReserve(b, &first, budget.Results, 50) || !canReserve(b, &second, budget.Results, 50) || b.Exceeded() {
			t.Fatal("the limit itself is not available")
		}
		if !canReserve(b, &first, budget.Results, 500) || !canReserve(b, &request, budget.Requests, 500) {
			t.Fatal("partly read messages wait for each other")
		}
		if canReserve(b, &second, budget.Results, 1) {
			t.Fatal("two results exceed the limit")
		}
		time.AfterFunc(time.Second/2, func() { b.Release(&first) })
		if !canReserve(b, &second, budget.Results, 1) {
			t.Fatal("Release did not wake the waiting result")
		}
		b.Release(&second)
		b.Release(&request)
		if b.Used() != 0 || b.Exceeded() {
			t.Errorf("%d bytes are still in use", b.Used())
		}
	})
}

func TestQueuedBytesBlockOnlyTheirOwnDirection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := budget.New(100)
		var unread, request, result budget.Reservation
		b.Charge(&unread, budget.Requests, 150)
		if canReserve(b, &request, budget.Requests, 1) {
			t.Error("a request was admitted behind a queue that exceeds the limit")
		}
		if !canReserve(b, &result, budget.Results, 1000) {
			t.Error("unread requests block results")
		}
	})
}

func TestBufferCountsOnlyLargeMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cancel := budget.New(1), make(chan struct{})
		large := budget.Buffer{Budget: b, Capacity: 8 << 20}
		small := budget.Buffer{Budget: b, Capacity: 8 << 20, Cancel: cancel}
		defer small.Reset()
		part := bytes.Repeat([]byte("0123456"), 10_000)
		for range 100 {
			large.Append(part)
		}
		if !bytes.Equal(large.Bytes(), bytes.Repeat(part, 100)) || b.Used() != 100*len(part)-budget.SmallMessage {
			t.Fatalf("the buffer holds %d bytes, and %d are counted", len(large.Bytes()), b.Used())
		}
		close(cancel)
		if !small.Append(make([]byte, budget.SmallMessage)) {
			t.Error("a small message had to wait")
		}
		if small.Append(part) {
			t.Error("a second large message did not have to wait")
		}
		large.Reset()
		if b.Used() != 0 {
			t.Errorf("%d bytes are counted after Reset", b.Used())
		}
	})
}

func TestRetainedMessageOutlivesItsBuffer(t *testing.T) {
	b, message := budget.New(1<<30), bytes.Repeat([]byte("0123456"), 1<<20)
	buffer := budget.Buffer{Budget: b, Capacity: len(message)}
	buffer.Append(message)
	for name, source := range map[string][]byte{"in a buffer": buffer.Bytes(), "on the heap": message} {
		parts, block := b.Retain([][]byte{source[:5], []byte("id"), source[5:]})
		if name == "in a buffer" {
			buffer.Reset()
		}
		if !bytes.Equal(bytes.Join(parts, nil), slices.Concat(message[:5], []byte("id"), message[5:])) || b.Used() < len(message)/2 {
			t.Errorf("%s: the parts differ, or only %d bytes are counted", name, b.Used())
		}
		block.Release()
	}
	if b.Used() != 0 {
		t.Errorf("%d bytes are counted after Release", b.Used())
	}
}

func TestBytesKeepTheirContentsAsTheyGrow(t *testing.T) {
	var b budget.Bytes
	part := bytes.Repeat([]byte("0123456"), 100_000)
	for range 2 {
		for range 100 {
			b.Grow(len(part))
			b.Data = append(b.Data, part...)
		}
		if bytes.Count(b.Data, part) != 100 {
			t.Fatalf("%d bytes, with %d whole parts", len(b.Data), bytes.Count(b.Data, part))
		}
		b.Reset()
	}
}

func TestMoveKeepsSurroundingAndRetainedBytes(t *testing.T) {
	const margin = 100
	text := bytes.Repeat([]byte("0123456789abcde"), 1<<19)
	for _, isRetained := range []bool{false, true} {
		buffer := budget.Buffer{Capacity: len(text)}
		buffer.Append(text)
		source, unchangedSize := buffer.Bytes(), margin
		if isRetained {
			_, block := budget.New(1).Retain([][]byte{source})
			defer block.Release()
			unchangedSize = len(text)
		}
		if moved := budget.Move(nil, source[margin:len(text)-margin]); !bytes.Equal(moved, text[margin:len(text)-margin]) {
			t.Errorf("isRetained=%v: the moved bytes differ", isRetained)
		}
		if !bytes.HasPrefix(source, text[:unchangedSize]) || !bytes.HasSuffix(source, text[len(text)-unchangedSize:]) {
			t.Errorf("isRetained=%v: Move changed bytes that are still in use", isRetained)
		}
		buffer.Reset()
	}
}

func TestShrinkWakesAWaitingMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := budget.New(100)
		var first, second budget.Reservation
		canReserve(b, &first, budget.Requests, 500)
		time.AfterFunc(time.Second/2, func() { b.Shrink(&first, 450) })
		if !canReserve(b, &second, budget.Requests, 50) || b.Used() != 100 {
			t.Errorf("%d bytes are in use, want 100", b.Used())
		}
	})
}
