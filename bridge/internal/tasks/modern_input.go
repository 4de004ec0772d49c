package tasks

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/inputrequest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// inputRound is a server's input_required result, while its responses are collected.
type inputRound struct {
	number    int
	keyPrefix string                 // makes keys unique over the task's life, restarts included
	stopWatch func() bool            // of [core.Annotations.InputClosed], or nil
	pending   inputrequest.Result    // zero once the retry is built
	open      []inputrequest.Request // under the client's keys
	responses []jsonrpc.Member       // under the server's keys
}

const maxInputRounds = 1000

func (t *task) startInputRound(response *core.Message) {
	round := inputRound{keyPrefix: rand.Text()[:8] + "-", pending: inputrequest.Parse(bytes.Clone(response.Result))}
	for _, request := range round.pending.Requests {
		request.Key = round.keyPrefix + request.Key
		round.open = append(round.open, request)
	}
	t.updateRecord(func(r *taskRecord) {
		round.number = t.round.number + 1
		t.round = round
		switch {
		case round.number > maxInputRounds:
		case len(round.open) > 0:
			r.status, r.inputRequests = statusInputRequired, inputrequest.EncodeRequests(round.open)
			if response.InputClosed != nil {
				t.round.stopWatch = context.AfterFunc(response.InputClosed, func() { t.retryWithoutInput(round.number) })
			}
		default: // the server only asks to be called again
			retry := t.buildRetry()
			time.AfterFunc(pollInterval, func() { t.callWithRetry(retry) })
		}
	})
	if round.number > maxInputRounds {
		t.fail(fmt.Errorf("the server requested input more than %d times", maxInputRounds))
	}
}

// addInputResponses takes the responses of tasks/update, and ignores those to no open request.
func (t *task) addInputResponses(responses []byte) {
	t.updateRecord(func(r *taskRecord) {
		if r.status != statusInputRequired {
			return
		}
		round := &t.round
		for quotedKey, response := range jsonrpc.Members(responses) {
			key := string(jsonrpc.Text(quotedKey))
			if i := slices.IndexFunc(round.open, func(request inputrequest.Request) bool { return request.Key == key }); i >= 0 {
				round.open = slices.Delete(round.open, i, i+1)
				round.responses = append(round.responses, jsonrpc.NewMember(key[len(round.keyPrefix):], bytes.Clone(response)))
			}
		}
		if len(round.open) > 0 {
			r.inputRequests = inputrequest.EncodeRequests(round.open)
			return
		}
		r.status, r.inputRequests = statusWorking, nil
		go t.callWithRetry(t.buildRetry())
	})
}

// retryWithoutInput gets the outcome of a call whose server has stopped waiting for the input of a round.
func (t *task) retryWithoutInput(roundNumber int) {
	t.updateRecord(func(r *taskRecord) {
		if r.status == statusInputRequired && t.round.number == roundNumber {
			r.status, r.inputRequests, t.round.responses = statusWorking, nil, nil
			go t.callWithRetry(t.buildRetry())
		}
	})
}

// buildRetry returns the request that ends the round. The caller holds t.mu.
func (t *task) buildRetry() *core.Message {
	if t.round.stopWatch != nil {
		t.round.stopWatch()
	}
	retry := t.round.pending.BuildRetry(t.request, t.round.responses)
	t.round = inputRound{number: t.round.number}
	return retry
}
