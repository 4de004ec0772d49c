package auth_test

import (
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/internal/auth"
)

func TestOfflineAccessCannotBeRequired(t *testing.T) {
	for flag, opts := range map[string]auth.Options{
		"--oauth-scope":  {Scopes: []string{"mcp offline_access"}},
		"--server-scope": {ServerScopes: []string{"files=offline_access"}},
		"--tool-scope":   {ToolScopes: []string{"delete_*=offline_access|admin"}},
	} {
		opts.ClientCerts = true
		if _, err := auth.New(opts); err == nil || !strings.Contains(err.Error(), flag) || !strings.Contains(err.Error(), "refresh token") {
			t.Errorf("%s: got %v", flag, err)
		}
	}
}
