//go:build peers && unix

package e2e

import (
	"testing"
)

func TestStatusPageInChromium(t *testing.T) {
	t.Parallel()
	const token = "0123456789abcdef"
	p, _ := startBusyGateway(t, []string{"BRIDGE_TOKEN=" + token}, []string{"Authorization: Bearer " + token}, "--drain", "1ms")
	assertHasAll(t, runPeer(t, "node", peerPath("status-page.mjs"), p.URL+"/status", token, markup), "passed")
}
