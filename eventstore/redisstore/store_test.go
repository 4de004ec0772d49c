//go:build peers

package redisstore

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	mathrand "math/rand/v2"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/eventstore/storetest"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/internal/valkeytest"
)

func TestMain(m *testing.M) { mcptest.Main(m) }

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// longLease is one that does not expire on a loaded machine.
const longLease = 10 * bridgetest.Timeout

func runContract(t *testing.T, address string) {
	storetest.Run(t, func(_ *testing.T, limits storetest.Limits) func() eventstore.Store {
		options := Options{Prefix: rand.Text(), MaxAge: limits.MaxAge, MaxSize: limits.MaxSize, Lease: longLease}
		return func() eventstore.Store { return must(Open(address, options)) }
	})
}

func TestContract(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, "--requirepass", "p@ss")
	runContract(t, "redis://:p%40ss@"+server.Addr()+"/3")
}

func TestContractOnCluster(t *testing.T) {
	t.Parallel()
	runContract(t, valkeytest.StartCluster(t).URL())
}

func TestErrorsOmitThePassword(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, "--requirepass", "right")
	for _, address := range []string{"redis://:s3cret@" + server.Addr(), "redis://:s3cret%zz@" + server.Addr(), "http://:s3cret@" + server.Addr()} {
		if _, err := Open(address, Options{}); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: %v", address, err)
		}
	}
}

func TestOpenRejectsAnotherFormat(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t)
	server.Do("HSET", "agentbridge:store", "format", "2")
	if _, err := Open(server.URL(), Options{}); err == nil || !strings.Contains(err.Error(), `format "2"`) {
		t.Error(err)
	}
}

func openNode(t *testing.T, address string) *Store {
	s := must(Open(address, Options{Lease: longLease, Logger: slog.New(slog.DiscardHandler)}))
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// beginStream starts a stream, and returns once its events are stored.
func beginStream(j eventstore.Journal, events ...string) (id eventstore.StreamID, last eventstore.Seq) {
	id, c, err := j.Begin(eventstore.Finite, []byte("note"))
	check(err)
	defer c.Close()
	for _, e := range events {
		check(j.Append(id, []byte(e)))
		last = must(waitForEvent(c)).Seq
	}
	return id, last
}

func waitForEvent(c eventstore.Cursor) (eventstore.Event, error) {
	for {
		e, err := c.Next()
		if !errors.Is(err, eventstore.ErrPending) {
			return e, err
		}
		select {
		case <-c.Ready():
		case <-time.After(bridgetest.Timeout):
			return e, err
		}
	}
}

// replayStream returns a finished stream as text, or the error that ends it.
func replayStream(j eventstore.Journal, id eventstore.StreamID, after eventstore.Seq) (string, error) {
	c, err := j.Read(id, after)
	if err != nil {
		return "", err
	}
	defer c.Close()
	var events []string
	for {
		e, err := waitForEvent(c)
		if errors.Is(err, io.EOF) {
			return strings.Join(events, " "), nil
		} else if err != nil {
			return "", err
		}
		events = append(events, string(e.Data))
	}
}

func waitForOwnership(t *testing.T, s *Store, name string) (j eventstore.Journal) {
	t.Helper()
	bridgetest.WaitUntil(t, "the journal opens", func() bool {
		var err error
		j, err = s.Open(context.Background(), name)
		return err == nil
	})
	return j
}

func TestOneOwnerAtATime(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t)
	a, b := openNode(t, server.URL()), openNode(t, server.URL())
	j := must(a.Create("s", eventstore.Tasks))
	id, _ := beginStream(j, "one")
	check(errors.Join(j.Finish(id, []byte("two")), j.Put("k", []byte("v")), j.Flush(t.Context())))

	_, opening := b.Open(context.Background(), "s")
	_, creating := b.Create("s", eventstore.Tasks)
	for _, err := range []error{opening, creating} {
		if e, ok := errors.AsType[*eventstore.NotOwnerError](err); !ok || e.Node != a.Node() {
			t.Errorf("while another node owns it: %v", err)
		}
	}
	view := must(b.View(context.Background(), "s"))
	if got := must(replayStream(view, id, 0)); got != "one two" || string(view.Get("k")) != "v" || !errors.Is(view.Put("k", nil), eventstore.ErrClosed) {
		t.Errorf("the view has %q and %q, or can be written", got, view.Get("k"))
	}
	check(errors.Join(view.Close(), j.Put("still", []byte("ours")), j.Close()))
	if got := must(replayStream(must(b.Open(context.Background(), "s")), id, 0)); got != "one two" {
		t.Errorf("the next owner read %q", got)
	}
}

func TestMessageQueueIsBoundedAndDequeuedOnce(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t)
	a, b := openNode(t, server.URL()), openNode(t, server.URL())
	check(errors.Join(a.Enqueue(context.Background(), "s", []byte("one ")), a.Enqueue(context.Background(), "t", make([]byte, maxQueueSize)), b.Enqueue(context.Background(), "s", []byte("two"))))
	if err := a.Enqueue(context.Background(), "t", []byte("more")); !errors.Is(err, eventstore.ErrFull) || must(server.Do("PTTL", a.queueKey("t")).AsInt64()) <= 0 {
		t.Errorf("a full queue accepts more, or does not expire: %v", err)
	}
	if first, second := must(b.Dequeue(context.Background(), "s")), must(b.Dequeue(context.Background(), "s")); string(first) != "one two" || second != nil {
		t.Errorf("dequeued %q, and then %q", first, second)
	}
}

func TestAStalledOwnerWritesNothing(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t)
	a, b := openNode(t, server.URL()), openNode(t, server.URL())
	stale, other := must(a.Create("s", eventstore.Session)), must(a.Create("d", eventstore.Tasks))
	id, _ := beginStream(stale, "one")
	// To b the owner's lease has run out, and a does not notice.
	for _, name := range []string{"s", "d"} {
		server.Do("HSET", a.journalKeys(name)[0], fieldOwner, "a-node-with-no-lease")
	}

	j := waitForOwnership(t, b, "s")
	waitForOwnership(t, b, "d")
	check(stale.Finish(id, []byte("stale")))
	if _, err := replayStream(stale, id, 0); !errors.Is(err, eventstore.ErrClosed) || stale.Err() == nil {
		t.Errorf("the old owner read its write back: %v", err)
	}
	if other.Delete() == nil || !slices.Contains(must(b.List(context.Background(), "d")), "d") {
		t.Error("the old owner deleted a journal")
	}
	if cut := j.Unfinished(); len(cut) != 1 || cut[0].Stream != id {
		t.Fatalf("unfinished: %v", cut)
	}
	check(errors.Join(j.Finish(id, []byte("error")), j.Close()))
	if got := must(replayStream(must(b.Open(context.Background(), "s")), id, 0)); got != "one error" {
		t.Errorf("read %q", got)
	}
}

func TestStreamsOutliveAnOutage(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, "--appendonly", "yes", "--appendfsync", "no")
	a, b := openNode(t, server.URL()), openNode(t, server.URL())
	j := must(a.Create("s", eventstore.Session))
	id, _ := beginStream(j, "one")
	flood, _ := beginStream(j)

	server.Kill()
	check(j.Append(id, []byte("two")))
	bridgetest.WaitUntil(t, "the outage is noticed", func() bool { return a.Err() != nil && b.Err() != nil })
	if _, _, err := j.Begin(eventstore.Finite, nil); !errors.Is(err, eventstore.ErrUnavailable) || j.Err() != nil {
		t.Errorf("begin: %v; journal: %v", err, j.Err())
	}
	if err := j.Append(flood, make([]byte, maxOutageBacklog)); !errors.Is(err, eventstore.ErrFull) {
		t.Errorf("a backlog over the limit: %v", err)
	}
	check(j.Finish(id, []byte("three")))

	server.Restart()
	bridgetest.WaitUntil(t, "service resumes", func() bool { return a.Err() == nil && b.Err() == nil })
	if _, err := b.Open(context.Background(), "s"); err == nil {
		t.Error("a journal was taken from its live owner")
	}
	check(j.Close())
	if got := must(replayStream(must(b.Open(context.Background(), "s")), id, 0)); got != "one two three" {
		t.Errorf("read %q", got)
	}
}

func TestEventsWaitWhileRedisIsFull(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t)
	s := openNode(t, server.URL())
	j := must(s.Create("s", eventstore.Session))
	id, _ := beginStream(j, "one")
	server.Do("CONFIG", "SET", "maxmemory", "1")
	check(j.Finish(id, []byte("two")))
	bridgetest.WaitUntil(t, "the outage is noticed", func() bool { return errors.Is(s.Err(), eventstore.ErrFull) })
	server.Do("CONFIG", "SET", "maxmemory", "0")
	bridgetest.WaitUntil(t, "service resumes", func() bool { return s.Err() == nil })
	if got := must(replayStream(must(s.View(context.Background(), "s")), id, 0)); got != "one two" {
		t.Errorf("read %q", got)
	}
}

func TestTLS(t *testing.T) {
	t.Parallel()
	httpServer := httptest.NewTLSServer(nil)
	httpServer.Close()
	pair, file, port := httpServer.TLS.Certificates[0], filepath.Join(t.TempDir(), "pair.pem"), bridgetest.ReservePort(t)
	check(os.WriteFile(file, slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(pair.PrivateKey))})), 0o600))
	valkeytest.Start(t, "--tls-port", port, "--tls-cert-file", file, "--tls-key-file", file, "--tls-auth-clients", "no").Do("PING")
	if _, err := Open("rediss://127.0.0.1:"+port, Options{}); err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("with a certificate that no trusted CA signed: %v", err)
	}
	must(openNode(t, "rediss://127.0.0.1:"+port+"?skip_verify=true").Create("s", eventstore.Session))
}

func TestRollbackToSnapshotIsAGap(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t)
	s := openNode(t, server.URL())
	j := must(s.Create("s", eventstore.Session))
	done, _ := beginStream(j, "result")
	check(j.Finish(done, nil))
	cut, saved := beginStream(j, "saved")
	server.Do("SAVE")
	check(j.Append(cut, []byte("lost")))
	later, _ := beginStream(j, "lost")

	server.Restart()
	bridgetest.WaitUntil(t, "the owner notices", func() bool { _ = j.Put("k", nil); return j.Err() != nil })
	check(j.Close())
	j = waitForOwnership(t, s, "s")
	check(j.Finish(cut, []byte("error")))
	for id, after := range map[eventstore.StreamID]eventstore.Seq{cut: saved, later: 0} {
		if got, err := replayStream(j, id, after); !errors.Is(err, eventstore.ErrGap) {
			t.Errorf("read %q, %v", got, err)
		}
	}
	if id, _ := beginStream(j); id <= later || must(replayStream(j, done, 0)) != "result" {
		t.Errorf("stream %d follows %d, or what was saved is gone", id, later)
	}
}

func TestALossThatNoOwnerSawIsAGap(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t)
	dead := openNode(t, server.URL())
	j := must(dead.Create("s", eventstore.Session))
	id, saved := beginStream(j, "saved")
	server.Do("SAVE")
	check(j.Append(id, []byte("lost")))
	check(j.Close()) // lost too
	check(dead.Close())

	server.Restart()
	server.Do("DEL", dead.leaseKey(dead.Node()))
	j = waitForOwnership(t, openNode(t, server.URL()), "s")
	check(j.Finish(id, []byte("error")))
	if got, err := replayStream(j, id, saved); !errors.Is(err, eventstore.ErrGap) {
		t.Errorf("read %q, %v", got, err)
	}
}

func TestALostOwnerOfAClosedJournalIsAGap(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t)
	dead := openNode(t, server.URL())
	j := must(dead.Create("s", eventstore.Session))
	id, saved := beginStream(j, "saved")
	check(j.Close())
	server.Do("SAVE")
	check(errors.Join(must(dead.Open(context.Background(), "s")).Append(id, []byte("lost")), dead.Close()))

	server.Restart()
	j = waitForOwnership(t, openNode(t, server.URL()), "s")
	check(j.Finish(id, []byte("later")))
	if got, err := replayStream(j, id, saved); !errors.Is(err, eventstore.ErrGap) {
		t.Errorf("read %q, %v", got, err)
	}
}

func TestPackedStreamsReplayAndExpire(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t)
	s := openNode(t, server.URL())
	j := must(s.Create("s", eventstore.Session)).(*journal)
	random, want := mathrand.New(mathrand.NewPCG(1, 2)), map[eventstore.StreamID][]string{}
	var open, finished []eventstore.StreamID
	for n := 0; n < 3000 || len(open) > 0; n++ {
		if n < 3000 && len(open) < 5 {
			id, _ := beginStream(j)
			open = append(open, id)
		}
		i := random.IntN(len(open))
		id, text := open[i], fmt.Sprint(n)
		want[id] = append(want[id], text)
		if random.IntN(2) == 0 {
			check(j.Append(id, []byte(text)))
		} else {
			check(j.Finish(id, []byte(text)))
			open, finished = slices.Delete(open, i, i+1), append(finished, id)
		}
		if random.IntN(8) == 0 {
			check(errors.Join(j.Put("k", nil), j.Flush(t.Context())))
			j.compactIndex()
		}
		if n == 1500 { // another epoch
			check(j.Close())
			j = must(s.Open(context.Background(), "s")).(*journal)
		}
	}
	check(errors.Join(j.Put("k", nil), j.Flush(t.Context())))
	j.compactIndex()
	evictDownTo := func(size int64) {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.evictFinished(func(eventstore.StreamID, time.Time) bool { return j.size > size })
	}
	evictDownTo(s.Size() / 2)
	s.deleteUnusedEntries()

	kept := slices.Collect(j.Finished())
	slices.Reverse(kept)
	gone := len(finished) - len(kept)
	if gone < 500 || len(kept) < 500 || !slices.Equal(kept, finished[gone:]) {
		t.Fatalf("kept %d of %d streams, or not the latest", len(kept), len(finished))
	}
	for i, id := range finished {
		got, err := replayStream(j, id, 0)
		if i < gone && !errors.Is(err, eventstore.ErrGap) || i >= gone && got != strings.Join(want[id], " ") {
			t.Fatalf("stream %d of %d, with %d gone: %q, %v", i, len(finished), gone, got, err)
		}
	}
	evictDownTo(0)
	bridgetest.WaitUntil(t, "nothing is left", func() bool {
		return must(server.Do("XLEN", "agentbridge:{s}:events").AsInt64()) == 0 && s.Size() == 0
	})
}

func TestTrimmedEventsAreAGap(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t)
	s := openNode(t, server.URL())
	j := must(s.Create("s", eventstore.Session))
	id, third := beginStream(j, "one", "two", "three")
	check(errors.Join(j.Finish(id, []byte("four")), j.Close()))
	server.Do("XTRIM", "agentbridge:{s}:events", "MAXLEN", "2")

	j = must(s.Open(context.Background(), "s"))
	if _, err := j.Read(id, 0); !errors.Is(err, eventstore.ErrGap) {
		t.Errorf("from the start: %v", err)
	}
	if got := must(replayStream(j, id, third)); got != "four" {
		t.Errorf("read %q", got)
	}
}

func TestRetentionFreesRedis(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t)
	s := must(Open(server.URL(), Options{MaxAge: 200 * time.Millisecond, Lease: longLease}))
	defer s.Close()
	j := must(s.Create("s", eventstore.Session))
	endless, c, err := j.Begin(eventstore.Endless, nil)
	check(err)
	defer c.Close()
	for n := range 5000 { // more than one script can take
		id, _ := beginStream(j)
		check(errors.Join(j.Append(endless, []byte("news")), j.Finish(id, fmt.Append(nil, n))))
	}
	check(errors.Join(j.Put("k", nil), j.Flush(t.Context())))
	last := j.Unfinished()[0].Last
	bridgetest.WaitUntil(t, "only the journal's head is left", func() bool {
		return must(server.Do("XLEN", "agentbridge:{s}:events").AsInt64()) == 0 && must(server.Do("HLEN", "agentbridge:{s}:state").AsInt64()) == 6
	})
	view := must(s.View(context.Background(), "s"))
	if _, err := view.Read(endless, 0); !errors.Is(err, eventstore.ErrGap) || s.Size() != streamOverhead {
		t.Errorf("from before the expired events: %v; size %d", err, s.Size())
	}
	must(view.Read(endless, last)).Close()
	check(j.Close())
	bridgetest.WaitUntil(t, "the keys expire", func() bool { return len(must(server.Do("KEYS", "*{s}*").AsStrSlice())) == 0 })
}
