package a2aclient

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	pb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/a2a/a2agrpc"
	"github.com/agentbridge/agentbridge/internal/a2a/a2atest"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

// grpcAgent responds to a send with the next of its errors, or with a task for nil.
type grpcAgent struct {
	pb.UnimplementedA2AServiceServer
	errs chan error
	text string
}

func (a *grpcAgent) SendMessage(ctx context.Context, _ *pb.SendMessageRequest) (*pb.SendMessageResponse, error) {
	if metadata.ValueFromIncomingContext(ctx, "x-api-key") != nil {
		return nil, status.Error(codes.Internal, "got a credential for another origin")
	}
	if err := <-a.errs; err != nil {
		return nil, err
	}
	response := new(pb.SendMessageResponse)
	return response, a2agrpc.FromJSON([]byte(`{"task":`+a2atest.FormatTask("COMPLETED", a.text)+`}`), response)
}

func newGRPCClient(t *testing.T, agent *grpcAgent) *Client {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	bridgetest.Must(t, err)
	server := grpc.NewServer()
	pb.RegisterA2AServiceServer(server, agent)
	go func() { _ = server.Serve(listener) }() // it returns at Stop
	t.Cleanup(server.Stop)
	card := strings.NewReplacer("$URL/rpc", listener.Addr().String(), a2a.BindingJSONRPC, a2a.BindingGRPC).Replace(a2atest.StreamingCard)
	return newClient(t, Options{URL: a2atest.NewAgent(t, card, nil).URL, Header: http.Header{"X-Api-Key": {"secret"}}})
}

func TestGRPCStatuses(t *testing.T) {
	agent := &grpcAgent{errs: make(chan error, 1), text: "done"}
	c := newGRPCClient(t, agent)
	for want, err := range map[string]error{
		"done":                             nil,
		"error -32603: 100% über quota":    status.Error(codes.Internal, "100% über quota"),
		"is sent no credentials":           status.Error(codes.Unauthenticated, "no token"),
		"may have received the message":    status.Error(codes.Unavailable, "restarting"),
		"error -32004: it's not supported": status.Error(codes.Unimplemented, "it's not supported"),
	} {
		agent.errs <- err
		expectText(t, sendMessage(t, c), want)
	}
}

func TestGRPCMessageOverTheLimit(t *testing.T) {
	agent := &grpcAgent{errs: make(chan error, 1), text: strings.Repeat("a", 2<<20)}
	agent.errs <- nil
	expectText(t, sendMessage(t, newGRPCClient(t, agent)), "--max-message")
}

// FuzzGRPCFrames checks that only a body of whole messages ends without an error.
func FuzzGRPCFrames(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x00\x01a\x00\x00\x00\x00\x00"))
	f.Add([]byte("\x00\x00\x00\x00\x02"))
	f.Add([]byte("\x00\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		body, size := bytes.NewReader(data), 0
		for {
			message, err := readGRPCMessage(body, 1<<10, func(int) error { return nil })
			if err != nil {
				if errors.Is(err, io.EOF) != (size == len(data)) {
					t.Fatalf("got %v after %d of %d bytes", err, size, len(data))
				}
				return
			}
			size += grpcPrefixSize + len(message)
		}
	})
}
