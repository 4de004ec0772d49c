package remote

import (
	"context"

	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// largeMessage is an [io.Writer] that collects one large message, within the
// budget. Of one over the limit it keeps only the outline, or fails.
type largeMessage struct {
	buffer        budget.Buffer
	skipOversized bool
	oversized     *jsonrpc.Outliner // nil while the message is within the limit
}

func (l *largeMessage) Write(part []byte) (int, error) {
	if l.oversized == nil && len(l.buffer.Bytes())+len(part) > l.buffer.Capacity {
		if !l.skipOversized {
			return 0, errTooLarge
		}
		l.oversized = new(jsonrpc.Outliner)
		l.oversized.Append(l.buffer.Bytes())
		l.buffer.Reset()
	}
	if l.oversized != nil {
		l.oversized.Append(part)
	} else if !l.buffer.Append(part) {
		return 0, context.Canceled
	}
	return len(part), nil
}

func (l *largeMessage) reset() {
	l.buffer.Reset()
	l.oversized = nil
}
