package mcp2a2a_test

import (
	"context"
	"strings"
	"testing"

	pb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/auth"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/servetest"
)

func (a *agent) dialGRPC(transport credentials.TransportCredentials) pb.A2AServiceClient {
	conn, err := grpc.NewClient("passthrough:///"+a.grpcAddress, grpc.WithTransportCredentials(transport))
	bridgetest.Must(a.t, err)
	a.t.Cleanup(func() { conn.Close() })
	return pb.NewA2AServiceClient(conn)
}

func newGRPCMessage(text string) *pb.SendMessageRequest {
	return &pb.SendMessageRequest{Message: &pb.Message{MessageId: "m", Role: pb.Role_ROLE_USER, Parts: []*pb.Part{{Content: &pb.Part_Text{Text: text}}}}}
}

func expectGRPCCode(t *testing.T, err error, want codes.Code, cause string) {
	t.Helper()
	if s := status.Convert(err); s.Code() != want || !strings.Contains(s.Message(), cause) {
		t.Errorf("got %v, want %v with %q", err, want, cause)
	}
}

func TestGRPCHasTheSameIdentitiesPolicyAndTasks(t *testing.T) {
	t.Parallel()
	users := withUsers(t, auth.Options{ToolScopes: []string{"count=admin"}}, "ann", "bob")
	users.MaxMessage = 1 << 20
	a := startAgent(t, fixtureOptions{http: users, withGRPC: true})
	client := a.dialGRPC(insecure.NewCredentials())
	ann := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+tokenOf("ann"))
	bob := metadata.AppendToOutgoingContext(t.Context(), "x-api-key", tokenOf("bob"))

	large := strings.Repeat("x", 500_000)
	var task *pb.Task
	for range 2 {
		response, err := client.SendMessage(metadata.AppendToOutgoingContext(ann, "idempotency-key", "k"), newGRPCMessage("echo "+large))
		bridgetest.Must(t, err)
		task = response.GetTask()
		if task.GetArtifacts()[0].GetParts()[0].GetText() != large {
			t.Error("the result differs")
		}
	}
	a.expectSummary(a.parseEvent(a.callMethod("GetTask", `{"id":"`+task.GetId()+`"}`, bearerHeader("ann")).Result()), "completed -> "+large)
	if card, err := client.GetExtendedAgentCard(ann, new(pb.GetExtendedAgentCardRequest)); err != nil || len(card.GetSkills()) != 4 {
		t.Errorf("got %v, %v", card, err)
	}

	_, err := client.GetTask(bob, &pb.GetTaskRequest{Id: task.GetId()})
	expectGRPCCode(t, err, codes.NotFound, "no such task")
	_, err = client.SendMessage(t.Context(), newGRPCMessage("echo "+large))
	expectGRPCCode(t, err, codes.Unauthenticated, "credential")
	_, err = client.SendMessage(ann, newGRPCMessage("count"))
	expectGRPCCode(t, err, codes.PermissionDenied, "admin")
	_, err = client.SendMessage(ann, newGRPCMessage("echo "+large+large+large))
	expectGRPCCode(t, err, codes.ResourceExhausted, "larger than max")
	_, err = client.ListTasks(ann, &pb.ListTasksRequest{PageSize: new(int32(1000))})
	expectGRPCCode(t, err, codes.InvalidArgument, "pageSize")
	if details := status.Convert(err).Details(); len(details) != 2 {
		t.Errorf("want an ErrorInfo and a BadRequest, got %v", details)
	}
	a.expectCallCount(1)
}

func TestGRPCAcceptsClientCertificates(t *testing.T) {
	t.Parallel()
	authority := servetest.NewAuthority(t)
	server := authority.Issue("server")
	options := withUsers(t, auth.Options{ClientCerts: true})
	options.TLSCert, options.TLSKey, options.ClientCA = server.CertFile, server.KeyFile, authority.CertFile
	a := startAgent(t, fixtureOptions{http: options, withGRPC: true})
	response, err := a.dialGRPC(credentials.NewTLS(authority.NewClientConfig(authority.Issue("ann")))).SendMessage(t.Context(), newGRPCMessage("echo hi"))
	bridgetest.Must(t, err)
	request := &pb.GetTaskRequest{Id: response.GetTask().GetId()}
	_, err = a.dialGRPC(credentials.NewTLS(authority.NewClientConfig(authority.Issue("bob")))).GetTask(t.Context(), request)
	expectGRPCCode(t, err, codes.NotFound, "no such task")
	_, err = a.dialGRPC(credentials.NewTLS(authority.NewClientConfig(nil))).GetTask(t.Context(), request)
	expectGRPCCode(t, err, codes.Unauthenticated, "")
}

func TestAGRPCCallCountsAgainstTheLimitsUntilItIsCancelled(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{http: httpserve.Options{MaxConcurrent: 1}, withGRPC: true})
	client := a.dialGRPC(insecure.NewCredentials())
	ctx, cancel := context.WithCancel(t.Context())
	go func() { _, _ = client.SendMessage(ctx, newGRPCMessage("count")) }()
	bridgetest.WaitUntil(t, "the tool is called", func() bool { return a.listCalls(core.MethodCallTool) != nil })
	_, err := client.GetTask(t.Context(), &pb.GetTaskRequest{Id: "x"})
	expectGRPCCode(t, err, codes.ResourceExhausted, "--max-concurrent")
	cancel()
	a.waitForNoOpenRequest()
}

func TestAGRPCStreamThatAShutdownEndsIsUnavailable(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{withGRPC: true})
	stream, err := a.dialGRPC(insecure.NewCredentials()).SendStreamingMessage(t.Context(), newGRPCMessage("count"))
	bridgetest.Must(t, err)
	_, err = stream.Recv()
	bridgetest.Must(t, err)
	a.stop()
	_, err = stream.Recv()
	expectGRPCCode(t, err, codes.Unavailable, "subscribe")
}
