// Package sse reads and writes the text/event-stream format of the HTML
// standard, section 9.2.
package sse

import (
	"strconv"
	"time"

	"github.com/agentbridge/agentbridge/internal/buffer"
)

// ContentType is the media type of an event stream.
const ContentType = "text/event-stream"

// KeepAlive is a comment, which readers ignore.
const KeepAlive = ": keep-alive\n\n"

// AppendEvent appends an event. Name and id are left out if empty, and no
// argument may hold a line break. Dst is grown with [buffer.Grow].
func AppendEvent(dst []byte, name string, id, data []byte) []byte {
	return append(AppendEventStart(dst, name, id, data), EventEnd...)
}

// EventEnd follows the data of an event.
const EventEnd = "\n\n"

// AppendEventStart is [AppendEvent] without the [EventEnd], so more data may follow.
func AppendEventStart(dst []byte, name string, id, data []byte) []byte {
	dst = buffer.Grow(dst, len(name)+len(id)+len(data)+len("event: \nid: \ndata: \n\n"))
	if name != "" {
		dst = append(append(append(dst, "event: "...), name...), '\n')
	}
	if len(id) > 0 {
		dst = append(append(append(dst, "id: "...), id...), '\n')
	}
	return append(append(dst, "data: "...), data...)
}

// AppendRetry appends advice to reconnect after the given delay.
func AppendRetry(dst []byte, delay time.Duration) []byte {
	return append(strconv.AppendInt(append(dst, "retry: "...), delay.Milliseconds(), 10), "\n\n"...)
}
