package tasks

import (
	"context"
	"errors"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/taskjournal"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const pageSize = 50

// The values of [taskjournal.Entry.State], which are stored.
const (
	entryWithoutResult = iota + 1 // the record is read to list the task
	entryResult
	entryToolError
)

// newIndexEntry returns all that tasks/list shows of a task that has a result.
func (r *taskRecord) newIndexEntry(stream eventstore.StreamID) taskjournal.Entry {
	entry := taskjournal.Entry{Time: r.created.UnixMilli(), Stream: stream, Tag: uint64(r.updated.UnixMilli())}
	switch {
	case r.status != statusCompleted:
		entry.State = entryWithoutResult
	case r.isToolError():
		entry.State = entryToolError
	default:
		entry.State = entryResult
	}
	return entry
}

// summarizeTask is a [taskjournal.SummarizeFunc].
func (s *Server) summarizeTask(ctx context.Context, j eventstore.Journal, stream eventstore.StreamID, metadata eventstore.StreamMetadata) (taskjournal.Entry, error) {
	buffer := s.newBuffer()
	defer buffer.Reset()
	record, err := decodeRecord(metadata)
	if metadata == nil {
		record, err = readFinishedTask(ctx, j, stream, buffer)
	}
	if errors.Is(err, errRecordFormat) {
		err = eventstore.ErrGap
	}
	return record.newIndexEntry(stream), err
}

// readListedTask returns a record that is enough for [taskRecord.formatTask]. It reads no result.
func (s *Server) readListedTask(ctx context.Context, item taskjournal.Item, ref taskRef, buffer *budget.Buffer) (taskRecord, error) {
	if item.State == entryWithoutResult {
		return s.readTask(ctx, item.Journal, ref, buffer)
	}
	record := taskRecord{status: statusCompleted, created: time.UnixMilli(item.Time), updated: time.UnixMilli(int64(item.Tag))}
	if item.State == entryToolError {
		record.result = []byte(`{"isError":true}`)
	}
	return record, nil
}

// listTasks lists the tasks of the call's session, newest first. Callers that
// share an identity do not see each other's. A cursor is the id of a page's first task.
func (c *conn) listTasks(call core.Call) error {
	id, query := c.computeScopeID(call.Session), taskjournal.Query{Limit: pageSize + 1}
	if cursor := jsonrpc.Get(call.Request.Params, "cursor"); cursor != nil && !jsonrpc.IsNull(cursor) {
		first, ok := c.parseTaskID(cursor)
		if !ok || first.Scope != id {
			return core.Rejectf(call, jsonrpc.CodeInvalidParams, "the cursor is not one that tasks/list gave")
		}
		query.Below = &taskjournal.Rank{Time: first.Created, Stream: first.Stream + 1}
	}
	s, err := c.server.acquireScope(id)
	if err != nil {
		return err
	}
	defer s.Release()
	journals, err := s.OpenAll(c.ctx, c.newAttachFunc(s, call.Session))
	if err != nil {
		return err
	}
	defer journals.Release()
	page, err := journals.List(c.ctx, query)
	if err != nil {
		return err
	}
	buffer := c.server.newBuffer()
	defer buffer.Reset()
	var tasks [][]byte
	var nextCursor []byte
	for i, item := range page.Items {
		ref := s.newTaskRef(item.Journal, item.Stream)
		if i == pageSize {
			ref.Created = item.Time
			nextCursor = jsonrpc.String(c.formatTaskID(ref))
			break
		}
		record, err := c.server.readListedTask(c.ctx, item, ref, buffer)
		if err == nil {
			record = c.addTaskID(record, ref)
			tasks = append(tasks, record.formatTask(core.Legacy, c.server.opts.Retention))
		} else if !errors.Is(err, eventstore.ErrGap) {
			return err
		}
	}
	return core.Respond(call, jsonrpc.Object(jsonrpc.NewMember("tasks", jsonrpc.Array(tasks)), jsonrpc.NewMember("nextCursor", nextCursor)))
}
