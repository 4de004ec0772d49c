//go:build peers

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

// failingScenarios are those in which the host is expected to fail.
var failingScenarios = []string{
	"auth/resource-mismatch", "auth/metadata-issuer-mismatch", "auth/scope-retry-limit",
	"auth/iss-supported-missing", "auth/iss-wrong-issuer", "auth/iss-unexpected", "auth/iss-normalized",
}

func newSuiteCommand(args ...string) *exec.Cmd {
	cmd := exec.Command("node", append([]string{"node_modules/@modelcontextprotocol/conformance/dist/index.js"}, args...)...)
	cmd.Dir = filepath.Join(bridgetest.Root(), "e2e", "peers")
	cmd.Env = append(os.Environ(), "NO_COLOR=1")
	return cmd
}

// runClientSuite runs the conformance suite, which must exit with success.
func runClientSuite(t *testing.T, args ...string) string {
	t.Helper()
	output, err := newSuiteCommand(args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return string(output)
}

func listRequiredClientScenarios(t *testing.T, revision string) (names []string) {
	_, list, _ := strings.Cut(runClientSuite(t, "list", "--requirements", revision), "(test against a client):\n")
	list, _, _ = strings.Cut(list, "\n\n")
	for line := range strings.Lines(list) {
		names = append(names, strings.TrimPrefix(strings.TrimSpace(line), "- "))
	}
	return names
}

// One run of the suite has all scenarios at once. Its exit status overlooks
// warnings and a host that failed, so each scenario's record is checked here.
func TestHTTP2stdioPassesTheClientConformanceSuite(t *testing.T) {
	for revision, count := range map[string]int{"2025-11-25": 18, "2026-07-28": 32} {
		t.Run(revision, func(t *testing.T) {
			scenarios := listRequiredClientScenarios(t, revision)
			if len(scenarios) != count {
				t.Fatalf("the suite requires %q, not %d scenarios", scenarios, count)
			}
			scenarios = append(scenarios, "auth/client-credentials-basic")
			records := t.TempDir()
			cmd := newSuiteCommand("client", "--command", "node stdio-host.mjs", "--requirements", revision, "--timeout", "240000", "--output-dir", records)
			cmd.Env = append(cmd.Env, "AGENTBRIDGE="+bridgetest.Binary(t), "BRIDGE_TOKEN_DIR="+t.TempDir(), "SCENARIOS="+strings.Join(scenarios, " "))
			if output, err := cmd.CombinedOutput(); !strings.Contains(string(output), "SUITE SUMMARY") {
				t.Fatalf("%v\n%s", err, output)
			}
			for _, scenario := range scenarios {
				t.Run(scenario, func(t *testing.T) { checkClientScenario(t, records, scenario) })
			}
		})
	}
}

func TestHTTP2stdioSignsInAtServersOf20250326(t *testing.T) {
	t.Parallel()
	for _, scenario := range []string{"auth/2025-03-26-oauth-metadata-backcompat", "auth/2025-03-26-oauth-endpoint-fallback"} {
		records := t.TempDir()
		cmd := newSuiteCommand("client", "--command", "node stdio-host.mjs", "--scenario", scenario, "--timeout", "240000", "--output-dir", records)
		cmd.Env = append(cmd.Env, "AGENTBRIDGE="+bridgetest.Binary(t), "BRIDGE_TOKEN_DIR="+t.TempDir(), "SCENARIOS="+scenario)
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, output)
		}
		checkClientScenario(t, records, scenario)
	}
}

func checkClientScenario(t *testing.T, records, scenario string) {
	dirs, _ := filepath.Glob(filepath.Join(records, scenario+"-????-??-??T*"))
	if len(dirs) != 1 {
		t.Fatalf("the scenario's records are %q", dirs)
	}
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(dirs[0], name))
		bridgetest.Must(t, err)
		return data
	}
	t.Logf("%s", read("stderr.txt"))
	want := "finished\n"
	if slices.Contains(failingScenarios, scenario) {
		want = "failed\n"
	}
	if got := string(read("stdout.txt")); got != want {
		t.Errorf("the host said %q, not %q", got, want)
	}

	var checks []struct{ ID, Status, ErrorMessage string }
	bridgetest.Must(t, json.Unmarshal(read("checks.json"), &checks))
	passed := 0
	for _, check := range checks {
		switch check.Status {
		case "SUCCESS":
			passed++
		case "FAILURE", "WARNING":
			t.Errorf("%s: %s: %s", check.ID, check.Status, check.ErrorMessage)
		}
	}
	if passed == 0 {
		t.Error("no check passed")
	}
}
