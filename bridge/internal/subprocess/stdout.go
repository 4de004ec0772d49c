package subprocess

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/mux"
	"github.com/agentbridge/agentbridge/internal/rawio"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// stdoutReader passes a child's messages to its connection.
type stdoutReader struct {
	child         *child
	conn          *mux.Conn // nil if the child stopped as a spare
	message       core.Message
	responded     bool
	overflowTimer *time.Timer // runs while a line over the limit is skipped
}

func (c *child) readStdout() {
	defer c.stop() // a server with no stdout is of no use
	select {
	case <-c.connected:
	case <-c.stopping:
	}
	r := &stdoutReader{child: c}
	lines := jsonrpc.NewLineReader(rawio.NewPipe(c.stdout), c.pool.options.MaxMessage)
	lines.SetBudget(c.pool.options.Budget, c.outputClosed)
	lines.OnOverflow = r.handleOverflow
	for {
		line, err := lines.Next()
		r.conn = c.conn.Load()
		switch {
		case errors.Is(err, jsonrpc.ErrTooLarge):
			r.overflowTimer.Stop()
			if r.conn != nil {
				r.conn.Reject(line, r.newOverflowError())
			}
		case err != nil:
			return
		case r.conn == nil:
			c.output.logStdout(line)
		default:
			r.handleLine(c.pool.sanitizer.Sanitize(line))
		}
	}
}

func (r *stdoutReader) newOverflowError() error {
	return fmt.Errorf("the message is larger than --max-message, %s", humanize.IBytes(uint64(r.child.pool.options.MaxMessage)))
}

// handleOverflow fails the call of a response as soon as its line passes the
// limit. A line that then does not end blocks every other message, so it stops the child.
func (r *stdoutReader) handleOverflow(outline []byte) {
	c, cause := r.child, r.newOverflowError()
	c.output.warn("rejected a line from the server", cause)
	conn := c.conn.Load()
	if conn != nil && r.message.Parse(outline) == nil && r.message.Kind == jsonrpc.Response {
		conn.Reject(outline, cause)
	}
	r.overflowTimer = time.AfterFunc(c.pool.timings.overflowTimeout, func() {
		err := fmt.Errorf("the server process was stopped: %w, and its line did not end within %v", cause, c.pool.timings.overflowTimeout)
		c.logger.Warn("stopping the server process", "error", err)
		if conn != nil {
			conn.Fail(err)
		}
		c.Close()
	})
}

// handleLine handles a message, a batch of them, or other output.
func (r *stdoutReader) handleLine(line []byte) {
	m := &r.message
	err := m.Parse(line)
	switch {
	case err == nil:
		if m.Kind != jsonrpc.Request || !r.child.echoes.recordRequest(&m.Message, false) {
			r.deliverMessage()
		}
	case jsonrpc.IsArray(m.Raw) && bytes.Contains(m.Raw, []byte(`"jsonrpc"`)):
		for element := range jsonrpc.Elements(m.Raw) {
			if jsonrpc.IsObject(element) {
				r.handleLine(element)
			}
		}
	case !r.rejectMessage(jsonrpc.Outline(line), err):
		r.handleMixedLine(line)
	}
}

func (r *stdoutReader) deliverMessage() {
	if !r.responded {
		r.responded = true
		r.child.pool.handleFirstMessage(r.child)
	}
	r.conn.Receive(&r.message, 0)
}

// rejectMessage reports false if the outline is not that of a JSON-RPC message.
func (r *stdoutReader) rejectMessage(outline []byte, cause error) bool {
	isMessage := r.conn.Reject(outline, cause)
	if isMessage {
		r.child.output.warn("rejected a message from the server", cause)
	}
	return isMessage
}

// handleMixedLine delivers the messages that share a line with other output,
// and logs the rest.
func (r *stdoutReader) handleMixedLine(line []byte) {
	logged := 0
	for start, end := range jsonrpc.FindObjects(line) {
		if r.handleEmbeddedObject(line[start:end], len(bytes.TrimSpace(line[logged:start])) > 0) {
			r.child.output.logStdout(line[logged:start])
			logged = end
		}
	}
	r.child.output.logStdout(line[logged:])
}

// handleEmbeddedObject reports whether the object was a message for the client.
// Servers also log copies of messages to stdout. After a prefix, it therefore takes
// only those without which a call would never end: responses and input requests.
func (r *stdoutReader) handleEmbeddedObject(object []byte, hasPrefix bool) bool {
	m, echoes := &r.message, &r.child.echoes
	if err := m.Parse(object); err != nil {
		outline := jsonrpc.Outline(object)
		return m.Parse(outline) == nil && m.Kind == jsonrpc.Response && r.rejectMessage(outline, err)
	}
	isInputRequest := m.Kind == jsonrpc.Request && (m.Is(core.MethodElicit) || m.Is(core.MethodSample) || m.Is(core.MethodListRoots))
	isNew := !hasPrefix
	if m.Kind == jsonrpc.Response {
		isNew = !echoes.isSentResponse(&m.Message)
	} else if isInputRequest {
		isNew = !echoes.recordRequest(&m.Message, true)
	}
	if isNew {
		r.deliverMessage()
	}
	return isNew
}
