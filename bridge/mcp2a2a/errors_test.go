package mcp2a2a_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/mcp2a2a"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/auth"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/servetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestHTTPErrorsUseTheFormatOfTheirBinding(t *testing.T) {
	t.Parallel()
	users := withUsers(t, auth.Options{ToolScopes: []string{"count=admin"}}, "ann", "bob")
	users.MaxMessage = 1000
	a := startAgent(t, fixtureOptions{server: singleUserServer{newFakeServer()}, http: users})
	for _, c := range []struct {
		words, header, rpcStatus, cause string
		status                          int
	}{
		{"count", "Accept: */*", "UNAUTHENTICATED", "credential", http.StatusUnauthorized},
		{"count", "Origin: https://example.com", "PERMISSION_DENIED", "--allow-origin", http.StatusForbidden},
		{"count", bearerHeader("ann"), "PERMISSION_DENIED", "admin", http.StatusForbidden},
		{strings.Repeat("x", 1000), bearerHeader("ann"), "RESOURCE_EXHAUSTED", "--max-message", http.StatusRequestEntityTooLarge},
		{"count", bearerHeader(strings.Repeat("x", 20_000)), "RESOURCE_EXHAUSTED", "headers", http.StatusRequestHeaderFieldsTooLarge},
		{"count", bearerHeader("bob"), "INTERNAL", "no credentials", http.StatusBadGateway},
	} {
		params := sendParams(c.words, "", "")
		if e := a.callMethod("SendMessage", params, c.header).Expect(c.status).Error(); !strings.Contains(e.Message, c.cause) {
			t.Errorf("JSON-RPC, %d: %v", c.status, e)
		}
		for _, path := range []string{"/a2a/message:send", "/a2a/tools/count/message:send"} {
			body := []byte((&bridgetest.Client{T: t, URL: a.root + path}).Post(params, c.header).Expect(c.status).Text())
			if getText(body, "error", "code") != fmt.Sprint(c.status) || getText(body, "error", "status") != c.rpcStatus || !strings.Contains(getText(body, "error", "message"), c.cause) {
				t.Errorf("%s, %d: %s", path, c.status, body)
			}
		}
	}
}

func TestTooManyRequestsIsAStatusAlthoughTheBodyHasAnID(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{http: httpserve.Options{MaxConcurrent: 1}})
	task := a.expectEvents(a.callMethod("SendStreamingMessage", sendParams("count", "", "")), "working")
	cancel := &bridgetest.Client{T: t, URL: a.root + "/a2a/tasks/" + getText(task.ID) + ":cancel"}
	if body := cancel.Post(idParams(task)).Expect(http.StatusTooManyRequests).Text(); getText([]byte(body), "error", "status") != "RESOURCE_EXHAUSTED" {
		t.Error(body)
	}
}

func TestABadParameterIsNamed(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{})
	for params, field := range map[string]string{
		`{"message":{"messageId":"m","role":1,"parts":[{"text":"x"},{"text":1}]}}`:                 "message.parts[1].text",
		`{"message":{"role":1,"parts":[{"text":"x"}]}}`:                                            "message.messageId",
		sendParams("x", "", `"historyLength":-1`):                                                  "configuration.historyLength",
		sendParams("x", "", `"taskPushNotificationConfig":{"authentication":{"credentials":"s"}}`): "configuration.taskPushNotificationConfig.authentication",
	} {
		overHTTP := (&bridgetest.Client{T: t, URL: a.root + "/a2a/message:send"}).Post(params, "Content-Type: "+a2a.ContentType)
		if got := overHTTP.Header.Get("Content-Type"); got != a2a.ContentType {
			t.Errorf("the Content-Type is %s", got)
		}
		for _, details := range [][]byte{a.callMethod("SendMessage", params).Error().Data, jsonrpc.Get([]byte(overHTTP.Text()), "error", "details")} {
			if !strings.Contains(string(details), `google.rpc.BadRequest","fieldViolations":[{"field":"`+field+`"`) {
				t.Errorf("%s: %s", field, details)
			}
		}
	}
}

func TestAStalledReaderOfALargeResponseIsDisconnected(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{http: httpserve.Options{Budget: budget.New(1 << 20), MaxConcurrent: 1}})
	// Metadata is in memory while it is sent, unlike a part's value.
	a.addTool("large", `"properties":{}`, func(*call) string { return `{"_meta":{"k":"` + strings.Repeat("x", 30<<20) + `"}}` })
	stalled := a.callMethod("SendMessage", sendParams("large", "", "")).Expect(http.StatusOK)
	a.waitForNoOpenRequest()
	if _, err := io.Copy(io.Discard, stalled.Body); err == nil || errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("the response was kept for a client that did not read it: %v", err)
	}
}

// waitForNoOpenRequest needs a MaxConcurrent of 1.
func (a *agent) waitForNoOpenRequest() {
	a.t.Helper()
	bridgetest.WaitUntil(a.t, "no request is open", func() bool { return a.getPath("/a2a/tasks/x").StatusCode != http.StatusTooManyRequests })
}

func TestABlockingSendEndsOnDisconnectAndItsTaskContinues(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{http: httpserve.Options{MaxConcurrent: 1}})
	conn, err := net.Dial("tcp", strings.TrimPrefix(a.root, "http://"))
	bridgetest.Must(t, err)
	servetest.NewConn(t, conn).Send(servetest.FormatPost("/a2a/message:send", sendParams("count", "", "")))
	bridgetest.WaitUntil(t, "the tool is called", func() bool { return a.listCalls(core.MethodCallTool) != nil })
	conn.Close()
	a.waitForNoOpenRequest()
	a.allowSteps(3)
	id := getText(a.listCalls(core.MethodCallTool)[0].Meta, mcp2a2a.MetaKey, "taskId")
	bridgetest.WaitUntil(t, "the task completes", func() bool { return strings.Contains(a.getPath("/a2a/tasks/"+id).Text(), "counted") })
}
