package a2a2mcp

import (
	"context"
	"fmt"
	"iter"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/a2aproject/a2a-go/v2/a2aext/structuredinput"
	grpcv0 "github.com/a2aproject/a2a-go/v2/a2agrpc/v0"
	grpcv1 "github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/google/jsonschema-go/jsonschema"
	"google.golang.org/grpc"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/a2a/a2atest"
	"github.com/agentbridge/agentbridge/internal/mcptest"
)

// sdkAgent is an agent on the official Go SDK. It does what its message says.
type sdkAgent struct {
	*httptest.Server
	runs      atomic.Int32
	requests  chan *a2asrv.ExecutorContext
	proceed   chan struct{} // ends "wait"
	cancelled chan struct{}
}

func (a *sdkAgent) Execute(ctx context.Context, request *a2asrv.ExecutorContext) iter.Seq2[sdk.Event, error] {
	a.runs.Add(1)
	a.requests <- request
	return func(yield func(sdk.Event, error) bool) {
		yieldStatus := func(state sdk.TaskState, text string) {
			yield(sdk.NewStatusUpdateEvent(request, state, sdk.NewMessageForTask(sdk.MessageRoleAgent, request, sdk.NewTextPart(text))), nil)
		}
		command := request.Message.Parts[0].Text()
		if command == "chat" {
			yield(sdk.NewMessage(sdk.MessageRoleAgent, sdk.NewTextPart("Hi.")), nil)
			return
		}
		if pending, _ := structuredinput.PendingRequest(request.StoredTask); pending != nil {
			yield(processStructuredInput(ctx, request, pending))
			return
		}
		if request.StoredTask == nil {
			yield(sdk.NewSubmittedTask(request, request.Message), nil)
		}
		switch command {
		case "ask":
			yieldStatus(sdk.TaskStateInputRequired, "Which colour?")
			return
		case "form":
			yield(structuredinput.NewRequestEvent(request, deploymentRequest, sdk.NewTextPart("Deploy how?")))
			return
		case "echo":
			yield(sdk.NewArtifactEvent(request, request.Message.Parts...), nil)
			yield(sdk.NewStatusUpdateEvent(request, sdk.TaskStateCompleted, nil), nil)
			return
		case "red":
			yieldStatus(sdk.TaskStateInputRequired, "Which size?")
			return
		}
		yieldStatus(sdk.TaskStateWorking, "Thinking")
		first := sdk.NewArtifactEvent(request, sdk.NewTextPart("Hello, "))
		yield(first, nil)
		switch command {
		case "fail":
			yieldStatus(sdk.TaskStateFailed, "Out of stock")
			return
		case "wait":
			select {
			case <-a.proceed:
			case <-ctx.Done():
				return
			}
		}
		yield(sdk.NewArtifactUpdateEvent(request, first.Artifact.ID, sdk.NewTextPart(command+"!")), nil)
		yield(sdk.NewStatusUpdateEvent(request, sdk.TaskStateCompleted, nil), nil)
	}
}

func (a *sdkAgent) Cancel(_ context.Context, request *a2asrv.ExecutorContext) iter.Seq2[sdk.Event, error] {
	close(a.cancelled)
	return func(yield func(sdk.Event, error) bool) {
		yield(sdk.NewStatusUpdateEvent(request, sdk.TaskStateCanceled, nil), nil)
	}
}

// serveHTTPBinding returns a function that serves an agent at $URL/rpc.
func serveHTTPBinding(newHandler func(a2asrv.RequestHandler, ...a2asrv.TransportOption) http.Handler) func(*http.ServeMux, a2asrv.RequestHandler) {
	return func(mux *http.ServeMux, agent a2asrv.RequestHandler) {
		handler := http.StripPrefix("/rpc", newHandler(agent))
		mux.Handle("/rpc", handler)
		mux.Handle("/rpc/", handler)
	}
}

// serveGRPCBinding returns a function that serves an agent at $HOST.
func serveGRPCBinding[H interface{ RegisterWith(*grpc.Server) }](newHandler func(a2asrv.RequestHandler) H) func(*http.ServeMux, a2asrv.RequestHandler) {
	return func(mux *http.ServeMux, agent a2asrv.RequestHandler) {
		server := grpc.NewServer()
		newHandler(agent).RegisterWith(server)
		mux.Handle("/", server)
	}
}

const grpcInterface = `"supportedInterfaces":[{"url":"$HOST","protocolBinding":"GRPC","protocolVersion":"1.0"}]`

// sdkBindings has each dialect and binding of the official Go SDK.
var sdkBindings = map[string]struct {
	serve func(*http.ServeMux, a2asrv.RequestHandler)
	card  string
}{
	"1.0":             {serveHTTPBinding(a2asrv.NewJSONRPCHandler), a2atest.V1Interface},
	"1.0 HTTP":        {serveHTTPBinding(a2asrv.NewRESTHandler), strings.Replace(a2atest.V1Interface, "JSONRPC", "HTTP+JSON", 1)},
	"1.0 gRPC":        {serveGRPCBinding(grpcv1.NewHandler), grpcInterface},
	"0.3":             {serveHTTPBinding(a2av0.NewJSONRPCHandler), `"url":"$URL/rpc","protocolVersion":"0.3.0"`},
	"0.3 HTTP":        {serveHTTPBinding(a2av0.NewRESTHandler), `"url":"$URL/rpc","protocolVersion":"0.3.0","preferredTransport":"HTTP+JSON"`},
	"0.3 gRPC":        {serveGRPCBinding(grpcv0.NewHandler), `"url":"$HOST","protocolVersion":"0.3.0","preferredTransport":"GRPC"`},
	"0.3 as 1.0":      {serveHTTPBinding(a2av0.NewJSONRPCHandler), a2atest.V1Interface},
	"0.3 gRPC as 1.0": {serveGRPCBinding(grpcv0.NewHandler), grpcInterface},
}

// forEachSDKAgent runs a test in each dialect and binding, streaming and polling.
func forEachSDKAgent(t *testing.T, test func(t *testing.T, agent *sdkAgent, streaming bool)) {
	t.Parallel()
	for name, binding := range sdkBindings {
		for _, streaming := range []bool{true, false} {
			t.Run(fmt.Sprint(name, " streaming ", streaming), func(t *testing.T) {
				t.Parallel()
				agent := &sdkAgent{requests: make(chan *a2asrv.ExecutorContext, 10), proceed: make(chan struct{}), cancelled: make(chan struct{})}
				mux := http.NewServeMux()
				binding.serve(mux, a2asrv.NewHandler(agent))
				mux.HandleFunc(a2asrv.WellKnownAgentCardPath, func(w http.ResponseWriter, r *http.Request) {
					fmt.Fprintf(w, `{%s,%s,"capabilities":{"streaming":%t,"extensions":[{"uri":%q}]}}`, a2atest.OneSkill,
						strings.NewReplacer("$URL", "http://"+r.Host, "$HOST", r.Host).Replace(binding.card), streaming, structuredinput.URI)
				})
				agent.Server = httptest.NewUnstartedServer(mux)
				agent.Config.Protocols = new(http.Protocols)
				agent.Config.Protocols.SetHTTP1(true)
				agent.Config.Protocols.SetUnencryptedHTTP2(true)
				agent.Start()
				t.Cleanup(agent.Close)
				test(t, agent, streaming)
			})
		}
	}
}

// deploymentRequest is what the command "form" requests.
var deploymentRequest = &structuredinput.Request{ID: "deploy-1", Schema: &jsonschema.Schema{
	Type: "object", Required: []string{"replicas"},
	Properties: map[string]*jsonschema.Schema{"replicas": {Type: "integer", Minimum: new(1.0)}, "labels": {Type: "object"}},
}}

// processStructuredInput returns the event for a message to a task that waits for input.
func processStructuredInput(ctx context.Context, request *a2asrv.ExecutorContext, pending *structuredinput.Request) (sdk.Event, error) {
	processor := structuredinput.Processor{Untagged: structuredinput.UntaggedReject}
	result, err := processor.Process(ctx, pending, request.Message)
	if err != nil {
		return nil, err
	}
	if !result.Accepted() {
		return result.NewRetryEvent(request)
	}
	return sdk.NewStatusUpdateEvent(request, sdk.TaskStateCompleted, sdk.NewMessage(sdk.MessageRoleAgent, sdk.NewTextPart(fmt.Sprint(result.Input)))), nil
}

func TestStructuredInput(t *testing.T) {
	forEachSDKAgent(t, func(t *testing.T, agent *sdkAgent, _ bool) {
		h := newHost(t, Options{}, agent.URL)
		withoutForm := h.callTool(`{"message":"form"}`)
		assertContains(t, strings.Join(withoutForm.listTexts(), " "), `"replicas"`, `as "data"`)
		h.callTool(`{"message":"","data":{"replicas":2},"task":"` + withoutForm.findHandle("task") + `"}`).expectTexts("map[replicas:2]")

		h.capabilities = elicitationCapability
		first := h.callTool(`{"message":"form"}`).expectElicitation("Deploy how?")
		assertEqual(t, "the field", first.getMember("inputRequests", "agent", "params", "requestedSchema", "properties", "replicas"), `{"minimum":1,"type":"integer"}`)
		second := h.retryCall(first, `{"action":"accept","content":{"replicas":0}}`).waitForResponse()
		assertContains(t, second.getMember("inputRequests", "agent", "params", "message"), "Invalid ", "minimum")
		h.retryCall(second, `{"action":"accept","content":{"replicas":3,"labels":"{\"a\": true}"}}`).waitForResponse().expectTexts("map[labels:map[a:true] replicas:3]")
	})
}

func TestDataAndFilesInEachBinding(t *testing.T) {
	forEachSDKAgent(t, func(t *testing.T, agent *sdkAgent, _ bool) {
		r := newHost(t, Options{}, agent.URL).callTool(`{"message":"echo","data":{"data":[1]},"files":[{"bytes":"AP8=","name":"a.png","mimeType":"image/png"}]}`)
		assertEqual(t, "the bytes that the agent got", string((<-agent.requests).Message.Parts[2].Raw()), "\x00\xff")
		assertContains(t, r.getMember("content"), `"text":"{\"data\":[1]}"`, `{"type":"image","data":"AP8=","mimeType":"image/png"}`)
	})
}

func TestConversation(t *testing.T) {
	forEachSDKAgent(t, func(t *testing.T, agent *sdkAgent, streaming bool) {
		h := newHost(t, Options{}, agent.URL)
		first := h.callTool(`{"message":"world"}`).expectTexts("Hello, world!")
		assertEqual(t, "progress was reported", !streaming || slices.Contains(first.progress, "Thinking"), true)
		h.callTool(`{"message":"again","context":"` + first.findHandle("context") + `"}`).expectTexts("Hello, again!")
		h.callTool(`{"message":"anew"}`).expectTexts("Hello, anew!")
		one, two, three := <-agent.requests, <-agent.requests, <-agent.requests
		assertEqual(t, "the skill", one.Message.Metadata["skillId"], "work")
		assertEqual(t, "the context that goes on", two.ContextID, one.ContextID)
		assertEqual(t, "the task of a new message", two.StoredTask, nil)
		assertEqual(t, "a new context is the old one", three.ContextID == one.ContextID, false)

		assertEqual(t, "a bare message", h.callTool(`{"message":"chat"}`).listTexts()[0], "Hi.")
		failed := h.callTool(`{"message":"fail"}`).expectError()
		assertEqual(t, "the reason, then the partial artifact", strings.Join(failed.listTexts()[:2], "|"), "Out of stock|Hello, ")
		assertEqual(t, "runs", agent.runs.Load(), 5)
	})
}

func TestTwoElicitations(t *testing.T) {
	forEachSDKAgent(t, func(t *testing.T, agent *sdkAgent, _ bool) {
		h := newHost(t, Options{}, agent.URL)
		h.capabilities = `{"elicitation":{}}`
		colour := h.callTool(`{"message":"ask"}`).expectElicitation("Which colour?")
		size := h.retryCall(colour, formatAcceptResult("red")).waitForResponse().expectElicitation("Which size?")
		h.retryCall(colour, formatAcceptResult("red")).waitForResponse().expectElicitation("Which size?") // a repeated response is not sent
		h.retryCall(size, `null`).waitForResponse().expectElicitation("Which size?")
		h.retryCall(size, formatAcceptResult("big")).waitForResponse().expectTexts("Hello, big!")
		h.retryCall(size, formatAcceptResult("big")).waitForResponse().expectTexts("Hello, big!")
		assertEqual(t, "runs", agent.runs.Load(), 3)
		id := (<-agent.requests).TaskID
		assertEqual(t, "the first response's task", (<-agent.requests).TaskID, id)
		assertEqual(t, "the second response's task", (<-agent.requests).TaskID, id)
	})
}

func TestInputRequestWithoutElicitation(t *testing.T) {
	forEachSDKAgent(t, func(t *testing.T, agent *sdkAgent, _ bool) {
		h := newHost(t, Options{}, agent.URL)
		handle := h.callTool(`{"message":"ask"}`).expectTexts("Which colour?").findHandle("task")
		h.callTool(`{"message":"blue","task":"` + handle + `"}`).expectTexts("Hello, blue!")
		h.callTool(`{"message":"more","task":"` + handle + `"}`).expectTexts("Hello, more!")
		inputRequired, response, after := <-agent.requests, <-agent.requests, <-agent.requests
		assertEqual(t, "the response's task", response.TaskID, inputRequired.TaskID)
		assertEqual(t, "the task of a message after the end", after.StoredTask, nil)
		if strings.Contains(t.Name(), "0.3_HTTP") || strings.Contains(t.Name(), "0.3_gRPC") {
			return // the protobuf schema of 0.3.0 has no referenceTaskIds
		}
		assertEqual(t, "what it refers to", fmt.Sprint(after.Message.ReferenceTasks), fmt.Sprint([]sdk.TaskID{inputRequired.TaskID}))
		assertEqual(t, "its context", after.ContextID, inputRequired.ContextID)
	})
}

func TestDecliningCancelsTheTask(t *testing.T) {
	forEachSDKAgent(t, func(t *testing.T, agent *sdkAgent, _ bool) {
		h := newHost(t, Options{}, agent.URL)
		h.capabilities = elicitationCapability
		h.retryCall(h.callTool(`{"message":"ask"}`), `{"action":"decline"}`).waitForResponse().expectError("did not provide")
		mcptest.Receive(t, agent.cancelled)
	})
}

func TestCancellation(t *testing.T) {
	forEachSDKAgent(t, func(t *testing.T, agent *sdkAgent, _ bool) {
		h := newHost(t, Options{}, agent.URL).waitForCards()
		call := h.startTool("test_work", `{"message":"wait"}`)
		mcptest.Receive(t, call.checkpoints)
		call.token.Cancel("")
		assertEqual(t, "cancelled", call.waitForResponse().Cancelled(), true)
		mcptest.Receive(t, agent.cancelled)
	})
}

func TestBrokenConnection(t *testing.T) {
	forEachSDKAgent(t, func(t *testing.T, agent *sdkAgent, _ bool) {
		call := newHost(t, Options{}, agent.URL).waitForCards().startTool("test_work", `{"message":"wait"}`)
		mcptest.Receive(t, call.notifications)
		agent.CloseClientConnections()
		close(agent.proceed)
		call.waitForResponse().expectTexts("Hello, wait!")
		assertEqual(t, "runs", agent.runs.Load(), 1)
	})
}

func TestAnotherServerResumesACall(t *testing.T) {
	forEachSDKAgent(t, func(t *testing.T, agent *sdkAgent, _ bool) {
		options := Options{Secret: []byte("shared")}
		first := newHost(t, options, agent.URL).waitForCards()
		call := first.startTool("test_work", `{"message":"wait"}`)
		resume := mcptest.Receive(t, call.checkpoints)
		first.server.Close()
		assertEqual(t, "the error of the first", call.waitForResponse().Err().Message, core.ErrClosed.Error())

		call = newHost(t, options, agent.URL).sendRequest(resume)
		mcptest.Receive(t, call.notifications)
		close(agent.proceed)
		call.waitForResponse().expectTexts("Hello, wait!")
		assertEqual(t, "runs", agent.runs.Load(), 1)
	})
}
