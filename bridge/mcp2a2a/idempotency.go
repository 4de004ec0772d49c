package mcp2a2a

import (
	"errors"
	"hash/crc32"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/idempotency"
)

// sharedKeySlotCount is over how many journals replicas spread an identity's keys. A
// key decides the slot, so that every repeat reaches the node that had the first.
const sharedKeySlotCount = 8

// keyClaim is the exclusive right to run the request with an idempotency key.
type keyClaim struct {
	journal     *journal
	request     idempotency.Request
	isRetry     bool // it holds journal.keyRetryMu, and no claim in the table
	isCommitted bool
}

// notRunStream is the stream of a key whose request was stored, but did not reach the server.
const notRunStream eventstore.StreamID = 0

// claimKey returns a claim or, if the request has run, the stream of its task.
func (j *journal) claimKey(request idempotency.Request) (*keyClaim, eventstore.StreamID, error) {
	stream, isRepeat, err := j.keys.Claim(request)
	switch {
	case err != nil || stream != notRunStream:
		return nil, stream, err
	case !isRepeat:
		return &keyClaim{journal: j, request: request}, 0, nil
	}
	j.keyRetryMu.Lock()
	stream, isRepeat, err = j.keys.Claim(request)
	if err == nil && stream == notRunStream && isRepeat {
		return &keyClaim{journal: j, request: request, isRetry: true}, 0, nil
	}
	j.keyRetryMu.Unlock()
	if err == nil && !isRepeat { // the key was evicted meanwhile
		return &keyClaim{journal: j, request: request}, 0, nil
	}
	return nil, stream, err
}

// commit returns once the key is stored with its task.
func (c *keyClaim) commit(stream eventstore.StreamID) error {
	c.isCommitted = true
	return c.journal.keys.Commit(c.request, stream)
}

// release ends the claim. If the request has not run, a repeat may run it.
func (c *keyClaim) release(hasRun bool) {
	switch {
	case hasRun:
	case c.isCommitted:
		_ = c.commit(notRunStream) // if that is not stored, a repeat after a restart gets the failed task
	case !c.isRetry:
		c.journal.keys.Abort(c.request)
	}
	if c.isRetry {
		c.journal.keyRetryMu.Unlock()
	}
}

// acceptMessageOnce is acceptMessage for a request with an Idempotency-Key header.
func (r *a2aRequest) acceptMessageOnce(header []byte) (acceptedMessage, error) {
	key, err := idempotency.ParseKey(header)
	if err != nil {
		return acceptedMessage{}, httpserve.NewError(fasthttp.StatusBadRequest, r.envelope.id, err)
	}
	j, err := r.openKeyJournal(key)
	if err != nil {
		return acceptedMessage{}, err
	}
	variant := uint8(crc32.ChecksumIEEE(r.http.URI().PathOriginal())) // the path may name the tool
	claim, stream, err := j.claimKey(idempotency.NewRequest(key, r.http.PostBody(), variant))
	var accepted acceptedMessage
	if claim != nil {
		accepted, err = r.acceptMessage(claim)
		claim.release(err == nil)
		return accepted, err
	}
	if err == nil {
		accepted, err = r.findLastMessage(taskRef{j, stream})
	}
	switch {
	case errors.Is(err, idempotency.ErrKeyReused):
		err = httpserve.NewError(fasthttp.StatusUnprocessableEntity, r.envelope.id, err)
	case errors.Is(err, idempotency.ErrKeyExpired), errors.Is(err, errTaskNotFound):
		err = httpserve.NewError(fasthttp.StatusGone, r.envelope.id, idempotency.ErrKeyExpired)
	}
	return accepted, err
}

// openKeyJournal returns the journal that has a key: that of the task that the message
// names, or else the one in which the message is to start a task.
func (r *a2aRequest) openKeyJournal(key []byte) (*journal, error) {
	s, ctx := r.identity, r.frontend.ctx
	if id := r.params.Message.TaskID; id != nil {
		if ref, _, err := s.resolveTaskID(ctx, id); !errors.Is(err, errTaskNotFound) {
			return ref.journal, err
		}
	}
	var slot uint16
	if r.frontend.store.Shared() != nil {
		slot = uint16(crc32.ChecksumIEEE(key) % sharedKeySlotCount)
	}
	return s.journals.OpenOrCreate(ctx, slot, s.attach)
}

// findLastMessage returns a task's latest message. A client that repeats a request
// has not had its response, and so has sent no later message.
func (r *a2aRequest) findLastMessage(ref taskRef) (accepted acceptedMessage, err error) {
	accepted.taskRef = ref
	if t := ref.findUnfinished(); t != nil {
		accepted.index, accepted.done = t.getLastMessage()
	} else {
		err = r.view.loadTask(ref.journal, ref.stream)
		accepted.index = r.view.messageIndex
	}
	if err == nil {
		accepted.cursor, err = r.view.openCursor(ref.journal, ref.stream)
	}
	return accepted, err
}
