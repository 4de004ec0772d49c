//go:build peers

package e2e

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

func TestLoadtestReportInChromium(t *testing.T) {
	t.Parallel()
	const markup = `<img src=x>`
	// The calls whose number ends in 0 fail, with markup as their error.
	relay := startRewritingRelay(t, startTestserverBridge(t).URL, `("id":\d{10}0,)"result":.*`, `$1"error":{"code":1,"message":"`+markup+`"}}`)
	page := filepath.Join(t.TempDir(), "report.html")
	runLoadtest(t, relay+"/mcp", "--tool", "count", "--args", `{"n":5,"tag":"`+markup+strings.Repeat("x", 200)+`"}`,
		"--calls", "40", "--cut-rate", "0.2", "--seed", "1", "--html", page)

	chromium, err := exec.LookPath("chromium")
	bridgetest.Must(t, err)
	var shown struct {
		Text                           string
		Overflows                      bool
		InjectedElements, RequestCount int
		Lines                          []string
	}
	bridgetest.Must(t, json.Unmarshal([]byte(runPeer(t, "node", peerPath("loadtest-report.mjs"), chromium, page)), &shown))
	assertContains(t, shown.Text, "FAIL: 4 of 40 calls failed", `the first in "`+markup, `"tag":"`+markup, "bridge-testserver", "Terms")
	assertContains(t, strings.Join(shown.Lines, " "), "main failed cuts")
	assertEqual(t, "horizontal overflow", shown.Overflows, false)
	assertEqual(t, "elements from the endpoint's text", shown.InjectedElements, 0)
	assertEqual(t, "requests", shown.RequestCount, 1)
}
