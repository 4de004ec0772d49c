//go:build unix

package stored

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const (
	audience           = "https://bridge.example.com"
	registeredClientID = "registered-client"
)

// fakePeer is everything that the bridge calls at peerURL: an A2A agent, remote
// MCP servers, an authorization server and webhooks. It derives each response
// from the request, so a new one continues where the recorded one stopped.
type fakePeer struct {
	*http.ServeMux
	t             *testing.T
	key           ed25519.PrivateKey
	polledTasks   sync.Map // by task id
	notifications sync.Map // headers and body, by dialect
}

func newFakePeer(t *testing.T) *fakePeer {
	_, key, err := ed25519.GenerateKey(nil)
	bridgetest.Must(t, err)
	p := &fakePeer{ServeMux: http.NewServeMux(), t: t, key: key}
	p.HandleFunc("GET /agent/.well-known/agent-card.json", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, `{"name":"Shop","description":"A shop","version":"1","capabilities":{},"defaultInputModes":["text/plain"],"defaultOutputModes":["text/plain"],
			"supportedInterfaces":[{"url":"%s/agent","protocolBinding":"JSONRPC","protocolVersion":"1.0"}],
			"skills":[{"id":"order","name":"Order","description":"Orders","tags":["shop"]}]}`, peerURL)
	})
	p.HandleFunc("POST /agent", handleRPC(p.respondAsAgent))
	p.HandleFunc("POST /remote", handleRPC(respondAsMCPServer))
	p.HandleFunc("POST /webhook/{dialect}", p.handleWebhook)
	p.HandleFunc("POST /protected/{name}", handleProtectedServer)
	p.addAuthorizationServer()
	return p
}

func writeJSON(w http.ResponseWriter, format string, args ...any) {
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, format, args...)
}

func handleRPC(respond func(r *http.Request, method string, params []byte) (result string)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		writeJSON(w, `{"jsonrpc":"2.0","id":%s,"result":%s}`, jsonrpc.Get(body, "id"), respond(r, textAt(body, "method"), jsonrpc.Get(body, "params")))
	}
}

// respondAsAgent names each task after its first message. One that starts with
// "slow" works throughout a recording, and one that starts with "input" needs a second message.
func (p *fakePeer) respondAsAgent(_ *http.Request, method string, params []byte) string {
	if method != "SendMessage" {
		id := textAt(params, "id")
		p.polledTasks.Store(id, true)
		return formatTask(id, "")
	}
	message, text := jsonrpc.Get(params, "message"), ""
	for part := range jsonrpc.Elements(jsonrpc.Get(message, "parts")) {
		text += textAt(part, "text")
	}
	switch taskID, contextID := textAt(message, "taskId"), textAt(message, "contextId"); {
	case taskID != "":
		return `{"task":` + formatTask(taskID, " with "+text) + `}`
	case contextID != "":
		return `{"task":` + formatTask(text, " in "+contextID) + `}`
	case !*record:
		p.t.Errorf("the agent was sent the message %q again", text)
	}
	return `{"task":` + formatTask(text, "") + `}`
}

func formatTask(id, resultSuffix string) string {
	const status = `"status":{"state":"TASK_STATE_%s","message":{"messageId":"s","role":"ROLE_AGENT","parts":[{"text":%q}]}}`
	state := fmt.Sprintf(`"status":{"state":"TASK_STATE_COMPLETED"},"artifacts":[{"artifactId":"a","parts":[{"text":"result of %s%s"}]}]`, id, resultSuffix)
	switch {
	case strings.HasPrefix(id, "slow") && *record:
		state = fmt.Sprintf(status, "WORKING", "Working")
	case strings.HasPrefix(id, "input") && resultSuffix == "":
		state = fmt.Sprintf(status, "INPUT_REQUIRED", "Which colour?")
	}
	return fmt.Sprintf(`{"id":%q,"contextId":"context-%s",%s}`, id, id, state)
}

// waitForPolls returns once the bridge follows each task, by when it has stored how to.
func (p *fakePeer) waitForPolls(taskIDs ...string) {
	for range 3 {
		p.polledTasks.Clear()
		for _, id := range taskIDs {
			bridgetest.WaitUntil(p.t, id+" is polled", func() bool {
				_, polled := p.polledTasks.Load(id)
				return polled
			})
		}
	}
}

// respondAsMCPServer speaks 2026-07-28, also in response to initialize.
func respondAsMCPServer(r *http.Request, method string, params []byte) string {
	const textResult = `{"resultType":"complete","content":[{"type":"text","text":"%s %s"}]}`
	switch {
	case method == "server/discover":
		return `{"resultType":"complete","supportedVersions":["2026-07-28"],"capabilities":{"tools":{}},"ttlMs":0,"cacheScope":"private"}`
	case method == "tools/list":
		return `{"resultType":"complete","ttlMs":0,"cacheScope":"private","tools":[{"name":"confirm","inputSchema":{"type":"object"}},{"name":"whoami","inputSchema":{"type":"object"}}]}`
	case textAt(params, "name") == "whoami":
		return fmt.Sprintf(textResult, "called with", strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	case textAt(params, "requestState") != "":
		return fmt.Sprintf(textResult, "retried with", textAt(params, "requestState"))
	}
	return `{"resultType":"input_required","requestState":"state-of-remote","inputRequests":{"input":{"method":"elicitation/create",
		"params":{"mode":"form","message":"Sure?","requestedSchema":{"type":"object","properties":{"answer":{"type":"string"}}}}}}}`
}

// handleWebhook is unavailable during a recording, so that notifications stay pending.
func (p *fakePeer) handleWebhook(w http.ResponseWriter, r *http.Request) {
	if *record {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	body, _ := io.ReadAll(r.Body)
	p.notifications.Store(r.PathValue("dialect"), fmt.Appendf(nil, "%v %s", r.Header, body))
}

func (p *fakePeer) waitForNotification(dialect string) (notification []byte) {
	bridgetest.WaitUntil(p.t, "the "+dialect+" webhook is called", func() bool {
		value, received := p.notifications.Load(dialect)
		notification, _ = value.([]byte)
		return received
	})
	return notification
}

func handleProtectedServer(w http.ResponseWriter, r *http.Request) {
	token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	if token == "long-lived-token" || token == "refreshed-token" || token == "short-lived-token" && *record {
		handleRPC(respondAsMCPServer)(w, r)
		return
	}
	w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer resource_metadata="%s/.well-known/oauth-protected-resource%s"`, peerURL, r.URL.Path))
	w.WriteHeader(http.StatusUnauthorized)
}

func (p *fakePeer) addAuthorizationServer() {
	p.HandleFunc("GET /.well-known/oauth-protected-resource/{path...}", func(w http.ResponseWriter, r *http.Request) {
		writeJSON(w, `{"resource":"%[1]s/%[2]s","authorization_servers":[%[1]q],"scopes_supported":["orders"]}`, peerURL, r.PathValue("path"))
	})
	p.HandleFunc("GET /.well-known/oauth-authorization-server", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, `{"issuer":%[1]q,"authorization_endpoint":"%[1]s/authorize","token_endpoint":"%[1]s/token","registration_endpoint":"%[1]s/register",
			"jwks_uri":"%[1]s/keys","response_types_supported":["code"],"code_challenge_methods_supported":["S256"]}`, peerURL)
	})
	p.HandleFunc("GET /keys", func(w http.ResponseWriter, _ *http.Request) {
		keys, _ := json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: p.key.Public(), Algorithm: string(jose.EdDSA)}}})
		writeJSON(w, "%s", keys)
	})
	p.HandleFunc("POST /register", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, `{"client_id":"dynamic-client","client_secret":"dynamic-secret","token_endpoint_auth_method":"client_secret_post"}`)
	})
	p.HandleFunc("GET /authorize", func(w http.ResponseWriter, r *http.Request) {
		query := url.Values{"code": {"code"}, "state": {r.FormValue("state")}}
		http.Redirect(w, r, r.FormValue("redirect_uri")+"?"+query.Encode(), http.StatusFound)
	})
	p.HandleFunc("POST /token", func(w http.ResponseWriter, r *http.Request) {
		const token = `{"token_type":"Bearer","access_token":%q,"expires_in":%d,"refresh_token":"refresh-token"}`
		switch {
		case r.FormValue("grant_type") == "refresh_token" && r.FormValue("refresh_token") == "refresh-token" && r.FormValue("client_secret") == "dynamic-secret":
			writeJSON(w, token, "refreshed-token", 3600)
		case r.FormValue("grant_type") != "authorization_code":
			http.Error(w, `{"error":"invalid_grant"}`, http.StatusBadRequest)
		case r.FormValue("client_id") == registeredClientID:
			writeJSON(w, token, "long-lived-token", 100*365*24*3600)
		default:
			writeJSON(w, token, "short-lived-token", 30)
		}
	})
}

// signAccessToken returns a JWT of this issuer for the bridge.
func (p *fakePeer) signAccessToken(subject string) string {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: p.key}, new(jose.SignerOptions).WithType("at+jwt"))
	bridgetest.Must(p.t, err)
	signed, err := signer.Sign(fmt.Appendf(nil, `{"iss":%q,"sub":%q,"aud":%q,"exp":%d}`, peerURL, subject, audience, time.Now().Add(time.Hour).Unix()))
	bridgetest.Must(p.t, err)
	token, err := signed.CompactSerialize()
	bridgetest.Must(p.t, err)
	return token
}
