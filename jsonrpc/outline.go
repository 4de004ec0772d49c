package jsonrpc

import (
	"bytes"
	"iter"
	"slices"
)

// maxOutline limits the bytes of an outline.
const maxOutline = 4 << 10

// Outline returns data with each nested object and array emptied. Parsing the
// outline finds the kind and the id of a message that is too large, too deep or
// malformed within, so that its call can be failed.
func Outline(data []byte) []byte {
	var o Outliner
	o.Append(data)
	return o.outline
}

// depthTracker follows the nesting of text that may not be valid JSON.
type depthTracker struct {
	depth             int
	inString, escaped bool
}

func (t *depthTracker) advance(c byte) {
	switch {
	case t.escaped:
		t.escaped = false
	case t.inString:
		t.inString, t.escaped = c != '"', c == '\\'
	case c == '"':
		t.inString = true
	default:
		t.depth += int(depthChange[c])
	}
}

// Outliner computes an [Outline] from consecutive parts of the text.
type Outliner struct {
	depthTracker
	outline []byte
}

// Bytes returns the outline of the text so far.
func (o *Outliner) Bytes() []byte { return o.outline }

// Append adds the next part of the text.
func (o *Outliner) Append(data []byte) {
	for _, c := range data {
		wasTopLevel := o.depth <= 1
		o.advance(c)
		if (wasTopLevel || o.depth <= 1) && len(o.outline) < maxOutline {
			o.outline = append(o.outline, c)
		}
	}
}

// completeMembers returns the outline so far, with the nested value in which
// the text stops closed, and the object closed after it.
func (o *Outliner) completeMembers() []byte {
	outline := slices.Clone(o.outline)
	switch {
	case o.depth <= 1:
		return outline
	case bytes.HasSuffix(outline, []byte("[")):
		return append(outline, "]}"...)
	}
	return append(outline, "}}"...)
}

// FindObjects yields the start and end index of each outermost run of text
// that opens like a JSON object and has balanced brackets. It finds messages
// that share a line with other output, in linear time. They are not validated.
func FindObjects(text []byte) iter.Seq2[int, int] {
	// An unbalanced opening costs a scan to the end of text.
	const maxUnbalanced = 8
	return func(yield func(start, end int) bool) {
		for start, unbalanced := 0, 0; unbalanced < maxUnbalanced; {
			offset := bytes.IndexByte(text[start:], '{')
			if offset < 0 {
				return
			}
			start += offset
			if !IsString(bytes.TrimLeft(text[start+1:], " \t")) {
				start++
				continue
			}
			length := measureBalanced(text[start:])
			switch {
			case length == 0:
				start++
				unbalanced++
			case yield(start, start+length):
				start += length
			default:
				return
			}
		}
	}
}

// measureBalanced returns the length of text up to the bracket that closes its
// first byte, or 0 if there is none.
func measureBalanced(text []byte) int {
	var t depthTracker
	for i, c := range text {
		t.advance(c)
		if t.depth == 0 {
			return i + 1
		}
	}
	return 0
}
