package a2a

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// The error codes that A2A adds to JSON-RPC's.
const (
	CodeTaskNotFound      = -32001
	CodeNotCancelable     = -32002
	CodeNoPush            = -32003
	CodeUnsupported       = -32004
	CodeContentType       = -32005
	CodeInvalidResponse   = -32006
	CodeNoExtendedCard    = -32007
	CodeExtensionRequired = -32008
	CodeVersion           = -32009
)

// errorMapping is the HTTP+JSON and gRPC form of an error (1.0.1, sections 5.4 and 11.6).
type errorMapping struct {
	status            int
	rpcStatus, reason string
}

var errorMappings = map[int]errorMapping{
	CodeTaskNotFound:           {http.StatusNotFound, "NOT_FOUND", "TASK_NOT_FOUND"},
	CodeNotCancelable:          {http.StatusBadRequest, "FAILED_PRECONDITION", "TASK_NOT_CANCELABLE"},
	CodeNoPush:                 {http.StatusBadRequest, "FAILED_PRECONDITION", "PUSH_NOTIFICATION_NOT_SUPPORTED"},
	CodeUnsupported:            {http.StatusBadRequest, "FAILED_PRECONDITION", "UNSUPPORTED_OPERATION"},
	CodeContentType:            {http.StatusBadRequest, "INVALID_ARGUMENT", "CONTENT_TYPE_NOT_SUPPORTED"},
	CodeInvalidResponse:        {http.StatusInternalServerError, "INTERNAL", "INVALID_AGENT_RESPONSE"},
	CodeNoExtendedCard:         {http.StatusBadRequest, "FAILED_PRECONDITION", "EXTENDED_AGENT_CARD_NOT_CONFIGURED"},
	CodeExtensionRequired:      {http.StatusBadRequest, "FAILED_PRECONDITION", "EXTENSION_SUPPORT_REQUIRED"},
	CodeVersion:                {http.StatusBadRequest, "FAILED_PRECONDITION", "VERSION_NOT_SUPPORTED"},
	jsonrpc.CodeParse:          {http.StatusBadRequest, "INVALID_ARGUMENT", "PARSE_ERROR"},
	jsonrpc.CodeInvalidRequest: {http.StatusBadRequest, "INVALID_ARGUMENT", "INVALID_REQUEST"},
	jsonrpc.CodeInvalidParams:  {http.StatusBadRequest, "INVALID_ARGUMENT", "INVALID_PARAMS"},
	jsonrpc.CodeMethodNotFound: {http.StatusNotFound, "NOT_FOUND", "METHOD_NOT_FOUND"},
	jsonrpc.CodeInternal:       {http.StatusInternalServerError, "INTERNAL", "INTERNAL_ERROR"},
}

func findErrorMapping(code int) errorMapping {
	return cmp.Or(errorMappings[code], errorMappings[jsonrpc.CodeInternal])
}

// NewInvalidParamError returns the error for a bad parameter, given its path in the request.
// Its data is a google.rpc.BadRequest.
func NewInvalidParamError(field, format string, args ...any) *jsonrpc.Error {
	e := jsonrpc.Errorf(jsonrpc.CodeInvalidParams, format, args...)
	e.Data = fmt.Appendf(nil, `{"@type":"type.googleapis.com/google.rpc.BadRequest","fieldViolations":[{"field":%s,"description":%s}]}`,
		jsonrpc.String(field), jsonrpc.String(e.Message))
	return e
}

// buildErrorDetails lists an error's ErrorInfo, and the data that [NewInvalidParamError] gave it.
func buildErrorDetails(e *jsonrpc.Error) []byte {
	list := []byte(`[{"@type":"type.googleapis.com/google.rpc.ErrorInfo","reason":"` + findErrorMapping(e.Code).reason + `","domain":"a2a-protocol.org"},`)
	return closeJSON(append(list, e.Data...), ']')
}

// AppendError appends the JSON-RPC response that carries e in dialect d.
func AppendError(dst, id []byte, e *jsonrpc.Error, d Dialect) []byte {
	sent := &jsonrpc.Error{Code: e.Code, Message: e.Message}
	if d == V1 {
		sent.Data = buildErrorDetails(e)
	}
	return jsonrpc.AppendError(dst, id, sent)
}

// AppendHTTPError appends the HTTP+JSON body for e, and returns its status.
func AppendHTTPError(dst []byte, e *jsonrpc.Error) (body []byte, status int) {
	f := findErrorMapping(e.Code)
	return f.appendStatus(dst, e.Message, buildErrorDetails(e)), f.status
}

var rpcStatuses = map[int]string{
	http.StatusBadRequest:                  "INVALID_ARGUMENT",
	http.StatusUnauthorized:                "UNAUTHENTICATED",
	http.StatusForbidden:                   "PERMISSION_DENIED",
	http.StatusNotFound:                    "NOT_FOUND",
	http.StatusMethodNotAllowed:            "UNIMPLEMENTED",
	http.StatusRequestTimeout:              "DEADLINE_EXCEEDED",
	http.StatusRequestEntityTooLarge:       "RESOURCE_EXHAUSTED",
	http.StatusTooManyRequests:             "RESOURCE_EXHAUSTED",
	http.StatusRequestHeaderFieldsTooLarge: "RESOURCE_EXHAUSTED",
	http.StatusServiceUnavailable:          "UNAVAILABLE",
}

// AppendHTTPFailure appends the HTTP+JSON body for a failure that is none of
// A2A's own errors, and so has only its HTTP status to name it.
func AppendHTTPFailure(dst []byte, status int, message string) []byte {
	return errorMapping{status: status, rpcStatus: cmp.Or(rpcStatuses[status], "INTERNAL")}.appendStatus(dst, message, nil)
}

// appendStatus appends a google.rpc.Status.
func (f errorMapping) appendStatus(dst []byte, message string, details []byte) []byte {
	dst = fmt.Appendf(dst, `{"error":{"code":%d,"status":%q,"message":%s,`, f.status, f.rpcStatus, jsonrpc.String(message))
	return append(closeJSON(appendMember(dst, `"details":`, details), '}'), '}')
}

// ReadHTTPError returns the error in an HTTP+JSON body or stream item, which
// is valid JSON, or nil if it holds none. One that gives no reason that A2A
// defines has the code [jsonrpc.CodeInternal].
func ReadHTTPError(body []byte) *jsonrpc.Error {
	status := jsonrpc.Get(body, "error")
	if code, err := strconv.Atoi(string(jsonrpc.Get(body, "code"))); err == nil && code < 0 {
		// The JavaScript SDK for 0.3 sends a bare JSON-RPC error object.
		return &jsonrpc.Error{Code: code, Message: string(jsonrpc.Text(jsonrpc.Get(body, "message")))}
	}
	if !jsonrpc.IsObject(status) {
		return nil
	}
	e := &jsonrpc.Error{Code: jsonrpc.CodeInternal, Message: string(jsonrpc.Text(jsonrpc.Get(status, "message")))}
	for detail := range jsonrpc.Elements(jsonrpc.Get(status, "details")) {
		e.Code = cmp.Or(FindErrorCode(string(jsonrpc.Text(jsonrpc.Get(detail, "reason")))), e.Code)
	}
	return e
}

// FindErrorCode returns the JSON-RPC code for the reason of a
// google.rpc.ErrorInfo, or 0 if A2A defines no such reason.
func FindErrorCode(reason string) int {
	for code, mapping := range errorMappings {
		if mapping.reason == reason {
			return code
		}
	}
	return 0
}
