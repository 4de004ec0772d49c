// Package a2agrpc converts between the generated messages of A2A's gRPC binding
// and the JSON that package a2a reads and writes, for clients and servers alike.
// The conversion is ProtoJSON, so there is no second mapping of the protocol.
//
// A google.protobuf.Value holds a number as a float64 and an object as a map, so
// data and metadata lose digits beyond 2^53 and the order of their keys.
package a2agrpc

import (
	"encoding/json/jsontext"
	"fmt"

	pb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Method is one RPC of the A2A service.
type Method struct {
	Op a2a.Op
	// Path is the full method name, "/lf.a2a.v1.A2AService/SendMessage".
	Path string
	// Streams is true if the server responds with a stream.
	Streams bool

	request, response proto.Message // typed nil pointers
}

// NewRequest returns an empty request message. Its JSON is the params of
// [a2a.Request].
func (m *Method) NewRequest() proto.Message { return m.request.ProtoReflect().New().Interface() }

// NewResponse returns an empty response message, or item of a stream. Its JSON
// is the result of the JSON-RPC method, or {} where that is null.
func (m *Method) NewResponse() proto.Message { return m.response.ProtoReflect().New().Interface() }

func newMethod[Request, Response proto.Message](op a2a.Op, path string) Method {
	return Method{Op: op, Path: path, Streams: op == a2a.Stream || op == a2a.Subscribe, request: *new(Request), response: *new(Response)}
}

// Methods lists the RPCs of A2A 1.0. It must not be modified.
var Methods = []Method{
	newMethod[*pb.SendMessageRequest, *pb.SendMessageResponse](a2a.Send, pb.A2AService_SendMessage_FullMethodName),
	newMethod[*pb.SendMessageRequest, *pb.StreamResponse](a2a.Stream, pb.A2AService_SendStreamingMessage_FullMethodName),
	newMethod[*pb.GetTaskRequest, *pb.Task](a2a.Get, pb.A2AService_GetTask_FullMethodName),
	newMethod[*pb.ListTasksRequest, *pb.ListTasksResponse](a2a.List, pb.A2AService_ListTasks_FullMethodName),
	newMethod[*pb.CancelTaskRequest, *pb.Task](a2a.Cancel, pb.A2AService_CancelTask_FullMethodName),
	newMethod[*pb.SubscribeToTaskRequest, *pb.StreamResponse](a2a.Subscribe, pb.A2AService_SubscribeToTask_FullMethodName),
	newMethod[*pb.TaskPushNotificationConfig, *pb.TaskPushNotificationConfig](a2a.SetPush, pb.A2AService_CreateTaskPushNotificationConfig_FullMethodName),
	newMethod[*pb.GetTaskPushNotificationConfigRequest, *pb.TaskPushNotificationConfig](a2a.GetPush, pb.A2AService_GetTaskPushNotificationConfig_FullMethodName),
	newMethod[*pb.ListTaskPushNotificationConfigsRequest, *pb.ListTaskPushNotificationConfigsResponse](a2a.ListPush, pb.A2AService_ListTaskPushNotificationConfigs_FullMethodName),
	newMethod[*pb.DeleteTaskPushNotificationConfigRequest, *emptypb.Empty](a2a.DeletePush, pb.A2AService_DeleteTaskPushNotificationConfig_FullMethodName),
	newMethod[*pb.GetExtendedAgentCardRequest, *pb.AgentCard](a2a.ExtendedCard, pb.A2AService_GetExtendedAgentCard_FullMethodName),
}

// FindMethod returns the RPC of an operation in [a2a.V1] or [a2a.V03Proto], or
// nil if there is none.
func FindMethod(op a2a.Op, d a2a.Dialect) *Method {
	methods := Methods
	if d == a2a.V03Proto {
		methods = v03Methods
	}
	for i := range methods {
		if methods[i].Op == op {
			return &methods[i]
		}
	}
	return nil
}

// ToJSON returns the ProtoJSON of m, which has passed [jsonrpc.Validate]. It
// fails for a value that JSON cannot hold, such as NaN.
func ToJSON(m proto.Message) ([]byte, error) {
	data, err := protojson.Marshal(m)
	if err == nil {
		// protojson varies its whitespace from build to build.
		err = (*jsontext.Value)(&data).Compact()
	}
	if err == nil {
		data, err = jsonrpc.Validate(data)
	}
	if err != nil {
		return nil, fmt.Errorf("convert %s to JSON: %w", proto.MessageName(m).Name(), err)
	}
	return data, nil
}

// FromJSON fills m from JSON, and ignores members that m has no field for. It
// fails for a value that protobuf cannot hold, such as 1e999 or a repeated key.
func FromJSON(data []byte, m proto.Message) error {
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, m); err != nil {
		return fmt.Errorf("convert JSON to %s: %w", proto.MessageName(m).Name(), err)
	}
	return nil
}
