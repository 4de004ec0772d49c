package a2a2mcp

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/a2a/a2atest"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/internal/netguard"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestHeaderInAnErrorIsRedacted(t *testing.T) {
	const key = "sk-live-0123456789"
	respondWithState := func(state string) a2atest.Handler {
		return a2atest.RespondWith(a2atest.FormatTask(state, "bad key "+key, a2atest.FormatText("used "+key)))
	}
	for name, handler := range map[string]a2atest.Handler{
		"JSON-RPC error": func(r *a2atest.Request) { r.Reject(jsonrpc.CodeInternal, "bad key "+key) },
		"error data": func(r *a2atest.Request) {
			fmt.Fprintf(r, `{"error":{"code":-32603,"message":"Internal error","data":{"cause":"bad key %s"}}}`, key)
		},
		"HTTP error": func(r *a2atest.Request) { http.Error(r, "bad key "+key, http.StatusBadRequest) },
		"truncated":  func(r *a2atest.Request) { http.Error(r, "bad key"+strings.Repeat(" ", 183)+key, http.StatusBadRequest) },
		"not JSON":   func(r *a2atest.Request) { _, _ = io.WriteString(r, "bad key "+key) },
		"malformed":  a2atest.RespondWith(`{"problem":"bad key` + strings.Repeat(" ", 71) + key + `"}`),
		"failed":     respondWithState("FAILED"),
		"auth":       respondWithState("AUTH_REQUIRED"),
	} {
		t.Run(name, func(t *testing.T) {
			agent := a2atest.NewAgent(t, a2atest.PollingCard, a2atest.Script{"SendMessage": handler})
			configured, _ := url.Parse(agent.URL)
			// As with --header, only the transport knows the key.
			transport := netguard.WithHeader(configured, http.Header{"X-Api-Key": {key}}, agent.Client().Transport)
			var log bytes.Buffer
			h := newHost(t, Options{Agents: []Agent{{URL: agent.URL, Transport: transport}}, Logger: slog.New(slog.NewTextHandler(&log, nil))})
			r := h.callTool(helloArguments).expectError("bad key")
			h.server.Close()
			output := string(r.Raw) + log.String()
			assertEqual(t, "the key in "+output, strings.Contains(output, key[:8]), false)
		})
	}
}

func TestHeaderInAnUnfinishedTasksStatusIsRedacted(t *testing.T) {
	const key = "sk-live-0123456789"
	for _, state := range []string{"INPUT_REQUIRED", "WORKING"} {
		synctest.Test(t, func(t *testing.T) {
			handler := a2atest.RespondWith(a2atest.FormatTask(state, "bad key "+key))
			agent := a2atest.NewInMemoryAgent(t, a2atest.PollingCard, a2atest.Script{"SendMessage": handler, "GetTask": handler})
			configured, _ := url.Parse(agent.URL)
			transport := netguard.WithHeader(configured, http.Header{"X-Api-Key": {key}}, agent.Client().Transport)
			h := newHost(t, Options{Agents: []Agent{{URL: agent.URL, Transport: transport}}, DetachAfter: time.Second})
			mcptest.ExpectText(t, h.callTool(helloArguments).Message, "bad key [redacted]", "!"+key)
		})
	}
}

func TestMessageIsNotSentWithoutEncryption(t *testing.T) {
	const cleartextURL = "http://other.example/rpc"
	for wantError, interfaceURL := range map[string]string{"redirect not followed": "/rpc", "--ignore-card-url": cleartextURL} {
		agent := a2atest.NewInMemoryAgent(t, strings.Replace(a2atest.PollingCard, "$URL/rpc", interfaceURL, 1), a2atest.Script{
			"SendMessage": func(r *a2atest.Request) { http.Redirect(r, r.HTTP, cleartextURL, http.StatusTemporaryRedirect) },
		})
		h := newHost(t, Options{Agents: []Agent{{URL: "https://agent.example", Transport: agent.Client().Transport}}})
		if interfaceURL == cleartextURL {
			h.expectCardError(wantError, "not encrypted")
		} else {
			h.callTool(helloArguments).expectError(wantError, "not encrypted")
		}
		for _, r := range agent.Requests("") {
			assertEqual(t, "the request to "+r.HTTP.Host+" is encrypted", r.HTTP.TLS != nil, true)
		}
	}
}

func TestNothingCrossesIdentitiesOrAgents(t *testing.T) {
	methods := a2atest.Script{"SendMessage": a2atest.InSequence(a2atest.RespondWith(a2atest.FormatTask("COMPLETED", "ok")), a2atest.RespondWith(a2atest.FormatTask("INPUT_REQUIRED", "Why?")))}
	agent, other := a2atest.NewAgent(t, a2atest.PollingCard, methods), a2atest.NewAgent(t, strings.Replace(a2atest.PollingCard, "Test", "Other", 1), methods)
	ann := newHost(t, Options{}, agent.URL, other.URL)
	conversation, taskHandleText := ann.callTool(helloArguments).findHandle("context"), ann.callTool(helloArguments).findHandle("task")
	ann.capabilities = elicitationCapability
	inputRequired := ann.callTool(helloArguments).expectElicitation("Why?")

	bob := ann.connectAs("bob")
	for _, handle := range []string{`"context":"` + conversation + `"`, `"task":"` + taskHandleText + `"`} {
		bob.callTool(`{"message":"a",` + handle + `}`).expectError("copy it exactly")
		ann.startTool("other_work", `{"message":"a",`+handle+`}`).waitForResponse().expectError("copy it exactly")
		ann.callTool(`{"message":"a",` + handle[:14] + "_" + handle[15:] + `}`).expectError("copy it exactly")
	}
	for who, call := range map[string]*pendingCall{
		"another identity": bob.retryCall(inputRequired, formatAcceptResult("a")),
		"another server":   newHost(t, Options{}, agent.URL).retryCall(inputRequired, formatAcceptResult("a")),
		"another tool":     ann.startRequest(core.MethodCallTool, `"name":"other_work","requestState":`+inputRequired.getMember("requestState")+`,`),
	} {
		assertContains(t, who+string(call.waitForResponse().Error), "-32602", "not issued to this caller")
	}
	assertEqual(t, "requests", len(agent.Requests(""))+len(other.Requests("")), 3)
}

func TestCredentialsGoOnlyToTheNamedOrigin(t *testing.T) {
	otherOrigin := a2atest.NewAgent(t, "", a2atest.Script{"SendMessage": a2atest.RespondWithStatus(http.StatusUnauthorized)})
	redirect := func(r *a2atest.Request) { http.Redirect(r, r.HTTP, otherOrigin.URL, http.StatusTemporaryRedirect) }
	for _, card := range []string{a2atest.PollingCard, strings.Replace(a2atest.PollingCard, "$URL", otherOrigin.URL, 1)} {
		configured := a2atest.NewAgent(t, card, a2atest.Script{"SendMessage": redirect})
		address := strings.Replace(configured.URL, "//", "//ann:secret@", 1) + "?key=secret"
		h := newHost(t, Options{Agents: []Agent{{URL: address, Header: http.Header{"X-Key": {"secret"}}}}})
		r := h.callTool(helloArguments).expectError("sent no credentials")
		assertEqual(t, "the error has a secret", strings.Contains(string(r.Raw), "secret"), false)
		for _, r := range configured.Requests("SendMessage") {
			_, password, _ := r.HTTP.BasicAuth()
			assertEqual(t, "credentials at the named origin", r.HTTP.Header.Get("X-Key")+password+r.HTTP.URL.RawQuery, "secretsecretkey=secret")
		}
	}
	assertEqual(t, "requests elsewhere", len(otherOrigin.Requests("SendMessage")), 2)
	for _, r := range otherOrigin.Requests("SendMessage") {
		seen := fmt.Sprint(r.HTTP.URL, r.HTTP.Header)
		assertEqual(t, "a credential in "+seen, strings.Contains(seen, "secret") || strings.Contains(seen, "Authorization"), false)
	}
}

func TestKeyInTheURLIsNeverShown(t *testing.T) {
	const key = "/secret1/rpc?key=secret2"
	agent := a2atest.NewAgent(t, strings.Replace(a2atest.PollingCard, "/rpc", "/secret1/rpc", 1), a2atest.Script{"SendMessage": a2atest.InSequence(
		func(r *a2atest.Request) { http.Error(r, "Cannot POST "+r.HTTP.RequestURI, http.StatusBadRequest) },
		func(r *a2atest.Request) { _, _ = io.WriteString(r, "Cannot POST "+r.HTTP.RequestURI) },
		func(r *a2atest.Request) { r.Reject(jsonrpc.CodeInternal, "Cannot POST "+r.HTTP.RequestURI) })})
	h := newHost(t, Options{}, agent.URL+key)
	for range 3 {
		r := h.callTool(helloArguments).expectError(agent.URL, "Cannot POST [redacted]/rpc?key[redacted]")
		assertEqual(t, "a key in "+string(r.Raw), strings.Contains(string(r.Raw), "secret"), false)
	}

	broken := serveHandler(t, "/", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	h = newHost(t, Options{Agents: []Agent{{URL: broken + key, Name: "shop"}}}, broken)
	h.expectCardError(broken+" (shop)", broken+" (number 2)")
	assertEqual(t, "a key in "+h.server.Err().Error(), strings.Contains(h.server.Err().Error(), "secret"), false)
}
