package a2aclient

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"

	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/sse"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

var streamReaders = sync.Pool{New: func() any { return new(sse.Reader) }}

// smallMessageLimit is the size above which a message is collected in r.large.
func (r *agentRequest) smallMessageLimit() int {
	return min(budget.SmallMessage, r.client.options.MaxMessage)
}

// Write appends to the large message that is being read.
func (r *agentRequest) Write(data []byte) (int, error) {
	limit := r.client.options.MaxMessage
	if r.large == nil {
		r.large = r.tracker.Memory.addBuffer(limit)
	}
	if len(r.large.Bytes())+len(data) > limit {
		return 0, ErrTooLarge
	}
	if err := r.reserveMemory(len(data)); err != nil {
		return 0, err
	}
	r.tracker.Memory.appendTo(r.large, data)
	return len(data), nil
}

// reserveMemory waits for the budget, which is not the agent's silence.
func (r *agentRequest) reserveMemory(size int) error {
	r.watchdog.pause()
	defer r.watchdog.resume()
	return r.tracker.Memory.reserve(r.ctx, size)
}

func (r *agentRequest) readStream(body io.Reader) error {
	events := streamReaders.Get().(*sse.Reader)
	events.Reset(body, r.smallMessageLimit())
	events.Overflow = r
	defer func() {
		events.Reset(nil, 0)
		streamReaders.Put(events)
	}()
	for {
		event, err := events.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, sse.ErrTooLarge), errors.Is(err, ErrTooLarge):
			return ErrTooLarge
		case err != nil:
			return newTransportError(fmt.Errorf("read the stream: %w", err))
		case event.Overflowed:
			err = r.readItem(r.large.Bytes())
		case len(bytes.TrimSpace(event.Data)) > 0 && string(event.Name) != "ping" && string(event.Data) != "[DONE]":
			err = r.readItem(bytes.Clone(event.Data))
		}
		if err != nil {
			return err
		}
	}
}

// readBody returns the body of a response that is not a stream.
func (r *agentRequest) readBody(resp *http.Response) (body []byte, err error) {
	switch smallLimit := int64(r.smallMessageLimit()); {
	case resp.ContentLength > int64(r.client.options.MaxMessage):
		return nil, ErrTooLarge
	case resp.ContentLength >= 0 && resp.ContentLength <= smallLimit:
		body = make([]byte, resp.ContentLength)
		_, err = io.ReadFull(resp.Body, body)
	default:
		body, err = io.ReadAll(io.LimitReader(resp.Body, smallLimit+1))
		if err == nil && int64(len(body)) > smallLimit {
			_, err = io.Copy(r, io.MultiReader(bytes.NewReader(body), resp.Body))
			body = r.large.Bytes()
		}
	}
	if err != nil && !errors.Is(err, ErrTooLarge) {
		return nil, newTransportError(fmt.Errorf("read the response: %w", err))
	}
	return body, err
}

// readItem handles a whole response, or one event of a stream. It takes ownership
// of data, which is on the heap or is the content of r.large.
func (r *agentRequest) readItem(data []byte) error {
	isLarge := r.large != nil
	r.large = nil
	r.receivedBytes += len(data)
	data = r.client.sanitizer.Sanitize(data)
	item, err := jsonrpc.Validate(data)
	if err != nil {
		return fmt.Errorf("the response is not JSON: %.80q", r.client.newRedactor(r.sent).Bytes(data))
	}
	// Draft agents respond so to an unknown method. A versioned one may have executed it.
	if jsonrpc.IsNull(item) && !r.receivedEvent && r.endpoint.unversioned {
		return &unsupportedError{error: errors.New("the response is null")}
	}
	if result := jsonrpc.Get(item, "result"); jsonrpc.IsObject(result) {
		item = result
	} else if rpcErr := r.findError(item); rpcErr != nil {
		return r.convertRPCError(rpcErr)
	}
	if err := r.event.ReadDialect(item, r.endpoint.dialect); err != nil {
		// The error quotes a prefix of item, which could end within a secret.
		err = cmp.Or(r.event.ReadDialect(r.client.newRedactor(r.sent).JSON(item), r.endpoint.dialect), err)
		return fmt.Errorf("the response is malformed: %s", jsonrpc.AsError(err).Message)
	}
	if isLarge {
		r.event.CloneFields(budget.SmallMessage)
	}
	r.receivedEvent = true
	return r.tracker.handleEvent(r, len(data))
}
