//go:build linux

package main

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/agentbridge/agentbridge/bench/load"
)

// This file has the ways of running the bridge that need more than flags.

func (d *deployment) startRemote() string {
	return d.startStdio2http(d.serverCommand()).url("/mcp")
}

// startAgent also has the load call the agent's skill.
func (d *deployment) startAgent(flags ...string) string {
	d.options.Tool, d.options.Arguments = "echo_echo", `{"message":"`+smallText+`"}`
	return d.start(append([]string{d.build("bench/baselines/echoagent"), "-listen", "{address}"}, flags...)...).url("")
}

// startServe runs bridge serve on some members of "mcpServers".
func (d *deployment) startServe(entries ...string) *process {
	return d.startBridge("serve", "--config", d.writeFile("config.json", []byte(`{"mcpServers":{`+strings.Join(entries, ",")+`}}`)))
}

// setStdioTarget measures a command on stdio alone, though the load reaches it
// through another bridge.
func (d *deployment) setStdioTarget(subcommand, url string) {
	d.role = subcommand
	d.setTarget(d.startStdio2http([]string{d.bridgePath(), subcommand, url}), "/mcp")
}

// The pairings of a frontend with a remote server or an agent.

func deployHTTPToRemote(d *deployment) {
	d.setTarget(d.startServe(fmt.Sprintf(`"remote":{"url":%q}`, d.startRemote())), "/remote/mcp")
}

func deployStdioToRemote(d *deployment) { d.setStdioTarget("http2stdio", d.startRemote()) }

func deployA2AToRemote(d *deployment) {
	d.setTarget(d.startBridge("mcp2a2a", d.startRemote()), "/a2a")
	d.options.Protocol = load.A2A
}

// noTasks has the agent respond with a message. A task would add a note on how to
// continue it, which the A2A frontend joins to the text that the load checks.
const noTasks = "-message"

func deployHTTPToAgent(d *deployment) {
	d.setTarget(d.startBridge("a2a2mcp", d.startAgent(noTasks)), "/mcp")
}

func deployStdioToAgent(d *deployment) { d.setStdioTarget("a2a2mcp", d.startAgent(noTasks)) }

func deployA2AToAgent(d *deployment) {
	d.setTarget(d.startServe(fmt.Sprintf(`"echo":{"type":"a2a","url":%q,"bridge":{"a2a":true}}`, d.startAgent(noTasks))), "/echo/a2a")
	d.options.Protocol = load.A2A
}

// newMergedSubject returns the merged endpoint of test servers with 100 tools each. The load calls the last.
func newMergedSubject(entries int) subject {
	return newBridgeSubject(func(d *deployment) {
		var members []string
		for i := range entries {
			members = append(members, fmt.Sprintf(`"s%d":{"command":%q,"args":["testserver","--extra-tools=97"]}`, i, d.bridgePath()))
			d.options.Tool = fmt.Sprintf("s%d__echo", i)
		}
		d.setTarget(d.startServe(members...), "/mcp")
	})
}

func deployWithIdempotencyKeys(d *deployment) {
	d.setTarget(d.startStdio2http(d.serverCommand()), "/mcp")
	d.options.IdempotencyKeys = true
}

// deployWithTLS uses the loopback certificate of package httptest.
func deployWithTLS(d *deployment) {
	certificateSource := httptest.NewTLSServer(nil)
	defer certificateSource.Close()
	key, err := x509.MarshalPKCS8PrivateKey(certificateSource.TLS.Certificates[0].PrivateKey)
	d.err = errors.Join(d.err, err)
	p := d.startStdio2http(d.serverCommand(),
		"--tls-cert", d.writeFile("cert.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificateSource.Certificate().Raw})),
		"--tls-key", d.writeFile("key.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	d.setTarget(p, "")
	d.options.URL, d.options.TLS = "https://"+p.address+"/mcp", certificateSource.Client().Transport.(*http.Transport).TLSClientConfig
	d.options.TLS.ClientSessionCache = tls.NewLRUClientSessionCache(1) // each trial connects anew, and the calls are what is timed
}

// deployWithOAuth runs an issuer that has only metadata and a key, and signs a token.
func deployWithOAuth(d *deployment) {
	const audience = "bench"
	private, err := rsa.GenerateKey(rand.Reader, 2048)
	d.err = errors.Join(d.err, err)
	if d.err != nil {
		return
	}
	key := jose.JSONWebKey{Key: private, KeyID: "1", Algorithm: string(jose.RS256), Use: "sig"}
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if request.URL.Path == "/keys" {
			_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{key.Public()}})
		} else {
			fmt.Fprintf(w, `{"issuer":%q,"jwks_uri":%q}`, "http://"+request.Host, "http://"+request.Host+"/keys")
		}
	}))
	d.cleanups = append(d.cleanups, issuer.Close)

	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: key}, new(jose.SignerOptions).WithType("at+jwt"))
	d.err = err
	if err != nil {
		return
	}
	claims := jwt.Claims{Issuer: issuer.URL, Subject: "bench", Audience: jwt.Audience{audience}, Expiry: jwt.NewNumericDate(time.Now().Add(time.Hour))}
	d.options.Headers = []string{"Authorization: Bearer " + d.keepError(jwt.Signed(signer).Claims(claims).Serialize())}
	d.setTarget(d.startStdio2http(d.serverCommand(), "--oauth-issuer", issuer.URL, "--oauth-audience", audience), "/mcp")
}
