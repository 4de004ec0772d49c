package a2agrpc

import (
	v03 "github.com/a2aproject/a2a-go/a2apb"
	"google.golang.org/protobuf/proto"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// v03Methods lists the RPCs of A2A 0.3 that a client uses.
var v03Methods = []Method{
	newMethod[*v03.SendMessageRequest, *v03.SendMessageResponse](a2a.Send, v03.A2AService_SendMessage_FullMethodName),
	newMethod[*v03.SendMessageRequest, *v03.StreamResponse](a2a.Stream, v03.A2AService_SendStreamingMessage_FullMethodName),
	newMethod[*v03.GetTaskRequest, *v03.Task](a2a.Get, v03.A2AService_GetTask_FullMethodName),
	newMethod[*v03.CancelTaskRequest, *v03.Task](a2a.Cancel, v03.A2AService_CancelTask_FullMethodName),
	newMethod[*v03.TaskSubscriptionRequest, *v03.StreamResponse](a2a.Subscribe, v03.A2AService_TaskSubscription_FullMethodName),
}

// EncodeRequest returns the request message for a send, stream, get, cancel or
// subscribe in [a2a.V1] or [a2a.V03Proto].
func EncodeRequest(r *a2a.Request, d a2a.Dialect) (proto.Message, error) {
	params := r.AppendParams(nil, d)
	if message := jsonrpc.Get(params, "message"); message != nil && d == a2a.V03Proto {
		// The Go SDK's schema names field 5 "parts", where the specification's has "content".
		params = jsonrpc.AppendSpliced(nil, params, jsonrpc.Edit{Old: message, New: jsonrpc.AppendObject(nil, message,
			jsonrpc.Member{Key: "content"}, jsonrpc.Member{Key: "parts", Value: jsonrpc.Get(message, "content")})})
	}
	m := FindMethod(r.Op, d).NewRequest()
	return m, FromJSON(params, m)
}
