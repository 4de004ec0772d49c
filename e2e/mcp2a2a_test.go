package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// publishedAgent talks A2A 1.0 to a running mcp2a2a.
type publishedAgent struct {
	*bridgetest.Process
	t *testing.T
}

func publishAgent(t *testing.T, args ...string) publishedAgent {
	return publishedAgent{bridgetest.Start(t, append([]string{"mcp2a2a"}, args...)...), t}
}

func (a publishedAgent) newClient(path string) *bridgetest.Client {
	return &bridgetest.Client{T: a.t, URL: a.URL + path}
}

func (a publishedAgent) requestTask(method, params string) *a2a.Event {
	a.t.Helper()
	e := new(a2a.Event)
	bridgetest.Must(a.t, e.Read(a.newClient("/a2a").Post(bridgetest.Request(method, params)).Result()))
	return e
}

func (a publishedAgent) sendText(text string, immediately bool) *a2a.Event {
	a.t.Helper()
	return a.requestTask("SendMessage", fmt.Sprintf(`{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"text":%s}]},"configuration":{"returnImmediately":%t}}`,
		jsonrpc.String(text), immediately))
}

func (a publishedAgent) assertTask(task *a2a.Event, state a2a.State, output string) {
	a.t.Helper()
	got := a.requestTask("GetTask", `{"id":`+string(task.ID)+`}`)
	var text string
	if len(got.Artifacts) > 0 {
		text = a2a.JoinText(got.Artifacts[0].Parts)
	}
	if got.Status.State != state || text != output {
		a.t.Errorf("got %v %.100q (%s), want %v %.100q", got.Status.State, text, a2a.JoinText(got.Status.Message.Parts), state, output)
	}
}

func TestPublishingACommandOrAURLOfEitherEra(t *testing.T) {
	t.Parallel()
	for _, era := range []string{"legacy", "modern"} {
		command := []string{"--", bridgetest.Binary(t), "testserver", "--era", era}
		remote := bridgetest.Start(t, append([]string{"stdio2http"}, command...)...)
		for _, args := range [][]string{command, {remote.URL + "/mcp"}} {
			a := publishAgent(t, args...)
			card, err := a2a.ReadCard([]byte(a.newClient(a2a.CardPath).Do(http.MethodGet, "").Text()))
			if err != nil || card.Name != "bridge-testserver" || len(card.Skills) != 3 || card.URL != a.URL+"/a2a" {
				t.Errorf("%s: the card is %+v, %v", args, card, err)
			}
			a.assertTask(a.sendText("count n=3 tag=x", false), a2a.Completed, "counted 3 for x")
			if got := a.newClient("/mcp").Initialize(core.Version20251125, "{}").CallTool("echo", `{"text":"hi"}`).ToolText(); got != "hi" {
				t.Errorf("%s: /mcp gave %q", args, got)
			}
		}
	}
}

func TestPublishedTasksAfterAKill(t *testing.T) {
	t.Parallel()
	a := publishAgent(t, "--", bridgetest.Binary(t), "testserver")
	large := strings.Repeat("0123456789", 500_000)
	finished, cut := a.sendText("echo "+large, false), a.sendText("count n=1 delay_ms=600000", true)
	a.Kill()
	a.Restart()
	a.assertTask(finished, a2a.Completed, large)
	a.assertTask(cut, a2a.Failed, "")
}

func TestPublishedTasksFinishBeforeAShutdown(t *testing.T) {
	t.Parallel()
	a := publishAgent(t, "--drain", bridgetest.Timeout.String(), "--", bridgetest.Binary(t), "testserver")
	task := a.sendText("count n=2 delay_ms=200", true)
	if status := a.Stop(); status != 0 {
		t.Errorf("exit status %d:\n%s", status, a.Log())
	}
	a.Restart()
	a.assertTask(task, a2a.Completed, "counted 2")
}

// killWithPendingNotification has a task end while its webhook is down, and kills
// the bridge. It returns a function that waits for the notification.
func (a publishedAgent) killWithPendingNotification() (wait func()) {
	var up, notified atomic.Bool
	webhook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); !up.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else if strings.Contains(string(body), "TASK_STATE_COMPLETED") && r.Header.Get("A2A-Notification-Token") == "k" {
			notified.Store(true)
		}
	}))
	a.t.Cleanup(webhook.Close)
	a.requestTask("SendMessage", fmt.Sprintf(`{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"text":"echo hi"}]},
		"configuration":{"taskPushNotificationConfig":{"url":%q,"token":"k"}}}`, webhook.URL))
	a.Kill()
	up.Store(true)
	return func() { bridgetest.WaitUntil(a.t, "the webhook is notified", notified.Load) }
}

func TestAPushNotificationOutlivesAKill(t *testing.T) {
	t.Parallel()
	a := publishAgent(t, "--allow-private-webhooks", "--", bridgetest.Binary(t), "testserver")
	wait := a.killWithPendingNotification()
	a.Restart()
	wait()
}

func TestDrainingAgentFinishesItsTasksAndStartsNoMore(t *testing.T) {
	t.Parallel()
	a := publishAgent(t, "--drain", "5m", "--", buildFixture(t))
	waiting := a.sendText(`ask {"text":"who?"}`, false)
	session := openSession(a.newClient("/mcp"))
	drainBlocker := session.CallTool("ask", "{}")
	inputRequest := drainBlocker.Until(core.MethodElicit)

	a.Signal(syscall.SIGTERM)
	const message = `{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"text":%q}]%s}}`
	bridgetest.WaitUntil(t, "new tasks are refused", func() bool {
		return a.newClient("/a2a").Post(bridgetest.Request("SendMessage", fmt.Sprintf(message, "pid", ""))).StatusCode == http.StatusServiceUnavailable
	})
	a.requestTask("SendMessage", fmt.Sprintf(message, "Ann", `,"taskId":`+string(waiting.ID)))
	a.assertTask(waiting, a2a.Completed, "Ann")
	session.Respond(inputRequest, formatAcceptResult("done"))
	assertEqual(t, "exit status", a.Wait(), 0)
}
