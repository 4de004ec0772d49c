package testserver

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Pattern repeats to make the text of the tool large. Its length is prime, so
// a buffer that is dropped or doubled on the way shifts what follows.
const Pattern = "0123456789abcdefghijklmnopqrstuvwxyz."

var patternBlock = strings.Repeat(Pattern, 1024)

// AppendCounted appends the text of the result of count, such as "counted 50"
// or, with a tag, "counted 50 for TAG".
func AppendCounted(dst []byte, n int, tag []byte) []byte {
	dst = strconv.AppendInt(append(dst, "counted "...), int64(n), 10)
	if len(tag) > 0 {
		dst = append(append(dst, " for "...), tag...)
	}
	return dst
}

// RunCountPrefix and a number make the text of the result of count with runs_of.
const RunCountPrefix = "run count: "

// The descriptions of the tools, by which a client knows them behind a proxy
// that renames them.
const (
	EchoDescription  = "Returns its text, and its data as structured content."
	CountDescription = "Reports progress from 1 to n, with the tag as its message, and then returns n and the tag."
	LargeDescription = "Returns a text of the given size."
)

const (
	readOnly = `"annotations":{"readOnlyHint":true}`

	echoTool = `"description":"` + EchoDescription + `",` + readOnly +
		`,"inputSchema":{"type":"object","required":["text"],"properties":{"text":{"type":"string"},"data":{"type":"object"}}}`
	countTool = `"description":"` + CountDescription + `",` + readOnly +
		`,"inputSchema":{"type":"object","required":["n"],"properties":{"n":{"type":"integer","minimum":0},` +
		`"delay_ms":{"type":"integer","minimum":0,"description":"The wait before each step, or before the result if n is 0."},` +
		`"tag":{"type":"string"},` +
		`"run_key":{"type":"string","description":"A key under which this run is counted."},` +
		`"runs_of":{"type":"string","description":"Return only how many calls had this run_key."}}}`
	largeTool = `"description":"` + LargeDescription + `",` + readOnly +
		`,"inputSchema":{"type":"object","required":["bytes"],"properties":{"bytes":{"type":"integer","minimum":0}}}`
)

func (s *server) listTools(to recipient) {
	s.beginResult(to)
	s.writeString(`"tools":[{"name":"echo",` + echoTool + `},{"name":"count",` + countTool + `},{"name":"large",` + largeTool + `}`)
	for i := range s.ExtraTools {
		fmt.Fprintf(s.out, `,{"name":"echo_%d",%s}`, i+1, echoTool)
	}
	s.writeString("]")
	if to.modern {
		s.writeString("," + cacheable)
	}
	s.endResult()
}

func (s *server) callTool(ctx context.Context, to recipient, m *core.Message) error {
	var err error
	switch name := jsonrpc.Text(m.Name); {
	case string(name) == "echo" || s.isExtraTool(name):
		err = s.callEcho(to, m.Arguments)
	case string(name) == "count":
		err = s.callCount(ctx, to, m.Arguments)
	case string(name) == "large":
		err = s.callLarge(to, m.Arguments)
	default:
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "unknown tool %q", name)
	}
	if err != nil { // MCP reports a wrong argument in the result, for the model to read
		s.writeResult(to, fmt.Sprintf(`%s%s}],"isError":true`, textContent, jsonrpc.String(err.Error())))
	}
	return nil
}

func (s *server) isExtraTool(name []byte) bool {
	suffix, ok := bytes.CutPrefix(name, []byte("echo_"))
	if !ok {
		return false
	}
	n, _ := strconv.Atoi(string(suffix))
	return 0 < n && n <= s.ExtraTools
}

const textContent = `"content":[{"type":"text","text":`

func (s *server) callEcho(to recipient, arguments []byte) error {
	var text, data []byte
	if err := jsonrpc.Pick(arguments, jsonrpc.Field{Key: "text", Value: &text}, jsonrpc.Field{Key: "data", Value: &data}); err != nil {
		return err
	}
	if !jsonrpc.IsString(text) {
		return fmt.Errorf("%q must be a string", "text")
	}
	s.beginResult(to)
	s.writeString(textContent)
	s.write(text)
	s.writeString("}]")
	if data != nil {
		s.writeString(`,"structuredContent":`)
		s.write(data)
	}
	s.endResult()
	return nil
}

func (s *server) callLarge(to recipient, arguments []byte) error {
	size, err := parseWholeNumber("bytes", jsonrpc.Get(arguments, "bytes"))
	if err != nil {
		return err
	}
	s.beginResult(to)
	s.writeString(textContent + `"`)
	for ; size > 0; size -= len(patternBlock) {
		s.writeString(patternBlock[:min(size, len(patternBlock))])
	}
	s.writeString(`"}]`)
	s.endResult()
	return nil
}

// parseWholeNumber reads the value of a numeric argument.
func parseWholeNumber(name string, value []byte) (int, error) {
	n, err := strconv.ParseFloat(string(value), 64)
	if err != nil || n < 0 || n > maxMessage || n != float64(int(n)) {
		return 0, fmt.Errorf("%q must be a whole number from 0 to %d", name, maxMessage)
	}
	return int(n), nil
}

// countCall is one call of count.
type countCall struct {
	to    recipient
	n     int
	delay time.Duration
	tag   []byte // a JSON string, or nil
}

func (s *server) callCount(ctx context.Context, to recipient, arguments []byte) (err error) {
	// A count this short takes a few milliseconds, so other input can wait.
	const maxInlineSteps = 10_000
	if key := jsonrpc.Get(arguments, "runs_of"); key != nil {
		runCount, _ := s.runCounts.Peek(string(key))
		s.writeResult(to, fmt.Sprintf(`%s"%s%d"}]`, textContent, RunCountPrefix, runCount))
		return nil
	}
	if key := jsonrpc.Get(arguments, "run_key"); key != nil {
		runCount, _ := s.runCounts.Peek(string(key))
		s.runCounts.Add(string(key), runCount+1)
	}
	c := countCall{to: to, tag: jsonrpc.Get(arguments, "tag")}
	c.n, err = parseWholeNumber("n", jsonrpc.Get(arguments, "n"))
	if err != nil {
		return err
	}
	if value := jsonrpc.Get(arguments, "delay_ms"); value != nil {
		ms, err := parseWholeNumber("delay_ms", value)
		if err != nil {
			return err
		}
		c.delay = time.Duration(ms) * time.Millisecond
	}
	if c.tag != nil && !jsonrpc.IsString(c.tag) {
		return fmt.Errorf("%q must be a string", "tag")
	}
	if c.delay > 0 || c.n > maxInlineSteps {
		s.countInBackground(ctx, c)
		return nil
	}
	for step := range c.n {
		s.writeProgress(&c, step+1)
	}
	s.writeCountResult(&c)
	return nil
}

func (s *server) countInBackground(ctx context.Context, original countCall) {
	c := &countCall{
		to: recipient{bytes.Clone(original.to.id), bytes.Clone(original.to.token), original.to.modern},
		n:  original.n, delay: original.delay, tag: bytes.Clone(original.tag),
	}
	ctx, cancel := context.WithCancel(ctx)
	s.cancelByRequestID[string(c.to.id)] = cancel
	s.backgroundCalls.Go(func() {
		defer cancel()
		timer := time.NewTimer(c.delay)
		defer timer.Stop()
		for step, more := 1, true; more; step++ {
			select {
			case <-timer.C:
				timer.Reset(c.delay)
			case <-ctx.Done():
			}
			more = s.sendStep(ctx, c, step)
		}
	})
}

// sendStep sends one step of a count in the background, and reports whether more
// follow. It looks for cancellation under the lock, so nothing is sent after it.
func (s *server) sendStep(ctx context.Context, c *countCall, step int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() == nil {
		if step <= c.n {
			s.writeProgress(c, step)
		}
		if step >= c.n {
			s.writeCountResult(c)
		}
		if s.out.Flush() == nil && step < c.n {
			return true
		}
	}
	delete(s.cancelByRequestID, string(c.to.id))
	return false
}

func (s *server) writeProgress(c *countCall, step int) {
	if c.to.token == nil {
		return
	}
	line := s.scratch[:0]
	line = append(line, `{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":`...)
	line = strconv.AppendInt(append(append(line, c.to.token...), `,"progress":`...), int64(step), 10)
	line = strconv.AppendInt(append(line, `,"total":`...), int64(c.n), 10)
	if c.tag != nil {
		line = append(append(line, `,"message":`...), c.tag...)
	}
	line = append(line, "}}\n"...)
	s.write(line)
	s.scratch = line
}

func (s *server) writeCountResult(c *countCall) {
	var tag []byte // still escaped
	if c.tag != nil {
		tag = c.tag[1 : len(c.tag)-1]
	}
	s.scratch = AppendCounted(s.scratch[:0], c.n, tag)
	s.beginResult(c.to)
	s.writeString(textContent + `"`)
	s.write(s.scratch)
	s.writeString(`"}]`)
	s.endResult()
}
