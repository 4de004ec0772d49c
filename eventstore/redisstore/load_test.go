package redisstore

import (
	"slices"
	"testing"
)

// FuzzIndex feeds the index what a damaged hash might hold.
func FuzzIndex(f *testing.F) {
	first := mark{stream: 2, seq: 3, size: 5}.appendTo([]byte{1})
	f.Add(first, mark{stream: 2, seq: 5, previous: 3, size: 1, last: true}.appendTo([]byte{1}), []byte{0, 0})
	f.Add(first, mark{stream: 2, seq: 5, previous: 4, size: 1}.appendTo([]byte{1}), []byte{1, 4, 'n'})
	f.Fuzz(func(t *testing.T, first, second, metadata []byte) {
		j := new(Store).newJournal("s")
		if j.buildIndex(map[string]string{"i:1-3": string(first), "i:1-5": string(second), "n:2": string(metadata)}) != nil {
			return
		}
		var size int64
		for _, s := range j.streams {
			size += streamOverhead
			last := s.floor
			for _, e := range s.events {
				if e.seq <= last || slices.Contains(j.unused, e.entry) {
					t.Fatalf("event %d follows %d, or its entry is to be deleted", e.seq, last)
				}
				last, size = e.seq, size+int64(e.size)+eventOverhead
			}
		}
		if size != j.size {
			t.Fatalf("counted %d bytes, holds %d", j.size, size)
		}
	})
}
