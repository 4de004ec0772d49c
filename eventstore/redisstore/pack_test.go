package redisstore

import (
	"runtime"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/eventstore"
)

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAFinishedCallKeepsFewBytes(t *testing.T) {
	const calls, epoch, limit = 100_000, 1 << 56, 20
	j, before := new(Store).newJournal("s"), heapInUse()
	for n := range calls { // each in a write of its own, which costs most
		s := j.addStream(eventstore.StreamID(epoch + 2*uint64(n)))
		j.stored = uint64(s.id) + 1
		j.applyMark(s, mark{seq: eventstore.Seq(j.stored), size: 200, last: true}, &entry{at: position{epoch, j.stored}, written: time.Now()}, 0)
	}
	j.compactIndex()
	each := (heapInUse() - before) / calls
	t.Logf("%d bytes for each call", each)
	if each > limit || j.findStream(epoch+calls) == nil {
		t.Errorf("want at most %d, and every stream found", limit)
	}
}
