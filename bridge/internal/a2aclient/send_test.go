package a2aclient

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/a2a/a2atest"
	"github.com/agentbridge/agentbridge/internal/idempotency"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestEmptyStreams(t *testing.T) {
	agent := a2atest.NewAgent(t, a2atest.StreamingCard, a2atest.Script{
		"SendStreamingMessage": a2atest.StreamEvents(), "SendMessage": a2atest.RespondWith(completedTask),
	})
	expectText(t, sendMessage(t, newClient(t, Options{URL: agent.URL})), "error: ", "--no-stream")
	expectRequestCount(t, agent, "SendMessage", 0)
	expectText(t, sendMessage(t, newClient(t, Options{URL: agent.URL, NoStream: true})), "done")
}

func TestUnavailableWithAJSONRPCBodyIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent := a2atest.NewInMemoryAgent(t, a2atest.StreamingCard, a2atest.Script{
			"SendStreamingMessage": a2atest.StreamEvents(workingTask),
			"GetTask": a2atest.InSequence(func(r *a2atest.Request) {
				r.WriteHeader(http.StatusServiceUnavailable)
				r.Reject(jsonrpc.CodeInternal, "restarting")
			}, a2atest.RespondWith(completedTask)),
		})
		expectText(t, sendMessage(t, newInMemoryClient(t, agent)), "done")
	})
}

func TestRetryAfterIsHonoured(t *testing.T) {
	for _, method := range []string{"GetTask", "SubscribeToTask"} {
		synctest.Test(t, func(t *testing.T) {
			limitEnd := time.Now().Add(3 * time.Minute)
			script := a2atest.Script{"SendStreamingMessage": a2atest.StreamEvents(workingTask), "GetTask": func(r *a2atest.Request) {
				if time.Now().Before(limitEnd) {
					r.Respond(workingTask)
				} else {
					r.Respond(completedTask)
				}
			}}
			script[method] = a2atest.InSequence(func(r *a2atest.Request) {
				r.Header().Set("Retry-After", "180")
				r.WriteHeader(http.StatusTooManyRequests)
			}, script["GetTask"])
			agent := a2atest.NewInMemoryAgent(t, a2atest.StreamingCard, script)
			expectText(t, sendMessage(t, newInMemoryClient(t, agent)), "done")
			expectRequestCount(t, agent, "GetTask", 2)
		})
	}
}

func TestSilentStreamIsPolled(t *testing.T) {
	goSilent := func(r *a2atest.Request) {
		r.Stream(workingTask)
		r.WaitForDisconnect()
	}
	for name, send := range map[string]a2atest.Handler{"send": goSilent, "subscription": a2atest.StreamEvents(workingTask)} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				working := a2atest.RespondWith(workingTask)
				agent := a2atest.NewInMemoryAgent(t, a2atest.StreamingCard, a2atest.Script{
					"SendStreamingMessage": send, "SubscribeToTask": goSilent,
					"GetTask": a2atest.InSequence(working, working, a2atest.RespondWith(completedTask)),
				})
				expectText(t, sendMessage(t, newInMemoryClient(t, agent)), "done")
				expectRequestCount(t, agent, "SendStreamingMessage", 1)
			})
		})
	}
}

func TestOutageLongerThanResumeTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent := a2atest.NewInMemoryAgent(t, a2atest.PollingCard, a2atest.Script{
			"SendMessage": a2atest.RespondWith(workingTask), "GetTask": a2atest.RespondWithStatus(http.StatusBadGateway),
		})
		expectText(t, sendMessage(t, newInMemoryClient(t, agent)), "error: HTTP 502")
	})
}

var idempotentCard = strings.Replace(a2atest.StreamingCard, `"streaming":true`,
	`"streaming":true,"extensions":[{"uri":"`+a2a.IdempotencyURI+`","params":{"keepAliveMs":1000}}]`, 1)

func TestIdempotentSendIsRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent := a2atest.NewInMemoryAgent(t, idempotentCard, a2atest.Script{"SendStreamingMessage": a2atest.InSequence(
			a2atest.AbortConnection, a2atest.RespondWithStatus(http.StatusServiceUnavailable), a2atest.StreamEvents(),
			(*a2atest.Request).WaitForDisconnect, a2atest.StreamEvents(completedTask))})
		c := newInMemoryClient(t, agent)
		expectText(t, sendMessage(t, c), "done")
		expectText(t, sendMessage(t, c), "done")
		expectRequestCount(t, agent, "", 6)
		requests := agent.Requests("")
		for i, r := range requests {
			key := r.HTTP.Header.Get(idempotency.Header)
			isRepeat := key == requests[0].HTTP.Header.Get(idempotency.Header) && string(r.Message.Raw) == string(requests[0].Message.Raw)
			if key != r.Param("message", "messageId") || isRepeat != (i < 5) {
				t.Errorf("request %d: got the key %s and the body %s", i, key, r.Message.Raw)
			}
		}
	})
}

func TestIdempotentSendThatNeverGetsAResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent := a2atest.NewInMemoryAgent(t, idempotentCard, a2atest.Script{"SendStreamingMessage": a2atest.AbortConnection})
		var requestCount atomic.Int32
		c := newClient(t, Options{URL: agent.URL, Transport: roundTripFunc(func(r *http.Request) (*http.Response, error) {
			if requestCount.Add(1) > 2 { // the card and the first send
				return nil, errRefused
			}
			return agent.Client().Transport.RoundTrip(r)
		})})
		expectText(t, sendMessage(t, c), "--resume-timeout", "may have received the message")
	})
}

func TestNoIdempotencyKeyWithoutTheExtension(t *testing.T) {
	agent := a2atest.NewAgent(t, a2atest.PollingCard, a2atest.Script{"SendMessage": a2atest.AbortConnection})
	expectText(t, sendMessage(t, newClient(t, Options{URL: agent.URL})), "not sent again")
	expectRequestCount(t, agent, "", 1)
	if key := agent.Requests("")[0].HTTP.Header.Get(idempotency.Header); key != "" {
		t.Errorf("got the key %s", key)
	}
}
