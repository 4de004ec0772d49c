package a2a2mcp

import (
	"bytes"
	"crypto/rand"
	"iter"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// A large result is mostly one value, which is held once: the result is built
// with a placeholder for it, and then written around it, in the buffer that it
// was read into.

// largeValue is a part's value that has been replaced with a placeholder.
type largeValue struct{ placeholder, value []byte }

// extractLargeValue replaces the largest value of a completed task that goes into
// the result unchanged, if it is large, and reserves memory for copies of the rest.
func (t *toolCall) extractLargeValue() (large largeValue, err error) {
	task, memory := &t.tracker.Task, &t.tracker.Memory
	if measureCopies(task, t.native) <= budget.SmallMessage {
		return large, nil
	}
	var largest *a2a.Part
	consider := func(parts []a2a.Part) {
		for i, part := range parts {
			isVerbatim := part.Kind == a2a.TextPart || part.Kind == a2a.RawPart && decodeTextFile(&part) == nil || t.native && part.IsStructuredContent()
			if isVerbatim && memory.Holds(part.Value) && (largest == nil || len(part.Value) > len(largest.Value)) {
				largest = &parts[i]
			}
		}
	}
	for i := range task.Artifacts {
		artifact := &task.Artifacts[i]
		if !t.native {
			artifact.Parts = joinChunksWith(artifact.Parts, t.concatLarge)
		}
		consider(artifact.Parts)
	}
	consider(task.Status.Message.Parts)
	for _, message := range task.History {
		if message.Role != a2a.User {
			consider(message.Parts)
		}
	}
	if largest != nil && task.Status.State == a2a.Completed {
		// The placeholder is not base64, so it is not taken for a small file.
		large = largeValue{jsonrpc.String("<" + rand.Text() + ">"), largest.Value}
		for part := range task.AllParts { // a repeat must still be recognised as one
			if part.Kind == largest.Kind && bytes.Equal(part.Value, large.value) {
				part.Value = large.placeholder
			}
		}
	}
	return large, memory.Reserve(t.ctx, measureCopies(task, t.native))
}

// concatLarge is the [concatFunc] that puts a large value in the tracker's memory.
func (t *toolCall) concatLarge(size int, pieces iter.Seq[[]byte]) []byte {
	if size > budget.SmallMessage {
		// It fails only if the call has ended, which its caller then finds too.
		if value, err := t.tracker.Memory.Concat(t.ctx, size, pieces); err == nil {
			return value
		}
	}
	return concatOnHeap(size, pieces)
}

// measureCopies estimates the bytes that building a response from task allocates:
// the result, and the message that holds it.
func measureCopies(task *a2a.Task, native bool) (size int) {
	for part := range task.AllParts {
		size += 2 * len(part.Value)
		if part.Kind == a2a.DataPart && !native { // as text, and as structuredContent
			size += 2 * len(part.Value)
		}
	}
	return size
}

// buildMessage returns the response for a result that may have the placeholder.
func (t *toolCall) buildMessage(b *core.Builder, result []byte, large largeValue) *core.Message {
	message := b.Result(result)
	if large.value == nil {
		return message
	}
	switch pieces := bytes.Split(message.Raw, large.placeholder); len(pieces) {
	case 1:
		return message
	case 2:
		return core.NewMessage(t.tracker.Memory.Wrap(pieces[0], large.value, pieces[1]))
	default:
		return core.NewMessage(bytes.Join(pieces, large.value))
	}
}
