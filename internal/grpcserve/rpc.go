package grpcserve

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	pb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/a2a/a2agrpc"
	"github.com/agentbridge/agentbridge/internal/budget"
	"github.com/agentbridge/agentbridge/internal/httpclient"
	"github.com/agentbridge/agentbridge/internal/sse"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// rpc is one call of a method.
type rpc struct {
	grpc.ServerStream
	server *Server
	method *a2agrpc.Method
}

func (s *Server) serveRPC(_ any, stream grpc.ServerStream) error {
	name, _ := grpc.MethodFromServerStream(stream)
	i := slices.IndexFunc(a2agrpc.Methods, func(m a2agrpc.Method) bool { return m.Path == name })
	if i < 0 {
		return status.Errorf(codes.Unimplemented, "%.100q is not a method of A2A 1.0; older versions have JSON-RPC", name)
	}
	r := &rpc{stream, s, &a2agrpc.Methods[i]}
	response, err := r.sendRequest()
	if err != nil {
		return err
	}
	defer response.Body.Close()
	for _, name := range []string{a2a.ExtensionsHeader, "WWW-Authenticate", "Retry-After"} {
		_ = r.SetHeader(metadata.MD{strings.ToLower(name): response.Header.Values(name)}) // it fails only once headers are sent
	}
	if httpclient.HasContentType(response, sse.ContentType) {
		return r.relayStream(response.Body)
	}
	return r.relayResponse(response)
}

// sendRequest posts the RPC's message. With "Expect: 100-continue" that is not even
// received until the HTTP server has authenticated the caller.
func (r *rpc) sendRequest() (*http.Response, error) {
	ctx := r.Context()
	body := &lazyBody{load: sync.OnceValues(r.receiveRequest)}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost"+r.server.options.Path, body)
	if err != nil {
		return nil, err
	}
	request.ContentLength = -1
	copyMetadata(ctx, request)
	// A transport of its own, so that no connection is used for another caller.
	transport := &http.Transport{
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return r.server.requests.dialFor(ctx) },
		DisableKeepAlives: true, DisableCompression: true, ExpectContinueTimeout: time.Hour,
	}
	response, err := transport.RoundTrip(request)
	if loadErr := body.failure.Load(); loadErr != nil && err != nil {
		return nil, *loadErr
	} else if err != nil {
		return nil, newUnavailableError(err)
	}
	return response, nil
}

// transportHeaders describe the gRPC connection, and not the request.
var transportHeaders = []string{"content-length", "content-encoding", "accept", "accept-encoding", "te", "trailer", "transfer-encoding", "upgrade"}

func copyMetadata(ctx context.Context, request *http.Request) {
	header := request.Header
	header.Set(a2a.VersionHeader, a2a.V1.String())
	incoming, _ := metadata.FromIncomingContext(ctx)
	for name, values := range incoming {
		switch {
		case name == ":authority":
			request.Host = values[0]
		case !strings.HasPrefix(name, "grpc-") && !strings.HasSuffix(name, "-bin") && !slices.Contains(transportHeaders, name):
			header[http.CanonicalHeaderKey(name)] = values
		}
	}
	header.Set("Content-Type", "application/json")
	header.Set("Expect", "100-continue")
}

// receiveRequest returns the RPC's message as a JSON-RPC request. The same message
// gives the same bytes, as a repeat with an idempotency key must have.
func (r *rpc) receiveRequest() (io.Reader, error) {
	message := r.method.NewRequest()
	if err := r.RecvMsg(message); errors.Is(err, io.EOF) {
		return nil, status.Error(codes.InvalidArgument, "the call has no request message")
	} else if err != nil {
		return nil, err
	}
	if list, ok := message.(*pb.ListTasksRequest); ok && list.GetPageSize() == 0 {
		list.PageSize = nil // the Go SDK sends 0 for no value
	}
	params, err := a2agrpc.ToJSON(message)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	prefix := `{"jsonrpc":"2.0","id":1,"method":"` + r.method.Op.Method(a2a.V1) + `","params":`
	return io.MultiReader(strings.NewReader(prefix), bytes.NewReader(params), strings.NewReader("}")), nil
}

// lazyBody is a request body that is loaded by its first Read.
type lazyBody struct {
	load    func() (io.Reader, error)
	failure atomic.Pointer[error] // of load
}

func (b *lazyBody) Read(p []byte) (int, error) {
	reader, err := b.load()
	if err != nil {
		b.failure.Store(&err)
		return 0, err
	}
	return reader.Read(p)
}

// maxResponseSize is the limit of a protobuf message.
const maxResponseSize = math.MaxInt32

// responseBuffer is an [io.Writer] that collects one response within the budget.
type responseBuffer struct{ budget.Buffer }

func (r *rpc) newResponseBuffer() *responseBuffer {
	return &responseBuffer{budget.Buffer{Budget: r.server.options.Budget, Cancel: r.Context().Done(), Capacity: maxResponseSize}}
}

func (b *responseBuffer) Write(part []byte) (int, error) {
	if len(b.Bytes())+len(part) > b.Capacity {
		return 0, fmt.Errorf("the response has more than %d bytes", b.Capacity)
	}
	if !b.Append(part) {
		return 0, context.Canceled
	}
	return len(part), nil
}

func (r *rpc) relayResponse(response *http.Response) error {
	var body []byte
	var err error
	large := r.newResponseBuffer()
	defer large.Reset()
	if 0 <= response.ContentLength && response.ContentLength <= budget.SmallMessage {
		body = make([]byte, response.ContentLength)
		_, err = io.ReadFull(response.Body, body)
	} else {
		_, err = io.Copy(large, response.Body)
		body = large.Bytes()
	}
	if err != nil {
		return newUnavailableError(err)
	}
	if response.StatusCode != http.StatusOK {
		message := string(jsonrpc.Text(jsonrpc.Get(body, "error", "message")))
		return status.ErrorProto(a2agrpc.NewStatus(a2a.AppendHTTPFailure(nil, response.StatusCode, message)))
	}
	return r.sendResult(body, large)
}

func (r *rpc) relayStream(body io.Reader) error {
	events, large := sse.NewReader(body, budget.SmallMessage), r.newResponseBuffer()
	events.Overflow = large
	defer large.Reset()
	for {
		event, err := events.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return newUnavailableError(err)
		case event.Retry > 0: // the server has closed the stream early
			return status.Error(codes.Unavailable, "the stream was closed before the task ended; subscribe to the task")
		case event.Overflowed:
			event.Data = large.Bytes()
		}
		if err := r.sendResult(event.Data, large); err != nil {
			return err
		}
		large.Reset()
	}
}

// sendResult sends the result of a JSON-RPC response, or returns its error. The
// response is in large, unless that is empty.
func (r *rpc) sendResult(response []byte, large *responseBuffer) error {
	var m jsonrpc.Message
	if err := m.Scan(response); err != nil {
		return status.Errorf(codes.Internal, "read the JSON-RPC response: %v", err)
	}
	if m.Error != nil {
		// The data is an ErrorInfo, which AppendHTTPError adds again, and perhaps a BadRequest.
		e := m.Err()
		details := slices.Collect(jsonrpc.Elements(e.Data))
		e.Data = bytes.Join(details[min(1, len(details)):], []byte(","))
		body, _ := a2a.AppendHTTPError(nil, e)
		return status.ErrorProto(a2agrpc.NewStatus(body))
	}
	if large.Bytes() != nil {
		return r.sendLargeResult(m.Result, large)
	}
	message := r.method.NewResponse()
	if err := a2agrpc.FromJSON(m.Result, message); err != nil {
		return newConversionError(err, m.Result)
	}
	return r.SendMsg(message)
}

func newConversionError(cause error, result []byte) error {
	return status.Errorf(codes.Internal, "%v; the request has run, and JSON-RPC can get its task %s", cause, jsonrpc.Get(result, "task", "id"))
}

func newUnavailableError(cause error) error {
	return status.Errorf(codes.Unavailable, "the connection to the agent has ended: %v", cause)
}
