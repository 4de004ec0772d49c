package eventstore

import "context"

// SharedStore holds the operations of a [Store] that several nodes use.
type SharedStore interface {
	// Node returns this process's name among the nodes.
	Node() string
	// View opens a read-only snapshot of a journal, whichever node owns it.
	// Writes fail with [ErrClosed], and cursors see no later events. Close it.
	View(ctx context.Context, name string) (Journal, error)
	MessageQueue
}

// MessageQueue carries messages from any node to the owner of a journal.
// Messages that are not dequeued soon expire, and an outage may lose them.
type MessageQueue interface {
	// Enqueue appends a message to the named journal's queue. It fails with
	// [ErrFull] while the queue is at its size limit.
	Enqueue(ctx context.Context, name string, message []byte) error
	// Dequeue empties the named journal's queue, and returns its messages concatenated.
	Dequeue(ctx context.Context, name string) ([]byte, error)
}

// NotOwnerError reports that another node owns what a request needs. The request
// should be forwarded to Node.
type NotOwnerError struct{ Node string }

func (e *NotOwnerError) Error() string { return "owned by node " + e.Node }
