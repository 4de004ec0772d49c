package oauthserver

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
)

// serveDocuments serves a client's document, changed by the JSON members in its query.
func serveDocuments(t *testing.T) (server *httptest.Server, requestCount *atomic.Int32) {
	requestCount = new(atomic.Int32)
	server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requestCount.Add(1)
		if r.URL.Path == "/moved" {
			http.Redirect(w, r, "/client.json", http.StatusFound)
			return
		}
		w.Header().Set("Cache-Control", r.FormValue("cache"))
		fmt.Fprintf(w, `{"client_id":"https://%s%s","client_name":"Host","redirect_uris":[%q]%s}`, r.Host, r.RequestURI, redirectURI,
			strings.ReplaceAll(r.FormValue("members"), "PADDING", strings.Repeat("x", maxDocumentSize)))
	}))
	t.Cleanup(server.Close)
	return server, requestCount
}

func TestMetadataDocuments(t *testing.T) {
	f := newFixture(t)
	server, requestCount := serveDocuments(t)
	f.documents.client.Transport = server.Client().Transport
	formatID := func(members string) string { return server.URL + "/client.json?members=" + url.QueryEscape(members) }

	// As ChatGPT's does, this document prefers a method that we lack.
	f.clientID = formatID(`,"token_endpoint_auth_method":"private_key_jwt","token_endpoint_auth_methods_supported":["none","private_key_jwt"]`)
	f.sendRequest(f.formatAuthorization(nil), "").expect(200, "Described by "+server.Listener.Addr().String())
	tokens := f.obtainTokens("s3cret-a")
	f.sendRequest(f.formatAuthorization(url.Values{"redirect_uri": {"https://other.example.com/"}}), "").expect(400)
	f.restart(Options{})
	f.refreshTokens(tokens).expect(200)
	if n := requestCount.Swap(0); n != 1 {
		t.Errorf("the document was fetched %d times", n)
	}

	f.documents.client.Transport = server.Client().Transport
	f.clientID = server.URL + "/client.json?cache=max-age=60,no-store"
	f.obtainCode("s3cret-a")
	f.obtainCode("s3cret-a")
	if n := requestCount.Load(); n != 2 {
		t.Errorf("a document with no-store was fetched %d times", n)
	}

	for id, want := range map[string]string{
		server.URL + "/":                                    "needs a path",
		server.URL + "/a/../client.json":                    "dot segment",
		server.URL + "/moved":                               "HTTP 302",
		formatID(`,"client_id":"https://other.example/c"`):  "is not its URL",
		formatID(`,"client_name":""`):                       "no client_name",
		formatID(`,"redirect_uris":["app://cb"]`):           "no redirect URI",
		formatID(`,"token_endpoint_auth_method":"private"`): "does not allow",
		formatID(`,"logo_uri":"PADDING"`):                   "16 KiB",
	} {
		f.sendRequest(f.formatAuthorization(url.Values{"client_id": {id}}), "").expect(400, want)
	}
}

func TestPublicIssuerDoesNotConnectToLoopbackDocuments(t *testing.T) {
	var connCount atomic.Int32
	server := httptest.NewUnstartedServer(nil)
	server.Config.ConnState = func(net.Conn, http.ConnState) { connCount.Add(1) }
	server.StartTLS()
	defer server.Close()
	f := newFixture(t)
	f.sendRequest(f.formatAuthorization(url.Values{"client_id": {server.URL + "/client.json"}}), "").expect(400, "is not public")
	if connCount.Load() != 0 {
		t.Error("the address guard let the connection through")
	}
}
