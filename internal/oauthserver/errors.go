package oauthserver

import (
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/goccy/go-json"
	"github.com/valyala/fasthttp"
	"github.com/zitadel/oidc/v3/pkg/oidc"
)

// protocolError is an error response of RFC 6749, with its HTTP status.
type protocolError struct {
	status int
	body   *oidc.Error
}

// The error codes that package oidc lacks.
const (
	codeUnsupportedResponseType = "unsupported_response_type"
	codeInvalidRedirectURI      = "invalid_redirect_uri"
	codeInvalidClientMetadata   = "invalid_client_metadata"
	codeTemporarilyUnavailable  = "temporarily_unavailable"
)

// toProtocolError treats an error that is no [*oidc.Error] as a failure of the
// store, whose text is for the log alone.
func toProtocolError(err error) *protocolError {
	e, ok := errors.AsType[*oidc.Error](err)
	if !ok {
		e = &oidc.Error{ErrorType: codeTemporarilyUnavailable, Description: "the store is unavailable; the bridge's log has the cause"}
	}
	body := &oidc.Error{ErrorType: e.ErrorType, Description: strings.Map(toDescriptionRune, e.Description)}
	switch e.ErrorType {
	case codeTemporarilyUnavailable:
		return &protocolError{http.StatusServiceUnavailable, body}
	case oidc.InvalidClient:
		return &protocolError{http.StatusUnauthorized, body}
	}
	return &protocolError{http.StatusBadRequest, body}
}

// toDescriptionRune keeps error_description within its character set (RFC 6749,
// section 5.2).
func toDescriptionRune(r rune) rune {
	switch {
	case r == '"':
		return '\''
	case r < ' ' || r > '~' || r == '\\':
		return '?'
	}
	return r
}

func writeJSONError(req *fasthttp.RequestCtx, e *protocolError) error {
	if e.status == http.StatusUnauthorized {
		req.Response.Header.Set(fasthttp.HeaderWWWAuthenticate, `Basic realm="bridge"`)
	}
	return writeJSON(req, e.status, e.body)
}

func writeJSON[T any](req *fasthttp.RequestCtx, status int, body T) error {
	req.SetStatusCode(status)
	req.SetContentType("application/json")
	return json.NewEncoder(req).Encode(body)
}

// parseParams reads a query or a form. Only resource may be repeated (RFC 6749,
// section 3.1; RFC 8707).
func parseParams(encoded []byte) (url.Values, error) {
	params, err := url.ParseQuery(string(encoded))
	if err != nil {
		return nil, oidc.ErrInvalidRequest().WithDescription("the parameters are not valid application/x-www-form-urlencoded")
	}
	for name, values := range params {
		if len(values) > 1 && name != "resource" {
			return nil, oidc.ErrInvalidRequest().WithDescription("the parameter %.40q is repeated", name)
		}
	}
	return params, nil
}
