package mcp2a2a

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"time"

	"github.com/agentbridge/agentbridge/bridge/internal/taskjournal"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const (
	defaultPageSize, maxPageSize = 50, 100
	// maxPageBytes ends a page early. Blobs count too.
	maxPageBytes = 16 << 20
)

func newIndexEntry(stream eventstore.StreamID, contextID []byte, state a2a.State, updated time.Time) taskjournal.Entry {
	return taskjournal.Entry{Time: updated.UnixMilli(), Stream: stream, Tag: hashContextID(contextID), State: uint8(state)}
}

// hashContextID never returns 0. Its values are stored.
func hashContextID(quotedID []byte) uint64 {
	hash := fnv.New64a()
	hash.Write(jsonrpc.Text(quotedID))
	return max(hash.Sum64(), 1)
}

// summarizeTask is a [taskjournal.SummarizeFunc].
func summarizeTask(_ context.Context, j eventstore.Journal, stream eventstore.StreamID, metadata eventstore.StreamMetadata) (taskjournal.Entry, error) {
	if isBlobStream(metadata) {
		return taskjournal.Entry{}, eventstore.ErrGap
	}
	var v taskView
	err := v.loadTask(j, stream)
	if errors.Is(err, errTaskNotFound) {
		err = eventstore.ErrGap
	}
	var updated time.Time
	_ = updated.UnmarshalText(jsonrpc.Text(v.task.Status.Timestamp)) // we wrote it
	return newIndexEntry(stream, v.task.ContextID, v.task.Status.State, updated), err
}

// parseListQuery returns a query for one task more than the page holds.
func (r *a2aRequest) parseListQuery() (query taskjournal.Query, err error) {
	filter := &r.params.Filter
	pageSize := *cmp.Or(filter.PageSize, new(defaultPageSize))
	if pageSize < 1 || pageSize > maxPageSize {
		return query, a2a.NewInvalidParamError("pageSize", `"pageSize" must be from 1 to %d`, maxPageSize)
	}
	query = taskjournal.Query{State: uint8(filter.State), MinTime: filter.Since.UnixMilli(), Limit: pageSize + 1}
	if filter.PageToken != nil {
		query.Below = new(taskjournal.Rank)
		token, err := base64.RawURLEncoding.AppendDecode(nil, jsonrpc.Text(filter.PageToken))
		if err != nil || len(token) != binary.Size(query.Below) {
			return query, a2a.NewInvalidParamError("pageToken", `"pageToken" is not one that this agent gave`)
		}
		_, _ = binary.Decode(token, binary.BigEndian, query.Below) // the length was checked
	}
	if filter.ContextID != nil {
		query.Tag = hashContextID(filter.ContextID)
	} else if r.isAuthDisabled() && !r.frontend.opts.SoleUser {
		return query, a2a.NewInvalidParamError("contextId", `a list needs a "contextId", since this agent does not know who calls`)
	}
	return query, nil
}

// listTasks responds with a page, most recently updated first. A page token is the
// rank of the last task before it.
func (r *a2aRequest) listTasks() error {
	query, err := r.parseListQuery()
	if err != nil {
		return err
	}
	journals, err := r.identity.journals.OpenAll(r.frontend.ctx, r.identity.attach)
	if err != nil {
		return err
	}
	body := &blobReader{onClose: []func(){journals.Release}}
	page, err := journals.List(r.frontend.ctx, query)
	if err == nil {
		err = r.addPage(body, page, query.Limit-1)
	}
	if err != nil {
		body.Close()
		return err
	}
	return r.setBlobBody(body)
}

func (r *a2aRequest) addPage(body *blobReader, page taskjournal.Page, pageSize int) error {
	body.addLiteral(append(r.envelope.appendPrefix(nil), `{"tasks":[`...))
	var nextPageToken, separator []byte
	for i, item := range page.Items {
		if i == pageSize || i > 0 && body.remaining > maxPageBytes {
			rank, _ := binary.Append(nil, binary.BigEndian, page.Items[i-1].Rank) // it has a fixed size
			nextPageToken = base64.RawURLEncoding.AppendEncode(nil, rank)
			break
		}
		switch err := r.addListedTask(body, separator, item); {
		case errors.Is(err, errTaskNotFound):
			page.Total--
		case err != nil:
			return err
		default:
			separator = []byte(",")
		}
	}
	body.addLiteral(r.envelope.appendSuffix(fmt.Appendf(nil, `],"nextPageToken":"%s","pageSize":%d,"totalSize":%d}`, nextPageToken, pageSize, page.Total)))
	return nil
}

// addListedTask fails with errTaskNotFound if the task has expired, or does not match the filter after all.
func (r *a2aRequest) addListedTask(body *blobReader, separator []byte, item taskjournal.Item) error {
	if err := r.view.loadTask(item.Journal, item.Stream); err != nil {
		if errors.Is(err, errTaskNotFound) {
			item.Journal.RemoveExpired(item.Entry)
		}
		return err
	}
	filter, task := &r.params.Filter, r.view.limitHistory(r.params.HistoryLength)
	if filter.State != a2a.Unknown && filter.State != task.Status.State || filter.ContextID != nil && !isSameString(filter.ContextID, task.ContextID) {
		return errTaskNotFound
	}
	if !filter.Artifacts {
		task.Artifacts = nil
	}
	return body.addJSON(task.AppendJSON(append([]byte(nil), separator...), a2a.V1), item.Journal)
}
