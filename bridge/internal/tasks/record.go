package tasks

import (
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

type taskStatus string

const (
	statusWorking       taskStatus = "working"
	statusInputRequired taskStatus = "input_required"
	statusCompleted     taskStatus = "completed"
	statusFailed        taskStatus = "failed"
	statusCancelled     taskStatus = "cancelled"
)

func (s taskStatus) isTerminal() bool {
	return s == statusCompleted || s == statusFailed || s == statusCancelled
}

// taskRecord is the state of a task. It is stored as the metadata of the task's
// stream while that runs, and then as its only event. Its slices are raw JSON
// or nil, and are replaced but never modified.
type taskRecord struct {
	id               string // not stored: it follows from the taskRef and created
	status           taskStatus
	created, updated time.Time
	tool, message    []byte
	result, err      []byte
	inputRequests    []byte   // modern, and not stored
	legacyRequests   [][]byte // the server's open input requests, as the client gets them
	resume           []byte   // the request that resumes the call after a restart
	serverTaskID     []byte   // the server's own task, of which this one is an alias

	// changed is closed when the task requests input or ends. It is nil unless the task runs on this node.
	changed chan struct{}
}

const (
	recordFormat = "1"
	pollInterval = time.Second
)

// encodeMetadata returns the record without its result, which only a finished task has.
func (r *taskRecord) encodeMetadata() []byte {
	var legacyRequests []byte
	if len(r.legacyRequests) > 0 {
		legacyRequests = jsonrpc.Array(r.legacyRequests)
	}
	member := jsonrpc.NewMember
	// The keys are stored, and must not change.
	return jsonrpc.Object(
		member("format", []byte(recordFormat)), member("status", jsonrpc.String(string(r.status))), member("questions", legacyRequests),
		member("created", formatTime(r.created)), member("updated", formatTime(r.updated)), member("tool", r.tool), member("message", r.message),
		member("resume", r.resume), member("delegate", r.serverTaskID), member("error", r.err))
}

// encodeEvent returns the whole record in parts, so that the result is not copied.
func (r *taskRecord) encodeEvent() [][]byte {
	object := r.encodeMetadata()
	if r.result == nil {
		return [][]byte{object}
	}
	return [][]byte{object[:len(object)-1], []byte(`,"result":`), r.result, []byte("}")}
}

var errRecordFormat = errors.New("the stored task is damaged, or in a format that this version does not read")

// decodeRecord returns a record that refers to data.
func decodeRecord(data []byte) (r taskRecord, err error) {
	data, err = jsonrpc.Validate(data)
	if err != nil {
		return r, errRecordFormat
	}
	var format, status, legacyRequests, created, updated []byte
	field := jsonrpc.NewField
	err = jsonrpc.Pick(data,
		field("format", &format), field("status", &status), field("questions", &legacyRequests),
		field("created", &created), field("updated", &updated), field("tool", &r.tool), field("message", &r.message),
		field("resume", &r.resume), field("delegate", &r.serverTaskID), field("error", &r.err), field("result", &r.result))
	if errors.Join(err, r.created.UnmarshalJSON(created), r.updated.UnmarshalJSON(updated)) != nil || string(format) != recordFormat {
		return r, errRecordFormat
	}
	r.status, r.legacyRequests = taskStatus(jsonrpc.Text(status)), slices.Collect(jsonrpc.Elements(legacyRequests))
	return r, nil
}

// setFinalStatus makes r terminal. At most one of result and err is set.
func (r *taskRecord) setFinalStatus(status taskStatus, result, err []byte) {
	*r = taskRecord{
		id: r.id, status: status, created: r.created, updated: time.Now(), tool: r.tool,
		result: result, err: err, message: jsonrpc.Get(err, "message"),
	}
}

func (r *taskRecord) isToolError() bool { return jsonrpc.IsTrue(jsonrpc.Get(r.result, "isError")) }

// buildResponse returns the response that the call of a terminal task would have had.
func (r *taskRecord) buildResponse() *core.Message {
	if r.result != nil {
		return core.NewResult(r.result)
	}
	if r.err == nil {
		return core.NewError(core.ErrCancelled)
	}
	response := core.NewError(errors.New("placeholder"))
	return core.NewMessage(jsonrpc.AppendSpliced(nil, response.Raw, jsonrpc.Edit{Old: response.Error, New: r.err}))
}

// formatTask returns r as the Task object of an era, followed by extra.
func (r *taskRecord) formatTask(era core.Era, retention time.Duration, extra ...jsonrpc.Member) []byte {
	// A task's ttl counts from its creation, and retention from its end.
	end := r.updated
	if !r.status.isTerminal() {
		end = time.Now()
	}
	status, message, ttlKey, pollKey := r.status, r.message, "ttlMs", "pollIntervalMs"
	if era == core.Legacy {
		ttlKey, pollKey = "ttl", "pollInterval"
		if r.isToolError() {
			status, message = statusFailed, []byte(`"the tool reported an error, which tasks/result gives"`)
		}
	}
	member := jsonrpc.NewMember
	return jsonrpc.Object(append([]jsonrpc.Member{
		member("taskId", jsonrpc.String(r.id)), member("status", jsonrpc.String(string(status))), member("statusMessage", message),
		member("createdAt", formatTime(r.created)), member("lastUpdatedAt", formatTime(r.updated)),
		member(ttlKey, strconv.AppendInt(nil, (end.Sub(r.created)+retention).Milliseconds(), 10)),
		member(pollKey, strconv.AppendInt(nil, pollInterval.Milliseconds(), 10)),
	}, extra...)...)
}

func formatTime(t time.Time) []byte {
	return t.UTC().AppendFormat(nil, `"2006-01-02T15:04:05.000Z"`)
}
