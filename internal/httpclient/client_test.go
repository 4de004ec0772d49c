package httpclient

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/internal/netguard"
)

// handlerTransport serves every origin in memory.
type handlerTransport http.HandlerFunc

func (h handlerTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	h(recorder, req)
	resp := recorder.Result()
	resp.Request = req
	return resp, nil
}

// echoTransport redirects to the query's "to", sets its "cookie", and otherwise
// echoes the credentials that it received.
var echoTransport = handlerTransport(func(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	w.Header()["Set-Cookie"] = query["cookie"]
	switch {
	case query.Has("to"):
		http.Redirect(w, r, query.Get("to"), http.StatusTemporaryRedirect)
	case r.URL.Path == "/loop":
		http.Redirect(w, r, "/loop", http.StatusTemporaryRedirect)
	case strings.HasPrefix(r.URL.Path, "/moved"):
		http.Redirect(w, r, "/new"+r.URL.Path, http.StatusFound)
	default:
		_, _ = io.WriteString(w, r.Header.Get("Authorization")+r.Header.Get("Cookie")+r.Referer())
	}
})

func sendRequest(t *testing.T, client *http.Client, method, target, authorization string) string {
	t.Helper()
	req, _ := http.NewRequestWithContext(t.Context(), method, target, strings.NewReader("body"))
	req.Header.Set("Authorization", authorization)
	resp, err := DoWithIdleTimeout(client, req, 0)
	if err != nil {
		if !errors.Is(err, ErrRedirect) || IsRetryable(err) {
			t.Errorf("%s: unexpected class of error: %v", target, err)
		}
		return strings.TrimPrefix(err.Error(), "redirect not followed: ")
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return string(body)
}

func TestRedirectPolicy(t *testing.T) {
	for _, c := range []struct {
		confidential         bool
		method, target, want string
	}{
		{false, "POST", "https://a.test/?to=/b", "key"},
		{false, "POST", "https://a.test/?to=https://a.test:8443/", ""},
		{false, "POST", "https://a.test/?to=https://sub.a.test/", ""},
		{false, "POST", "https://a.test/?to=http://a.test/", "HTTP 307 to http://a.test/ is not encrypted"},
		{false, "GET", "http://a.test/?to=https://a.test/?to=http://a.test/", "HTTP 307 to http://a.test/ is not encrypted"},
		{false, "GET", "https://a.test/loop", "HTTP 307 to https://a.test/loop exceeds the limit of 10 redirects"},
		{false, "POST", "https://a.test/moved/0123456789abcdef", "HTTP 302 to https://a.test/new/moved/[redacted] would drop the request body; use that URL directly"},
		{true, "GET", "https://a.test/?to=https://b.test/", ""},
		{true, "POST", "https://a.test/?to=https://b.test/", "HTTP 307 to https://b.test/ would send credentials to another origin"},
		{true, "GET", "http://localhost/?to=http://b.test/", "HTTP 307 to http://b.test/ is not encrypted"},
	} {
		if got := sendRequest(t, New(echoTransport, Options{Confidential: c.confidential}), c.method, c.target, "key"); got != c.want {
			t.Errorf("%s %s: got %q, want %q", c.method, c.target, got, c.want)
		}
	}
}

func TestCookiesReturnToTheirOriginOnly(t *testing.T) {
	origin, _ := url.Parse("https://www.a.test")
	transport := netguard.WithHeader(origin, http.Header{"Cookie": {"own=1"}}, echoTransport)
	client := New(transport, Options{Cookies: true})
	sendRequest(t, client, "GET", "https://www.a.test/?cookie="+url.QueryEscape("node=7; Domain=a.test"), "")
	for target, want := range map[string]string{"https://www.a.test/x": "own=1; node=7", "https://www.a.test:8443": "", "https://b.a.test": ""} {
		if got := sendRequest(t, client, "GET", target, ""); got != want {
			t.Errorf("%s received %q, want %q", target, got, want)
		}
	}
	for i := range 2 * maxCookiesPerOrigin {
		sendRequest(t, client, "GET", fmt.Sprintf("https://c.test/?cookie=c%d=1", i), "")
	}
	if got := strings.Count(sendRequest(t, client, "GET", "https://c.test", ""), "="); got != maxCookiesPerOrigin {
		t.Errorf("the jar holds %d cookies", got)
	}
}

func TestParseRetryAfter(t *testing.T) {
	for value, want := range map[string]time.Duration{
		"": 0, "-1": 0, "7": 7 * time.Second, "Thu, 01 Jan 2026 00:01:00 GMT": time.Minute, "Wed, 01 Jan 2025 00:00:00 GMT": 0,
	} {
		if got := ParseRetryAfter(http.Header{"Retry-After": {value}, "Date": {"Thu, 01 Jan 2026 00:00:00 GMT"}}); got != want {
			t.Errorf("%q: got %v, want %v", value, got, want)
		}
	}
}

func TestRedactorKnowsTheRequestSecrets(t *testing.T) {
	req := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "https://a.test/message?key=a%2Fb-123", nil)
	req.SetBasicAuth("user", "password1")
	req.Header.Set("Cookie", "a=cookie-1; b=2")
	req.Header.Set("Content-Type", "application/json")
	got := NewRedactor(req).String("message application/json key=a/b-123 password1 cookie-1 " + req.Header.Get("Authorization"))
	if want := "message application/json key[redacted] [redacted] [redacted] Basic [redacted]"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestIdleTimeout(t *testing.T) {
	const timeout = 10 * time.Second
	for path, want := range map[string]error{"/no-headers": ErrIdleTimeout, "/stall": ErrIdleTimeout, "/slow": nil} {
		synctest.Test(t, func(t *testing.T) {
			server := httptest.NewTestServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				for i := 0; i < 5 && path != "/no-headers"; i++ {
					_, _ = io.WriteString(w, ".")
					_ = http.NewResponseController(w).Flush()
					time.Sleep(timeout / 2)
				}
				if path != "/slow" {
					<-r.Context().Done()
				}
			}))
			req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://example.com"+path, bytes.NewReader(make([]byte, 1<<20)))
			resp, err := DoWithIdleTimeout(server.Client(), req, timeout)
			if err == nil {
				defer resp.Body.Close()
				time.Sleep(timeout + time.Second) // a slow caller is not an idle connection
				_, err = io.ReadAll(resp.Body)
			}
			if !errors.Is(err, want) {
				t.Errorf("%s: got %v, want %v", path, err, want)
			}
		})
	}
}
