package httpclient

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/agentbridge/agentbridge/internal/redact"
)

const (
	// minSecretLength keeps values such as "1" and "true" from being redacted everywhere.
	minSecretLength = 6
	// maxWordLength is the longest part of a URL that may be an ordinary word.
	maxWordLength = 15
)

// NewRedactor returns a redactor of the secrets in a request's URL and headers,
// for text from the server that goes into an error or a log. Pass
// [http.Response.Request], which has the headers that the transport added.
// For a nil request it returns the nil redactor.
func NewRedactor(sent *http.Request) *redact.Redactor {
	if sent == nil {
		return nil
	}
	return redact.New(slices.Concat(HeaderSecrets(sent.Header), URLSecrets(sent.URL))...)
}

// HeaderSecrets returns the values of all headers but the protocols' own,
// without a scheme such as Bearer. It includes each cookie and a Basic password.
func HeaderSecrets(header http.Header) []redact.Secret {
	var secrets []redact.Secret
	for name, values := range header {
		if isProtocolHeader(name) {
			continue
		}
		for _, value := range values {
			secrets = appendSecret(secrets, value[strings.LastIndexByte(value, ' ')+1:])
		}
	}
	request := http.Request{Header: header}
	for _, cookie := range request.Cookies() {
		secrets = appendSecret(secrets, cookie.Value)
	}
	_, password, _ := request.BasicAuth()
	return appendSecret(secrets, password)
}

func isProtocolHeader(name string) bool {
	switch name {
	case "Accept", "Accept-Encoding", "Cache-Control", "Content-Type", "Idempotency-Key", "If-None-Match",
		"Last-Event-Id", "Traceparent", "Tracestate", "User-Agent", "X-A2a-Extensions":
		return true
	}
	return strings.HasPrefix(name, "Mcp-") || strings.HasPrefix(name, "A2a-")
}

var urlPart = regexp.MustCompile(`[/?&=][^/?&=]+`)

// URLSecrets returns the password, the path segments and the query fields of u.
// A short part keeps its delimiter, so that the path /message does not redact
// the word "message".
func URLSecrets(u *url.URL) []redact.Secret {
	password, _ := u.User.Password()
	secrets := appendSecret(nil, password)
	for _, part := range urlPart.FindAllString(u.RequestURI(), -1) {
		if len(part[1:]) > maxWordLength {
			part = part[1:]
		}
		secrets = appendSecret(secrets, part)
		if decoded, _ := url.PathUnescape(part); decoded != part {
			secrets = appendSecret(secrets, decoded)
		}
	}
	return secrets
}

func appendSecret(secrets []redact.Secret, value string) []redact.Secret {
	if len(value) < minSecretLength {
		return secrets
	}
	return append(secrets, redact.Secret{Value: value})
}

// describeTarget returns a redirect's target for an error message, without its
// query and without the long parts of the original URL, which it may repeat.
func describeTarget(target, original *url.URL) string {
	secrets := slices.DeleteFunc(URLSecrets(original), func(s redact.Secret) bool { return s.Value[0] == '/' })
	return Origin(target) + redact.New(secrets...).String(target.EscapedPath())
}
