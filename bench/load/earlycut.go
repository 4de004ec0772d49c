package load

import (
	"bytes"
	"context"
	"regexp"
	"strconv"
	"time"

	"github.com/agentbridge/agentbridge/internal/idempotency"
	"github.com/agentbridge/agentbridge/internal/testserver"
)

// appendWithNewKey appends an HTTP request, with a new Idempotency-Key.
func appendWithNewKey(dst, request []byte) []byte {
	requestLine, rest, _ := bytes.Cut(request, []byte("\r\n"))
	dst = append(append(dst, requestLine...), "\r\n"+idempotency.Header+": "...)
	return append(append(idempotency.AppendNewKey(dst), "\r\n"...), rest...)
}

// cutBeforeResponse sends request, and breaks the connection without reading the
// response: at once, so that the request races with its repeat, or when the
// response begins to arrive.
func (w *worker) cutBeforeResponse(ctx context.Context, request []byte) {
	const maxResponseWait = 100 * time.Millisecond
	waits, resets := w.cutter.random.IntN(2) == 0, w.cutter.random.IntN(2) == 0
	c := w.conn
	if c.connect(ctx, w.options.StallTimeout) != nil {
		return // the next attempt meets the same outage, and waits it out
	}
	defer c.close()
	_ = c.tcp.SetDeadline(time.Now().Add(w.options.StallTimeout)) // a closed socket fails below as well
	if _, err := c.wire.Write(request); err != nil {
		return
	}
	if waits {
		c.setReadTimeout(maxResponseWait)
		_, _ = c.in.Peek(1) // whatever has arrived is discarded with the connection
	}
	if resets {
		resetConn(c.tcp)
	}
	w.checker.counts.Cuts.Early++
	w.disconnectTime = time.Now()
}

var runCountPattern = regexp.MustCompile(testserver.RunCountPrefix + `(\d+)`)

// checkRunCount queries the test server for how often it ran the call. The call's
// own result cannot show that: an endpoint could run it twice and return the first.
// A count that is unavailable or 0, as after a restart, leaves the call unchecked.
func (w *worker) checkRunCount(ctx context.Context) {
	if w.spec.runKey == nil {
		return
	}
	key := newTemplate(bytes.Clone(w.spec.runKey)).render(w.checker.id)
	if w.control.sendWithRetry(ctx, w.caller.formatToolCall(`{"n":0,"runs_of":`+string(key)+`}`)) != nil {
		return
	}
	defer w.control.close() // the stream may stay open after the result
	var match [][]byte
	for match == nil {
		event, err := w.control.nextEvent()
		if err != nil {
			return
		}
		match = runCountPattern.FindSubmatch(event.Data)
	}
	if runCount, _ := strconv.Atoi(string(match[1])); runCount == 1 {
		w.checker.counts.RanOnce++
	} else if runCount > 1 {
		w.checker.addFault(&w.checker.counts.Repeated, "the tool ran %d times for one %s", runCount, idempotency.Header)
	}
}
