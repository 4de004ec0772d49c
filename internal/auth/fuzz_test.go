package auth

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

func FuzzScopeRulesCannotBeBypassed(f *testing.F) {
	f.Add("/mcp/", "all")
	f.Add("/a2a/\"\r\n", "__x\x00")
	rules, err := parseScopeRules(Options{ServerScopes: []string{"files=files"}, ToolScopes: []string{"delete_*=write"}})
	bridgetest.Must(f, err)
	f.Fuzz(func(t *testing.T, rest, name string) {
		path := []byte("/files/" + rest)
		at := endpointOf(path)
		if !bytes.HasPrefix(path, at.path) && string(at.path) != "/files/a2a" || rules.isSatisfied(nil, false, at, nil) {
			t.Errorf("%q is at %q, and needs %q", path, at, rules.listRequired(at, nil))
		}
		at = endpointOf([]byte(rest))
		if strings.ContainsAny(at.escapedPath(), "\"\\\r\n") {
			t.Errorf("%q would break a challenge", at.escapedPath())
		}
		for _, tool := range []string{"delete_" + name, name + separator + "delete_" + name} {
			if rules.isSatisfied([]string{"files"}, false, at, []byte(tool)) {
				t.Errorf("%q is free at %q", tool, rest)
			}
		}
	})
}

func FuzzReadTokens(f *testing.F) {
	f.Add([]byte("# a\r\nann: secret read # b\n"))
	f.Add([]byte("\xff\xfea\x00"))
	path := filepath.Join(f.TempDir(), "tokens")
	f.Fuzz(func(t *testing.T, data []byte) {
		bridgetest.Must(t, os.WriteFile(path, data, 0o600))
		tokens, err := ReadTokens(path)
		if (err == nil) == (len(tokens) == 0) {
			t.Fatalf("%q, %v", tokens, err)
		}
		for _, token := range tokens {
			if token.Name == "" || token.Secret == "" || token.Secret[0] == '#' {
				t.Errorf("%q", token)
			}
		}
	})
}
