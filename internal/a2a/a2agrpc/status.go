package a2agrpc

import (
	"cmp"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// NewStatus returns the gRPC status for an error body of HTTP+JSON, as
// [a2a.AppendHTTPError] and [a2a.AppendHTTPFailure] write it.
func NewStatus(body []byte) *status.Status {
	object := jsonrpc.Get(body, "error")
	s := &status.Status{
		Code:    cmp.Or(code.Code_value[string(jsonrpc.Text(jsonrpc.Get(object, "status")))], int32(code.Code_INTERNAL)),
		Message: string(jsonrpc.Text(jsonrpc.Get(object, "message"))),
	}
	for element := range jsonrpc.Elements(jsonrpc.Get(object, "details")) {
		detail := new(anypb.Any)
		if FromJSON(element, detail) == nil {
			s.Details = append(s.Details, detail)
		}
	}
	return s
}

// fallbackCodes are the JSON-RPC codes of statuses that have no ErrorInfo, which
// 0.3 did not define.
var fallbackCodes = map[code.Code]int{
	code.Code_NOT_FOUND:        a2a.CodeTaskNotFound,
	code.Code_UNIMPLEMENTED:    jsonrpc.CodeMethodNotFound,
	code.Code_INVALID_ARGUMENT: jsonrpc.CodeInvalidParams,
}

// ReadStatus returns the A2A error in a status that is not OK. One that A2A does
// not define has the code [jsonrpc.CodeInternal].
func ReadStatus(s *status.Status) *jsonrpc.Error {
	e := &jsonrpc.Error{Code: cmp.Or(fallbackCodes[code.Code(s.GetCode())], jsonrpc.CodeInternal), Message: s.GetMessage()}
	for _, detail := range s.GetDetails() {
		var info errdetails.ErrorInfo
		if detail.UnmarshalTo(&info) == nil {
			e.Code = cmp.Or(a2a.FindErrorCode(info.GetReason()), e.Code)
		}
	}
	return e
}
