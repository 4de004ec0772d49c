package auth

import (
	"errors"
	"fmt"
	"strings"

	"github.com/valyala/fasthttp"

	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// bearerError is an error with the status and code of RFC 6750, section 3.1. Its
// reason goes to the client and the log, and so never quotes a credential.
type bearerError struct {
	status       int
	code, reason string
}

func (e *bearerError) Error() string { return e.reason }

var (
	errNoCredential      = &bearerError{fasthttp.StatusUnauthorized, "", httpserve.ErrNoCredential.Error()}
	errInsufficientScope = &bearerError{fasthttp.StatusForbidden, "insufficient_scope", "the credential lacks a scope"}
	errMalformedHeader   = &bearerError{fasthttp.StatusBadRequest, "invalid_request", "send one Authorization header, with one token: Bearer TOKEN"}
)

func newInvalidTokenError(format string, args ...any) error {
	return &bearerError{fasthttp.StatusUnauthorized, "invalid_token", fmt.Sprintf(format, args...)}
}

// rejectRequest logs err, sets the challenge, and returns the error to respond
// with. An err that is no [*bearerError] means that the token could not be
// checked, which is no reason for a client to discard it.
func (a *Authenticator) rejectRequest(ctx *fasthttp.RequestCtx, err error, extraScopes ...string) error {
	status, reason := fasthttp.StatusServiceUnavailable, "the token cannot be checked now, as its issuer is not available"
	if e, ok := errors.AsType[*bearerError](err); ok {
		at := endpointOf(ctx.Path())
		scopes := strings.Join(append(a.scopes.listRequired(at, nil), extraScopes...), " ")
		if e == errInsufficientScope {
			err = fmt.Errorf("%w; needed: %s", err, scopes)
		}
		status, reason = e.status, err.Error()
		ctx.Response.Header.Set(fasthttp.HeaderWWWAuthenticate, a.formatChallenge(ctx, e.code, scopes, at))
	} else {
		ctx.Response.Header.Set(fasthttp.HeaderRetryAfter, fmt.Sprint(refetchInterval.Seconds()))
	}
	cause := jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, "%s", reason)
	// A request with no credential is how a client learns where to get one.
	if errors.Is(err, errNoCredential) {
		return httpserve.NewError(status, nil, errors.Join(cause, httpserve.ErrNoCredential))
	}
	if a.logLimiter.Allow() {
		a.opts.Logger.Warn("rejected a request", "status", status, "reason", err, "from", ctx.RemoteAddr().String())
	}
	return httpserve.NewError(status, nil, cause)
}

func (a *Authenticator) formatChallenge(ctx *fasthttp.RequestCtx, code, scopes string, at endpoint) string {
	var params []string
	addParam := func(name, value string) {
		if value != "" {
			params = append(params, fmt.Sprintf("%s=%q", name, value))
		}
	}
	addParam("error", code)
	if issuer, _ := a.describeIssuer(ctx); issuer != "" {
		addParam("resource_metadata", httpserve.BaseURL(ctx)+metadataPath+at.escapedPath())
	} else {
		addParam("realm", "bridge")
	}
	addParam("scope", scopes)
	return "Bearer " + strings.Join(params, ", ")
}
