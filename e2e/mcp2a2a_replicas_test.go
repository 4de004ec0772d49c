//go:build peers && unix

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

func TestAnotherReplicaSendsAPendingPushNotification(t *testing.T) {
	t.Parallel()
	s := startReplicas(t, "mcp2a2a", "--store-lease", shortLease.String(), "--allow-private-webhooks", "--", bridgetest.Binary(t), "testserver")
	wait := publishedAgent{s.nodes[0], t}.killWithPendingNotification()
	wait()
}

func TestReplicasRunAKeyedMessageOnce(t *testing.T) {
	t.Parallel()
	s := startReplicas(t, "mcp2a2a", "--", bridgetest.Binary(t), "testserver")
	const keyCount = 12
	large := strings.Repeat("x", 100_000)
	for key := range keyCount {
		request := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"text":"echo %s"}]}}}`, large)
		taskIDs := map[string]bool{}
		for i := range s.nodes {
			node := publishedAgent{s.nodes[(key+i)%len(s.nodes)], t}
			var task a2a.Event
			bridgetest.Must(t, task.Read(node.newClient("/a2a").Post(request, fmt.Sprint("Idempotency-Key: ", key)).Result()))
			taskIDs[string(task.ID)] = true
			node.assertTask(&task, a2a.Completed, large)
		}
		if len(taskIDs) != 1 {
			t.Fatalf("key %d made %d tasks", key, len(taskIDs))
		}
	}
	for _, node := range s.nodes {
		page := publishedAgent{node, t}.newClient("/a2a").Post(bridgetest.Request("ListTasks", `{"includeArtifacts":true,"historyLength":0}`)).Result()
		if total := string(jsonrpc.Get(page, "totalSize")); total != fmt.Sprint(keyCount) || strings.Count(string(page), large) != keyCount {
			t.Errorf("a node lists %s tasks in %d bytes", total, len(page))
		}
	}
}
