package mcp2a2a_test

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/a2aproject/a2a-go/v2/a2acrypto"
	"github.com/a2aproject/a2a-go/v2/a2aext/structuredinput"
	grpcv1 "github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"github.com/valyala/fasthttp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/agentbridge/agentbridge/internal/auth"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/httpserve"
)

func TestTheGoSDK(t *testing.T) {
	t.Parallel()
	for name, transport := range map[string]a2aclient.FactoryOption{
		"JSON-RPC":  a2aclient.WithJSONRPCTransport(nil),
		"HTTP+JSON": a2aclient.WithRESTTransport(nil),
		"gRPC":      grpcv1.WithGRPCTransport(grpc.WithTransportCredentials(insecure.NewCredentials())),
		"0.3":       a2av0.WithJSONRPCTransport(a2av0.JSONRPCTransportConfig{}),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := startAgent(t, fixtureOptions{Options: privateWebhooks.Options, withGRPC: true})
			card, err := agentcard.DefaultResolver.Resolve(t.Context(), a.root)
			bridgetest.Must(t, err)
			client, err := a2aclient.NewFromCard(t.Context(), card, a2aclient.WithDefaultsDisabled(), transport)
			bridgetest.Must(t, err)
			u := sdkClient{t, a, client}
			task := u.respondToElicitations()
			u.sendStructuredInput()
			u.streamProgress()
			u.subscribeAndCancel()
			u.configurePush(task)
			if name != "0.3" {
				list, err := client.ListTasks(t.Context(), &a2a.ListTasksRequest{ContextID: task.ContextID})
				if err != nil || len(list.Tasks) != 1 || list.Tasks[0].ID != task.ID {
					t.Errorf("got %+v, %v", list, err)
				}
			}
			if _, err := client.SendMessage(t.Context(), &a2a.SendMessageRequest{Message: a2a.NewMessage(a2a.MessageRoleUser)}); !errors.Is(err, a2a.ErrInvalidParams) {
				t.Errorf("got %v", err)
			}
			if _, err := client.GetTask(t.Context(), &a2a.GetTaskRequest{ID: "nope"}); !errors.Is(err, a2a.ErrTaskNotFound) {
				t.Errorf("got %v", err)
			}
		})
	}
}

type sdkClient struct {
	t      *testing.T
	agent  *agent
	client *a2aclient.Client
}

func (u sdkClient) sendMessage(m *a2a.Message, config *a2a.SendMessageConfig, want a2a.TaskState) *a2a.Task {
	u.t.Helper()
	result, err := u.client.SendMessage(u.t.Context(), &a2a.SendMessageRequest{Message: m, Config: config})
	bridgetest.Must(u.t, err)
	task := result.(*a2a.Task)
	if task.Status.State != want {
		u.t.Fatalf("got %+v, want %v", task.Status, want)
	}
	return task
}

func userText(words string) *a2a.Message {
	return a2a.NewMessage(a2a.MessageRoleUser, a2a.NewTextPart(words))
}

func (u sdkClient) respondToElicitations() *a2a.Task {
	task := u.sendMessage(userText("greet"), nil, a2a.TaskStateInputRequired)
	u.sendMessage(a2a.NewMessageForTask(a2a.MessageRoleUser, task, a2a.NewTextPart("Ada")), nil, a2a.TaskStateInputRequired)
	u.sendMessage(a2a.NewMessageForTask(a2a.MessageRoleUser, task, a2a.NewDataPart(map[string]any{"last": "L"})), nil, a2a.TaskStateCompleted)
	task, err := u.client.GetTask(u.t.Context(), &a2a.GetTaskRequest{ID: task.ID, HistoryLength: new(1)})
	if err != nil || task.Artifacts[0].Parts[0].Text() != "Hello, Ada L" || len(task.History) != 1 {
		u.t.Fatalf("got %+v, %v", task, err)
	}
	return task
}

func (u sdkClient) sendStructuredInput() {
	respond := func(task *a2a.Task, request *structuredinput.Request, data map[string]any, want a2a.TaskState) (*a2a.Task, *structuredinput.Request) {
		u.t.Helper()
		response, err := structuredinput.NewResponse(task, request, data, a2a.NewTextPart("Here you are."))
		bridgetest.Must(u.t, err)
		task = u.sendMessage(response, nil, want)
		request, err = structuredinput.PendingRequest(task)
		bridgetest.Must(u.t, err)
		return task, request
	}
	task := u.sendMessage(userText("greet"), nil, a2a.TaskStateInputRequired)
	first, err := structuredinput.PendingRequest(task)
	if err != nil || first == nil || first.Schema.Properties["first"] == nil {
		u.t.Fatalf("got %+v, %v", first, err)
	}
	task, repeated := respond(task, first, map[string]any{"first": 1}, a2a.TaskStateInputRequired)
	if output, err := structuredinput.ParseValidationOutput(task.Status.Message); err != nil || output == nil || len(output.Errors) != 1 || repeated.ID != first.ID {
		u.t.Fatalf("after invalid input: %+v, %v, for %+v", output, err, repeated)
	}
	task, second := respond(task, first, map[string]any{"first": "Ada"}, a2a.TaskStateInputRequired)
	// This is valid under the second schema too, but responds to the first request.
	task, _ = respond(task, first, map[string]any{"first": "Ada"}, a2a.TaskStateInputRequired)
	task, _ = respond(task, second, map[string]any{"last": "L"}, a2a.TaskStateCompleted)
	if got := task.Artifacts[0].Parts[0].Text(); got != "Hello, Ada L" {
		u.t.Error(got)
	}

	task = u.sendMessage(userText("echo"), nil, a2a.TaskStateInputRequired)
	arguments, err := structuredinput.PendingRequest(task)
	bridgetest.Must(u.t, err)
	respond(task, arguments, map[string]any{arguments.Schema.Required[0]: "x"}, a2a.TaskStateCompleted)
}

func describeEvent(event a2a.Event) string {
	switch e := event.(type) {
	case *a2a.TaskStatusUpdateEvent:
		if e.Status.Message != nil {
			return e.Status.Message.Parts[0].Text()
		}
		return string(e.Status.State)
	case *a2a.TaskArtifactUpdateEvent:
		return e.Artifact.Parts[0].Text()
	}
	return fmt.Sprintf("%T", event)
}

func (u sdkClient) streamProgress() {
	u.agent.allowSteps(3)
	var got []string
	for event, err := range u.client.SendStreamingMessage(u.t.Context(), &a2a.SendMessageRequest{Message: userText("count")}) {
		bridgetest.Must(u.t, err)
		got = append(got, describeEvent(event))
	}
	if want := []string{"*a2a.Task", "1 of 3", "2 of 3", "3 of 3", "counted", string(a2a.TaskStateCompleted)}; !slices.Equal(got, want) {
		u.t.Errorf("got %q, want %q", got, want)
	}
}

func (u sdkClient) subscribeAndCancel() {
	task := u.sendMessage(userText("count"), &a2a.SendMessageConfig{ReturnImmediately: true}, a2a.TaskStateWorking)
	var got []string
	for event, err := range u.client.SubscribeToTask(u.t.Context(), &a2a.SubscribeToTaskRequest{ID: task.ID}) {
		bridgetest.Must(u.t, err)
		got = append(got, describeEvent(event))
		if len(got) == 1 {
			_, err := u.client.CancelTask(u.t.Context(), &a2a.CancelTaskRequest{ID: task.ID})
			bridgetest.Must(u.t, err)
		}
	}
	if want := []string{"*a2a.Task", string(a2a.TaskStateCanceled)}; !slices.Equal(got, want) {
		u.t.Errorf("got %q, want %q", got, want)
	}
}

func (u sdkClient) configurePush(task *a2a.Task) {
	ctx := u.t.Context()
	url, _ := startWebhook(u.t, 0)
	created, err := u.client.CreateTaskPushConfig(ctx, &a2a.PushConfig{TaskID: task.ID, URL: url, Token: "k"})
	bridgetest.Must(u.t, err)
	got, err := u.client.GetTaskPushConfig(ctx, &a2a.GetTaskPushConfigRequest{TaskID: task.ID, ID: created.ID})
	if err != nil || got.URL != url || got.Token != "k" {
		u.t.Errorf("got %+v, %v", got, err)
	}
	for want := 1; want >= 0; want-- {
		list, err := u.client.ListTaskPushConfigs(ctx, &a2a.ListTaskPushConfigRequest{TaskID: task.ID})
		if err != nil || len(list) != want {
			u.t.Errorf("got %+v, %v", list, err)
		}
		bridgetest.Must(u.t, u.client.DeleteTaskPushConfig(ctx, &a2a.DeleteTaskPushConfigRequest{TaskID: task.ID, ID: created.ID}))
	}
}

// schemesOverride is an authenticator that has other schemes than it accepts.
type schemesOverride struct {
	httpserve.Authenticator
	schemes httpserve.Schemes
}

func (d schemesOverride) Schemes(*fasthttp.RequestCtx) httpserve.Schemes { return d.schemes }

func TestTheCardDeclaresOAuthAndClientCertificatesAsAlternatives(t *testing.T) {
	t.Parallel()
	const discovery = "https://id.example.com/.well-known/openid-configuration"
	options := withUsers(t, auth.Options{}, "ann")
	options.Auth = schemesOverride{options.Auth, httpserve.Schemes{ClientCert: true, Issuer: "https://id.example.com", DiscoveryURL: discovery, Scopes: []string{"read"}}}
	body := []byte(startAgent(t, fixtureOptions{http: options}).getPath("/.well-known/agent-card.json").Text())
	var card a2a.AgentCard
	bridgetest.Must(t, json.Unmarshal(body, &card))
	oauth, _ := card.SecuritySchemes["oauth"].(a2a.OpenIDConnectSecurityScheme)
	_, mutual := card.SecuritySchemes["mtls"].(a2a.MutualTLSSecurityScheme)
	if oauth.OpenIDConnectURL != discovery || !mutual || fmt.Sprint(card.SecurityRequirements) != "[map[oauth:[read]] map[mtls:[]]]" {
		t.Errorf("for 1.0: %+v, %v", card.SecuritySchemes, card.SecurityRequirements)
	}
	if getText(body, "securitySchemes", "oauth", "openIdConnectUrl") != discovery || getText(body, "securitySchemes", "mtls", "type") != "mutualTLS" ||
		getText(body, "security") != `[{"oauth":["read"]},{"mtls":[]}]` {
		t.Errorf("for 0.3: %s", body)
	}
}

func TestTheGoSDKReadsAndVerifiesASignedCard(t *testing.T) {
	t.Parallel()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	bridgetest.Must(t, err)
	a := startAgent(t, fixtureOptions{CardKey: key, http: withUsers(t, auth.Options{}, "ann")})
	raw := a.getPath("/.well-known/agent-card.json", bearerHeader("ann")).Text()
	verifier := a2acrypto.NewVerifier(a2acrypto.VerifierConfig{
		KeyResolver: a2acrypto.KeyResolverFunc(func(context.Context, string) (crypto.PublicKey, error) { return key.Public(), nil }),
	})
	for _, parse := range []agentcard.Parser{agentcard.DefaultCardParser, a2av0.NewAgentCardParser()} {
		card, err := parse([]byte(raw))
		bridgetest.Must(t, err)
		if _, ok := card.SecuritySchemes["bearer"].(a2a.HTTPAuthSecurityScheme); !ok || len(card.SecurityRequirements) != 2 || len(card.Skills) != 4 {
			t.Errorf("read as %+v", card)
		}
		bridgetest.Must(t, verifier.Verify(t.Context(), []byte(raw), &card.Signatures[1]))
		if verifier.Verify(t.Context(), []byte(strings.Replace(raw, "echo", "ohce", 1)), &card.Signatures[1]) == nil {
			t.Error("an altered card verifies")
		}
	}
}

// The payload is written out by the rules of section 8.4.1: no member of 0.3, no
// optional member with its default value, and the tool's definition untouched.
func TestTheFirstSignatureIsTheSpecifications(t *testing.T) {
	t.Parallel()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	bridgetest.Must(t, err)
	verifier := a2acrypto.NewVerifier(a2acrypto.VerifierConfig{
		KeyResolver: a2acrypto.KeyResolverFunc(func(context.Context, string) (crypto.PublicKey, error) { return key.Public(), nil }),
	})
	for security, options := range map[string]httpserve.Options{
		`},`: {},
		`,"extendedAgentCard":true},"securityRequirements":[{"schemes":{"bearer":{}}},{"schemes":{"apiKey":{}}}],"securitySchemes":{
		"bearer":{"httpAuthSecurityScheme":{"scheme":"bearer"}},"apiKey":{"apiKeySecurityScheme":{"location":"header","name":"X-API-Key"}}},`: withUsers(t, auth.Options{}, "ann"),
	} {
		a := startAgent(t, fixtureOptions{CardKey: key, PublicCard: true, http: options})
		payload := fmt.Sprintf(`{"name":"count","description":"count","version":"2.1","supportedInterfaces":[
		{"url":%[1]q,"protocolBinding":"JSONRPC","protocolVersion":"1.0"},{"url":%[1]q,"protocolBinding":"HTTP+JSON","protocolVersion":"1.0"},
		{"url":%[1]q,"protocolBinding":"JSONRPC","protocolVersion":"0.3"}],
		"capabilities":{"streaming":true,"pushNotifications":true,"extensions":[{"uri":"urn:agentbridge:mcp-tools:v1",
		"description":"The MCP definition of each skill, with its schemas.",
		"params":{"tools":[{"name":"count","inputSchema":{"type":"object","properties":{}}}]}},
		{"uri":"https://github.com/a2aproject/experimental-ext-structured-input/tree/main/v1",
		"description":"A request for input has a JSON Schema.","params":{"jsonschema_draft":"2020-12"}},
		{"uri":"urn:agentbridge:idempotency-key:v1","params":{"keepAliveMs":10000},
		"description":"A message that is repeated with the same Idempotency-Key header runs once."}]%[2]s
		"defaultInputModes":["application/json","text/plain"],"defaultOutputModes":["text/plain","application/json","*/*"],
		"skills":[{"id":"count","name":"count","description":"count","tags":["mcp"],"examples":["{\"tool\":\"count\",\"arguments\":{}}"]}]}`,
			a.root+"/a2a/tools/count", security)
		var card a2a.AgentCard
		bridgetest.Must(t, json.Unmarshal([]byte(a.getPath("/a2a/tools/count/.well-known/agent-card.json").Text()), &card))
		bridgetest.Must(t, verifier.Verify(t.Context(), []byte(payload), &card.Signatures[0]))
	}
}
