package mcp2a2a

import (
	"bytes"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// runOperation responds to the parsed request, unless it returns an error.
func (r *a2aRequest) runOperation() error {
	if err := r.acquireIdentity(); err != nil {
		return err
	}
	if bytes.Contains(r.http.Request.Header.Peek(a2a.ExtensionsHeader), []byte(a2a.StructuredInputURI)) {
		r.http.Response.Header.Set(a2a.ExtensionsHeader, a2a.StructuredInputURI)
	}
	op := r.params.Op
	switch op {
	case a2a.Send, a2a.Stream:
		return r.sendMessage()
	case a2a.List:
		return r.listTasks()
	case a2a.ExtendedCard:
		return r.getExtendedCard()
	}
	ref, isDraft, err := r.identity.resolveTaskID(r.frontend.ctx, r.params.TaskID)
	if err != nil {
		return err
	}
	// Some methods have the same name in 0.3 and the draft. Then the task's id decides.
	if isDraft && r.envelope.dialect == a2a.V03 && op.Method(a2a.Draft) == op.Method(a2a.V03) {
		r.envelope.dialect = a2a.Draft
	}
	switch op {
	case a2a.Cancel:
		return r.cancelTask(ref)
	case a2a.Subscribe:
		return r.subscribeToTask(ref)
	}
	if err := r.view.loadTask(ref.journal, ref.stream); err != nil {
		return err
	}
	switch op {
	case a2a.SetPush:
		return r.setPushConfig(ref)
	case a2a.GetPush:
		return r.getPushConfig(ref)
	case a2a.ListPush:
		return r.listPushConfigs(ref)
	case a2a.DeletePush:
		return r.deletePushConfig(ref)
	}
	return r.writeTask(ref)
}

// writeTask responds with the task in r.view.
func (r *a2aRequest) writeTask(ref taskRef) error {
	task := r.view.limitHistory(r.params.HistoryLength)
	return r.writeTaskResponse(task.AppendJSON(r.startResponse(r.view.sizeBytes()), r.envelope.dialect), ref.journal)
}

func (r *a2aRequest) cancelTask(ref taskRef) error {
	cursor, err := r.view.openCursor(ref.journal, ref.stream)
	if err != nil {
		return err
	}
	defer cursor.Close()
	t := ref.findUnfinished()
	wasUnfinished := t != nil && t.cancel()
	if err := r.view.waitUntil(cursor, httpserve.Closing(r.http), (*taskView).isTerminal); err != nil {
		return err
	}
	if state := r.view.task.Status.State; !wasUnfinished || state != a2a.Canceled {
		return jsonrpc.Errorf(a2a.CodeNotCancelable, "the task has ended: it is %v", state)
	}
	return r.writeTask(ref)
}
