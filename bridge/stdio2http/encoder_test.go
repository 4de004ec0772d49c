package stdio2http

import (
	"testing"

	"github.com/agentbridge/agentbridge/eventstore"
)

func FuzzEventID(f *testing.F) {
	f.Add(uint64(1)<<40, uint64(7), "0badcafe-1-2")
	f.Fuzz(func(t *testing.T, stream, seq uint64, other string) {
		const tag = "0badcafe"
		encoder := (&session{eventIDTag: tag}).acquireEncoder(eventstore.StreamID(stream), nil)
		encoder.appendCursorEvent(nil, eventstore.Seq(seq))
		if gotStream, gotSeq, ok := parseEventID(encoder.eventID, tag); !ok || uint64(gotStream) != stream || uint64(gotSeq) != seq {
			t.Fatalf("%s parses as %x, %x, %v", encoder.eventID, gotStream, gotSeq, ok)
		}
		if _, _, ok := parseEventID([]byte(other), tag); ok && other[:len(tag)+1] != tag+"-" {
			t.Fatalf("%q is taken for this session's", other)
		}
	})
}
