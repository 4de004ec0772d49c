//go:build peers && unix

package e2e

import "testing"

func TestKeysHoldAcrossReplicas(t *testing.T) {
	t.Parallel()
	replicas := startReplicas(t, "stdio2http", "--", buildFixture(t))
	s := openSession(replicas.newClient(0))
	callOnNode := func(node int) string { return replicas.newClient(node, s).CallTool("pid", `{}`, keyHeader).ToolText() }
	pid := callOnNode(1)
	assertEqual(t, "result on another replica", callOnNode(2), pid)
	assertEqual(t, "runs", countSeen(s, "pid"), "1")
	replicas.killNode(0)
	assertEqual(t, "result after a takeover", callOnNode(2), pid)
	assertEqual(t, "runs after a takeover", countSeen(replicas.newClient(1, s), "pid"), "0")
}
