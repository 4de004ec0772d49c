package jsonrpc

import (
	"cmp"
	"iter"
	"slices"

	"github.com/goccy/go-json/jsontext"
)

// Edit replaces one value of a message.
type Edit struct {
	Old []byte // a sub-slice of the message; if nil, the edit does nothing
	New []byte
}

// AppendSpliced appends raw with the edits applied, which must not overlap.
// It reorders edits.
func AppendSpliced(dst, raw []byte, edits ...Edit) []byte {
	for part := range SplicedParts(raw, edits...) {
		dst = append(dst, part...)
	}
	return dst
}

// SplicedParts yields, without copying, the consecutive parts of what
// [AppendSpliced] appends.
func SplicedParts(raw []byte, edits ...Edit) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		sortEdits(edits)
		rest := raw
		for _, e := range edits {
			if e.Old == nil {
				continue
			}
			var before []byte
			before, rest = Around(rest, e.Old)
			if !yield(before) || !yield(e.New) {
				return
			}
		}
		yield(rest)
	}
}

// sortEdits orders edits by position. Inlined into another package, the generic
// sort would move the caller's edits to the heap.
//
//go:noinline
func sortEdits(edits []Edit) {
	slices.SortFunc(edits, func(a, b Edit) int { return cmp.Compare(cap(b.Old), cap(a.Old)) })
}

// Around returns what lies before and after value, a sub-slice of raw.
func Around(raw, value []byte) (before, after []byte) {
	// Both slices reach the end of one array, so capacities give the offset.
	start := cap(raw) - cap(value)
	return raw[:start], raw[start+len(value):]
}

// Member is a member to set in an object.
type Member struct {
	Key   string
	Value []byte // raw JSON; nil removes the member
}

// AppendObject appends object with the given members set or removed. The rest
// keep their order and bytes, and those that are set follow them. Anything but
// an object, nil included, counts as an empty one.
func AppendObject(dst, object []byte, set ...Member) []byte {
	dst = append(dst, '{')
	empty := len(dst)
	for key, value := range Members(object) {
		name := Text(key)
		if !slices.ContainsFunc(set, func(m Member) bool { return m.Key == string(name) }) {
			dst = append(append(append(append(dst, key...), ':'), value...), ',')
		}
	}
	for _, m := range set {
		if m.Value != nil {
			dst = append(append(append(AppendString(dst, m.Key), ':'), m.Value...), ',')
		}
	}
	if len(dst) > empty {
		dst = dst[:len(dst)-1]
	}
	return append(dst, '}')
}

// Object returns a new object with the members whose value is not nil.
func Object(members ...Member) []byte { return AppendObject(nil, nil, members...) }

// AppendString appends text as a JSON string. Invalid UTF-8 becomes U+FFFD.
func AppendString[T string | []byte](dst []byte, text T) []byte {
	dst, _ = jsontext.AppendQuote(dst, text) // the error only reports that replacement
	return dst
}

// String returns text as a JSON string.
func String[T string | []byte](text T) []byte { return AppendString(nil, text) }
