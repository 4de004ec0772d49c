package load

import (
	"bytes"
	"strconv"
)

// Placeholder stands for a number that is different in each call, so that a
// result shows which call it belongs to.
const Placeholder = "{{call-id}}"

// appendCallID appends the id of a call. It is as long as [Placeholder], so a
// request is built once, and only stamped for each call.
func appendCallID(dst []byte, number int64) []byte {
	return strconv.AppendInt(dst, 1e10+number, 10)
}

// template is a text with placeholders.
type template struct {
	text    []byte
	offsets []int
}

// newTemplate takes over text.
func newTemplate(text []byte) template {
	t := template{text: text}
	for at := 0; ; at += len(Placeholder) {
		i := bytes.Index(text[at:], []byte(Placeholder))
		if i < 0 {
			return t
		}
		at += i
		t.offsets = append(t.offsets, at)
	}
}

// render returns the text for one call, valid until the next.
func (t template) render(id []byte) []byte {
	for _, at := range t.offsets {
		copy(t.text[at:], id)
	}
	return t.text
}
