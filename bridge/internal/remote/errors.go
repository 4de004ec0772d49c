package remote

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/agentbridge/agentbridge/internal/httpclient"
	"github.com/agentbridge/agentbridge/internal/oauthclient"
	"github.com/agentbridge/agentbridge/internal/sse"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

var (
	errNotMCP      = errors.New("the URL is not that of an MCP server")
	errTooLarge    = errors.New("a message from the server is over the limit (--max-message)")
	errStreamEnded = errors.New("the server ended the stream")
)

// httpError is an HTTP response that has no result.
type httpError struct {
	status     int
	reason     string         // from the body, if that is plain text or a JSON-RPC error
	rpcError   *jsonrpc.Error // or nil
	retryAfter time.Duration
}

// readHTTPError reads and closes a response.
func readHTTPError(resp *http.Response) *httpError {
	const maxBody, maxReason = 64 << 10, 200
	defer resp.Body.Close()
	e := &httpError{status: resp.StatusCode, retryAfter: httpclient.ParseRetryAfter(resp.Header)}
	if httpclient.HasContentType(resp, sse.ContentType) {
		return e // it might never end
	}
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxBody)) // the status is enough
	body = httpclient.NewRedactor(resp.Request).Bytes(body)
	var m jsonrpc.Message
	switch {
	case m.Parse(body) == nil && jsonrpc.Get(m.Error, "code") != nil:
		e.rpcError = m.Err()
		e.reason = e.rpcError.Message
	case !httpclient.HasContentType(resp, "text/html"):
		e.reason = strings.TrimSpace(string(body[:min(len(body), maxReason)]))
	}
	return e
}

// asHTTPError returns the [*httpError] in err, or nil.
func asHTTPError(err error) *httpError {
	e, _ := errors.AsType[*httpError](err)
	return e
}

func (e *httpError) Error() string {
	text := fmt.Sprintf("the server responded with HTTP %d %s", e.status, http.StatusText(e.status))
	if e.reason != "" {
		text += fmt.Sprintf(": %q", e.reason)
	}
	if e.status == http.StatusUnauthorized {
		text += "; check the credentials (--header, --client-id)"
	}
	return text
}

// Retryable implements [httpclient.RetryClassifier]. A server responds with 409
// until it notices that a stream's previous connection has closed.
func (e *httpError) Retryable() bool {
	return httpclient.IsRetryableStatus(e.status) || e.status == http.StatusConflict
}

func (e *httpError) rpcCode() int { return cmp.Or(e.rpcError, new(jsonrpc.Error)).Code }

// callError returns the error that a rejected call ends with.
func (e *httpError) callError() error {
	switch {
	case e.rpcError != nil && e.status != http.StatusUnauthorized:
		return e.rpcError
	case e.status >= http.StatusInternalServerError && e.status != http.StatusServiceUnavailable:
		return newUnknownOutcomeError(e)
	}
	return e
}

func hasStatus(err error, status int) bool {
	e := asHTTPError(err)
	return e != nil && e.status == status
}

// isSessionExpired reports whether the server does not know the session that a
// request on r named. The specification says 404; servers modelled on the
// TypeScript SDK's examples say 400, with a text about the session.
func isSessionExpired(err error, r *route) bool {
	e := asHTTPError(err)
	if e == nil || r.sessionID == "" && !r.httpSSE {
		return false
	}
	return e.status == http.StatusNotFound && e.rpcCode() != jsonrpc.CodeMethodNotFound ||
		e.status == http.StatusBadRequest && unknownSession.MatchString(e.reason)
}

var unknownSession = regexp.MustCompile(`(?i)(invalid|unknown|no valid|expired|missing|no transport found for) session|session( id)? (not found|expired)|server not initialized`)

// isRetryable reports whether the same request might succeed later.
func isRetryable(err error) bool {
	return httpclient.IsRetryable(err) && !errors.Is(err, errTooLarge)
}

func isOAuthError(err error) bool {
	_, ok := errors.AsType[*oauthclient.Error](err)
	return ok
}

func newUnknownOutcomeError(cause error) error {
	return jsonrpc.Errorf(jsonrpc.CodeInternal, "the call may have run, but its response did not arrive: %v", cause)
}

func (s *Server) newUnreachableError(cause error) error {
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](cause); untrusted {
		return fmt.Errorf("cannot trust %s (--upstream-ca): %w", s.url.Host, cause)
	}
	return fmt.Errorf("cannot reach %s: %w", s.url.Host, cause)
}
