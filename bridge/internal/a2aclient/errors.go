package a2aclient

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/httpclient"
	"github.com/agentbridge/agentbridge/internal/netguard"
	"github.com/agentbridge/agentbridge/internal/oauthclient"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Errors that the methods of [Tracker] wrap.
var (
	ErrTooLarge     = errors.New("the response is larger than the limit (--max-message)")
	ErrTaskNotFound = errors.New("the agent does not have the task")
)

// transportError is a failure between us and the agent, which may have received
// the request unless [wasNotSent] says otherwise.
type transportError struct {
	error
	retryable  bool
	retryAfter time.Duration
}

func newTransportError(err error) error {
	return &transportError{error: err, retryable: httpclient.IsRetryable(err)}
}

func (e *transportError) Unwrap() error { return e.error }

func isTransportError(err error) bool {
	_, ok := errors.AsType[*transportError](err)
	return ok
}

// isRetryable reports whether the same request might succeed later.
func isRetryable(err error) bool {
	e, ok := errors.AsType[*transportError](err)
	return ok && e.retryable
}

// findRetryAfter returns the delay that the agent asked for with err, or 0.
func findRetryAfter(err error) time.Duration {
	if e, ok := errors.AsType[*transportError](err); ok {
		return e.retryAfter
	}
	return 0
}

// unsupportedError is the agent's statement that it has no such path, method or
// version. It has not executed the request, so another endpoint may be tried.
type unsupportedError struct {
	error
	noRoute bool // HTTP 404 or 405
}

// isUnreachable reports whether no connection could be made.
func isUnreachable(err error) bool {
	op, isNetwork := errors.AsType[*net.OpError](err)
	_, blocked := errors.AsType[*netguard.RefusedError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return blocked || untrusted || isNetwork && (op.Op == "dial" || op.Op == "proxyconnect")
}

// wasNotSent reports whether a request failed for lack of a connection or a token.
func wasNotSent(err error) bool {
	_, noToken := errors.AsType[*oauthclient.Error](err)
	return noToken || isUnreachable(err)
}

func isAuthFailure(status int) bool {
	return status == http.StatusUnauthorized || status == http.StatusForbidden
}

func isMissingRoute(status int) bool {
	return status == http.StatusNotFound || status == http.StatusMethodNotAllowed
}

// isTemporary excludes 500, with which SDKs report an agent's own errors.
func isTemporary(status int) bool {
	return status != http.StatusInternalServerError && httpclient.IsRetryableStatus(status)
}

// newStatusError returns the error for an HTTP status, or for the equivalent of a
// gRPC one. detail is the agent's text, and may be empty.
func (c *Client) newStatusError(resp *http.Response, status int, detail string) error {
	text := fmt.Sprintf("HTTP %d %s", status, http.StatusText(status))
	switch sent := resp.Request; {
	case isAuthFailure(status) && sent != nil && !netguard.SameOrigin(sent.URL, c.url):
		origin := httpclient.Origin(sent.URL)
		if strings.EqualFold(sent.URL.Hostname(), c.url.Hostname()) {
			return fmt.Errorf("%s at %s, which is sent no credentials except those of --header '%[2]s=Name: value'", text, origin)
		}
		return fmt.Errorf("%s at %s, which is sent no credentials because it is not the configured origin", text, origin)
	case detail != "":
		text += fmt.Sprintf(": %.200q", c.newRedactor(sent).String(detail))
	}
	retryAfter := httpclient.ParseRetryAfter(resp.Header)
	switch {
	case isAuthFailure(status):
		return errors.New(text + "; give a valid credential with --header")
	case !isTemporary(status):
		return errors.New(text)
	case retryAfter > 0:
		text += fmt.Sprintf(" (retry after %s)", retryAfter)
	}
	return &transportError{error: errors.New(text), retryable: true, retryAfter: retryAfter}
}

// convertHTTPError returns the error for a response whose status is not 2xx.
func (r *agentRequest) convertHTTPError(resp *http.Response, body []byte) error {
	status := resp.StatusCode
	valid, invalid := jsonrpc.Validate(body)
	var rpcErr *jsonrpc.Error
	if invalid == nil {
		rpcErr = r.findError(valid)
	}
	var detail string
	switch {
	case isAuthFailure(status): // the body may repeat a credential too short to be redacted
	case rpcErr != nil && !isTemporary(status) && (rpcErr.Code != jsonrpc.CodeInternal || r.endpoint.binding == a2a.BindingJSONRPC):
		return r.convertRPCError(rpcErr)
	case invalid == nil && status == http.StatusNotFound && r.endpoint.dialect == a2a.V03Proto &&
		r.params.TaskID != nil && jsonrpc.IsString(jsonrpc.Get(valid, "message")): // the Python SDK sends no code
		return ErrTaskNotFound
	case rpcErr != nil && rpcErr.Message != "":
		detail = rpcErr.Message
	case !httpclient.HasContentType(resp, "text/html"):
		detail = strings.TrimSpace(string(body))
	}
	err := r.client.newStatusError(resp, status, detail)
	if isMissingRoute(status) {
		return &unsupportedError{error: err, noRoute: true}
	}
	return err
}

// findError returns the error in a valid JSON body or stream item, or nil.
func (r *agentRequest) findError(item []byte) *jsonrpc.Error {
	if r.endpoint.binding == a2a.BindingHTTP {
		return a2a.ReadHTTPError(item)
	}
	if raw := jsonrpc.Get(item, "error"); jsonrpc.IsObject(raw) {
		return (&jsonrpc.Message{Kind: jsonrpc.Response, Error: raw}).Err()
	}
	return nil
}

// convertRPCError returns a plain error, so that no caller relays the agent's code.
func (r *agentRequest) convertRPCError(rpcErr *jsonrpc.Error) error {
	redactor := r.client.newRedactor(r.sent)
	detail := fmt.Sprintf("%.1000s", redactor.String(rpcErr.Message))
	// SDKs put the cause of "Internal error" here. An ErrorInfo only repeats the code.
	if data := rpcErr.Data; data != nil && !jsonrpc.IsNull(data) && !strings.Contains(string(data), "google.rpc.ErrorInfo") {
		detail += fmt.Sprintf(" (%.1000s)", redactor.Bytes(data))
	}
	err := fmt.Errorf("error %d: %s", rpcErr.Code, detail)
	switch code := rpcErr.Code; {
	case code == a2a.CodeTaskNotFound:
		return fmt.Errorf("%w: %s", ErrTaskNotFound, detail)
	case r.receivedEvent:
	case code == jsonrpc.CodeMethodNotFound, code == a2a.CodeVersion,
		// Agents that predate versioned cards use this code for an unknown method.
		code == jsonrpc.CodeInvalidRequest && r.endpoint.unversioned,
		code == a2a.CodeUnsupported && r.params.Op == a2a.Stream && strings.Contains(strings.ToLower(rpcErr.Message), "stream"):
		return &unsupportedError{error: err}
	}
	return err
}
