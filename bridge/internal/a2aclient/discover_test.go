package a2aclient

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/a2a/a2atest"
)

// newRoutedAgent returns the transport to an agent at agent.example, which serves
// its card and its endpoint at exactly the given escaped paths.
func newRoutedAgent(t *testing.T, cardPath, endpointPath, cardURL string) http.RoundTripper {
	transport := httptest.NewTestServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.EscapedPath(); {
		case r.Method == http.MethodGet && path == cardPath:
			fmt.Fprint(w, strings.Replace(a2atest.PollingCard, "$URL/rpc", cardURL, 1))
		case r.Method == http.MethodPost && path == endpointPath:
			fmt.Fprintf(w, `{"result":%s}`, completedTask)
		case path == cardPath:
			w.WriteHeader(http.StatusMethodNotAllowed)
		default:
			http.NotFound(w, r)
		}
	})).Client().Transport
	return roundTripFunc(func(r *http.Request) (*http.Response, error) {
		if r.URL.Host != "agent.example" {
			return nil, errRefused
		}
		return transport.RoundTrip(r)
	})
}

const runtimePath = "/runtimes/arn%3Aaws%3Aruntime%2Fshop/invocations"

func TestEscapesInThePathArePreserved(t *testing.T) {
	for _, cardURL := range []string{"http://agent.example" + runtimePath + "/", ""} {
		transport := newRoutedAgent(t, runtimePath+a2a.CardPath, runtimePath+"/", cardURL)
		for _, suffix := range []string{"", "/", "/?qualifier=DEFAULT", a2a.CardPath} {
			expectText(t, sendMessage(t, newClient(t, Options{URL: "http://agent.example" + runtimePath + suffix, Transport: transport})), "done")
		}
	}
}

func TestWrongURLInTheCard(t *testing.T) {
	for _, c := range []struct{ configuredPath, cardPath, endpointPath, cardURL string }{
		{"", a2a.CardPath, "/", "http://localhost:9000/"},
		{"", a2a.CardPath, "/a2a", "http://localhost:9000/a2a"},
		{"/shop", "/shop" + a2a.CardPath, "/shop/a2a", "http://localhost:9000/a2a"},
		{"/rpc", a2a.CardPath, "/rpc", "http://localhost:9000/"},
		{runtimePath, runtimePath + a2a.CardPath, runtimePath, "http://localhost:9000/"},
		{"", a2a.CardPath, "/", "http://agent.example" + a2a.CardPath},
	} {
		options := Options{URL: "http://agent.example" + c.configuredPath, Transport: newRoutedAgent(t, c.cardPath, c.endpointPath, c.cardURL)}
		expectText(t, sendMessage(t, newClient(t, options)), "error: ", "card names the URL "+c.cardURL, "--ignore-card-url")
		options.IgnoreCardURL = true
		expectText(t, sendMessage(t, newClient(t, options)), "done")
	}
}

func TestGRPCTargets(t *testing.T) {
	for _, c := range []struct{ configured, target, want string }{
		{"https://a.example", "grpc.a.example:8443", "https://grpc.a.example:8443"},
		{"http://a.example", "a.example:50051", "http://a.example:50051"},
		{"http://a.example", "b.example:443", "https://b.example:443"},
		{"https://a.example", "dns:///a.example:50051", "https://a.example:50051"},
		{"http://a.example", "grpcs://a.example:1", "https://a.example:1"},
		{"http://a.example:8080", "[::]:50051", "http://a.example:50051"},
	} {
		configured, _ := url.Parse(c.configured)
		got := (&Client{url: configured}).resolveURLs(a2a.Endpoint{URL: c.target, Binding: a2a.BindingGRPC}, configured)
		if fmt.Sprint(got) != "["+c.want+"]" {
			t.Errorf("%s from %s: got %v, want %s", c.target, c.configured, got, c.want)
		}
	}
}

func TestIgnoreCardURLKeepsTheGRPCPort(t *testing.T) {
	configured, _ := url.Parse("http://a.example:8080")
	c := &Client{url: configured, options: Options{IgnoreCardURL: true}}
	got := c.resolveURLs(a2a.Endpoint{URL: "localhost:50051", Binding: a2a.BindingGRPC}, configured)
	expectText(t, fmt.Sprint(got), "[http://a.example:50051 http://a.example:8080]")
}

func TestJSONIsPreferredToProtobuf(t *testing.T) {
	card := &a2a.Card{Interfaces: []a2a.Interface{{URL: "a:1", Binding: a2a.BindingGRPC}, {URL: "/rest", Binding: a2a.BindingHTTP}, {URL: "/rpc"}}}
	if got := listInterfaces(card); got[0].URL != "/rest" || got[1].URL != "/rpc" || got[2].URL != "a:1" {
		t.Errorf("got %+v", got)
	}
}

func TestCacheControl(t *testing.T) {
	for value, want := range map[string]time.Duration{
		"": 0, "public, Max-Age=60": time.Minute, "max-age=0": minCardAge, "max-age=60, no-cache": minCardAge, "no-store": minCardAge,
	} {
		if got := parseMaxAge(http.Header{"Cache-Control": {value}}); got != want {
			t.Errorf("%q: got %v, want %v", value, got, want)
		}
	}
}

// FuzzCard checks that a card yields only http and https endpoints.
func FuzzCard(f *testing.F) {
	f.Add(a2atest.StreamingCard, false)
	f.Add(`{"name":"é","url":"[::]:1/a","preferredTransport":"GRPC"}`, true)
	c := newInMemoryClient(f, a2atest.NewInMemoryAgent(f, "", nil))
	f.Fuzz(func(t *testing.T, card string, ignoreCardURL bool) {
		c.options.IgnoreCardURL = ignoreCardURL
		if c.applyCard(fetchedCard{url: c.url, body: []byte(card)}) != nil {
			return
		}
		for _, e := range c.profile.Load().endpoints {
			if !isHTTPURL(e.url) {
				t.Fatalf("got the endpoint %v", e.url)
			}
		}
	})
}
