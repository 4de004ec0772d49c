package load

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/internal/a2a"
)

func TestNoToolListsTheTools(t *testing.T) {
	_, err := Run(t.Context(), Options{URL: startServer(t, newResumableEndpoint()), Calls: 1})
	noTool, ok := errors.AsType[*NoToolError](err)
	if !ok || len(noTool.Tools) != 2 || !strings.Contains(noTool.Tools[1].String(), "delay_ms") || !strings.HasPrefix(noTool.Tools[1].String(), "count(") {
		t.Fatalf("got %v, %+v", err, noTool)
	}
	if got := (Tool{Name: "a\x1b[2J", Description: "First\r\nSecond"}).String(); got != `a\x1b[2J  First` {
		t.Errorf("got %q", got)
	}
}

// startAgentWithCard serves the spelling agent at /shop/rpc. Its card names
// another origin, as behind a proxy.
func startAgentWithCard(t *testing.T, binding string, streaming bool) string {
	mux := http.NewServeMux()
	mux.Handle("/shop/rpc", newSpellingAgent())
	mux.HandleFunc("/shop"+a2a.CardPath, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"name":"Speller","version":"3","capabilities":{"streaming":%t},"skills":[{"id":"spell","description":"Spells."}],
			"supportedInterfaces":[{"url":"http://localhost/shop/rpc","protocolBinding":%q,"protocolVersion":"1.0"}]}`, streaming, binding)
	})
	return startServer(t, mux)
}

func TestAgentIsFoundByItsCard(t *testing.T) {
	origin := startAgentWithCard(t, a2a.BindingJSONRPC, true)
	for _, path := range []string{"/shop", "/shop/", "/shop" + a2a.CardPath} {
		report := mustRun(t, Options{URL: origin + path, Protocol: A2A, Text: "ab", Expect: "ab", Calls: 1})
		assertOutcome(t, report, true, "nothing was lost")
		if report.URL != origin+"/shop/rpc" || report.Server != (Server{"Speller", "3", "A2A 1.0"}) {
			t.Errorf("%s: got %s, %+v", path, report.URL, report.Server)
		}
	}
	_, err := Run(t.Context(), Options{URL: origin + "/shop", Protocol: A2A, Calls: 1})
	if noTool, ok := errors.AsType[*NoToolError](err); !ok || fmt.Sprint(noTool.Tools) != "[spell  Spells.]" {
		t.Errorf("with no message: %v, %+v", err, noTool)
	}
}

func TestCardThatRulesOutTheRun(t *testing.T) {
	for cause, options := range map[string]Options{
		"no A2A 1.0 interface over JSON-RPC": {URL: startAgentWithCard(t, a2a.BindingGRPC, true), Text: "a"},
		"does not offer streaming":           {URL: startAgentWithCard(t, a2a.BindingJSONRPC, false), Text: "a", CutRate: 0.1},
		`tools ("spell")`:                    {URL: startAgentWithCard(t, a2a.BindingJSONRPC, true), Tool: "missing"},
		"does not announce Idempotency-Key":  {URL: startAgentWithCard(t, a2a.BindingJSONRPC, true), Text: "a", EarlyCutRate: 1},
	} {
		options.URL, options.Protocol, options.Calls = options.URL+"/shop", A2A, 1
		if _, err := Run(t.Context(), options); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}
