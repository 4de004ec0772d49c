package sse

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func readAll(r io.Reader, limit int) (events []string, err error) {
	for reader := NewReader(r, limit); ; {
		e, err := reader.Next()
		if err != nil {
			return events, err
		}
		events = append(events, fmt.Sprintf("%s|%s|%s|%v", e.Name, e.ID, e.Data, e.Retry))
	}
}

func TestReader(t *testing.T) {
	for stream, want := range map[string][]string{
		": hello\n\nid: 1\ndata:\n\n":               {"|1||0s"},
		"data: a\ndata:b\ndata\n\n":                 {"||a\nb\n|0s"},
		"\ufeffevent: e\r\ndata:  x\r\n\r\n":        {"e|| x|0s"},
		"data: a\r\rdata: b\r\n\n":                  {"||a|0s", "||b|0s"},
		"retry: 1500\n\nretry: soon\nother: x\n\n":  {"|||1.5s", "|||0s"},
		"id: 1\ndata: whole\n\nid: 2\ndata: half\n": {"|1|whole|0s"},
	} {
		if got, err := readAll(strings.NewReader(stream), 100); !errors.Is(err, io.EOF) || !slices.Equal(got, want) {
			t.Errorf("%q: got %q, %v; want %q", stream, got, err, want)
		}
	}
	for _, stream := range []string{"data: " + strings.Repeat("x", 10000), strings.Repeat("data: xxxxxxxx\n", 20)} {
		if _, err := readAll(strings.NewReader(stream), 100); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%.20q: %v", stream, err)
		}
	}
}

func TestOverflowSkipsOnlyTheLargeEvent(t *testing.T) {
	large := strings.Repeat("short\n"+strings.Repeat("0123 56789", 2000)+"\n", 3)
	stream := "data: a\n\ndata:" + strings.ReplaceAll(large, "\n", "\ndata: ") + "\nid: 2\n\ndata: b\n\n"
	for _, source := range []io.Reader{strings.NewReader(stream), iotest.OneByteReader(strings.NewReader(stream))} {
		reader, overflow := NewReader(source, 100), new(strings.Builder)
		reader.Overflow = overflow
		var got []string
		for e, err := reader.Next(); err == nil; e, err = reader.Next() {
			got = append(got, fmt.Sprintf("%s|%s|%v", e.ID, e.Data, e.Overflowed))
		}
		if want := []string{"|a|false", "2||true", "|b|false"}; !slices.Equal(got, want) || overflow.String() != large {
			t.Errorf("got %q, and %d bytes of overflow", got, overflow.Len())
		}
		if cap(reader.buf) > 16<<10 {
			t.Errorf("the buffer grew to %d bytes", cap(reader.buf))
		}
	}
}

func TestLargeEventOfManyLines(t *testing.T) {
	want := strings.Repeat("some text\n", 100_000) + strings.Repeat("x", 1<<20)
	stream := "data: " + strings.ReplaceAll(want, "\n", "\r\n: comment\ndata: ") + "\n\n"
	got, _ := readAll(strings.NewReader(stream+stream), len(want))
	if len(got) != 2 || got[0] != "||"+want+"|0s" || got[1] != got[0] {
		t.Errorf("got %d events, or other data", len(got))
	}
}

// How a stream is split into reads, and which line ending it uses, changes nothing.
func FuzzReader(f *testing.F) {
	f.Add("id: 1\r\ndata: a\rdata: b\n\n: c\n\nretry: 5\n\n")
	f.Fuzz(func(t *testing.T, stream string) {
		want, _ := readAll(strings.NewReader(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(stream)), 1<<30)
		if got, _ := readAll(iotest.OneByteReader(strings.NewReader(stream)), 1<<30); !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
		if strings.ContainsAny(stream, "\r\n") {
			return
		}
		if got, _ := readAll(strings.NewReader(string(AppendEvent(nil, "e", []byte("7"), []byte(stream)))), 1<<30); !slices.Equal(got, []string{"e|7|" + stream + "|0s"}) {
			t.Fatalf("wrote and read %q", got)
		}
	})
}
