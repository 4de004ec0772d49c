package mcp2a2a

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const (
	// The bounds of the interval at which a server's own task is polled.
	minPollInterval, defaultPollInterval, maxPollInterval = 20 * time.Millisecond, time.Second, time.Minute
	// cleanupTimeout bounds the request that tells the server that a task has ended.
	cleanupTimeout = 10 * time.Second
)

func newTaskRequest(method string, serverTaskID, responses []byte) *core.Message {
	return core.NewRequest(method, jsonrpc.Object(
		jsonrpc.NewMember("taskId", serverTaskID), jsonrpc.NewMember("inputResponses", responses), jsonrpc.NewMember("_meta", []byte(taskMeta+"}"))))
}

// startPolling polls the server's own task until ours stops working. With
// sendResponses it first passes on the user's input. The caller holds t.mu.
func (t *task) startPolling(sendResponses bool) {
	ctx, stop := context.WithCancel(context.Background()) // closing the journal cancels the task
	t.stopPolling = stop
	if t.isCancelled {
		stop()
	}
	input := t.call.input
	go func() {
		defer stop()
		var err error
		if sendResponses {
			_, err = core.Do(ctx, t.upstream.conn, newTaskRequest(core.MethodUpdateTask, input.serverTaskID, input.responses))
		}
		if err == nil {
			err = t.pollServerTask(ctx, input.serverTaskID)
		}
		if err == nil {
			return
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		if ctx.Err() != nil {
			t.setStatus(a2a.Status{State: a2a.Canceled}, nil)
		} else {
			t.failWithError(core.NewError(err).Error)
		}
	}()
}

// pollServerTask returns nil once it has set an interrupted or terminal status.
func (t *task) pollServerTask(ctx context.Context, serverTaskID []byte) error {
	var lastStatusMessage string
	for {
		state, err := core.Do(ctx, t.upstream.conn, newTaskRequest(core.MethodGetTask, serverTaskID, nil))
		if err != nil && !errors.Is(err, core.ErrBusy) {
			return err
		}
		if t.applyServerState(state, &lastStatusMessage) {
			return nil
		}
		ms, _ := strconv.ParseUint(string(jsonrpc.Get(state, "pollIntervalMs")), 10, 32)
		interval := cmp.Or(time.Duration(ms)*time.Millisecond, defaultPollInterval)
		if err := wait.Sleep(ctx, min(max(interval, minPollInterval), maxPollInterval)); err != nil {
			return err
		}
	}
}

// applyServerState applies a result of tasks/get, and reports whether t has stopped working.
func (t *task) applyServerState(state []byte, lastStatusMessage *string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	status := getString(state, "status")
	if status == "completed" || status == "failed" || status == "cancelled" {
		t.call.input.serverTaskID = nil
	}
	switch status {
	case "completed":
		t.completeWithResult(jsonrpc.Get(state, "result"))
	case "failed":
		t.failWithError(jsonrpc.Get(state, "error"))
	case "cancelled":
		t.setStatus(a2a.Status{State: a2a.Canceled}, nil)
	case "input_required":
		return t.requestInput(state)
	default:
		if text := getString(state, "statusMessage"); text != "" && text != *lastStatusMessage {
			*lastStatusMessage = text
			t.writeProgress(a2a.Message{Parts: []a2a.Part{a2a.NewTextPart(text)}})
		}
		return false
	}
	return true
}

// releaseUpstream releases a terminal task's connection. First it ends the task or the
// suspended call that the server may still have. The caller holds t.mu.
func (t *task) releaseUpstream() {
	upstream, input, selection := t.upstream, &t.call.input, &t.call.selection
	var cleanup *core.Message
	switch {
	case input.serverTaskID != nil:
		cleanup = newTaskRequest(core.MethodCancelTask, input.serverTaskID, nil)
	case input.abandonState != nil:
		cleanup = core.NewRequest(core.MethodCallTool, jsonrpc.Object(
			jsonrpc.NewMember("name", selection.Tool.QuotedName), jsonrpc.NewMember("arguments", selection.Arguments),
			jsonrpc.NewMember("requestState", input.abandonState), jsonrpc.NewMember("_meta", []byte(plainMeta+"}"))))
	default:
		upstream.release()
		return
	}
	go func(request *core.Message) {
		defer upstream.release()
		ctx, cancel := context.WithTimeout(t.journal.frontend.ctx, cleanupTimeout)
		defer cancel()
		_, _ = core.Do(ctx, upstream.conn, request) // otherwise it expires on the server
	}(cleanup)
}
