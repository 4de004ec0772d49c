package mcp2a2a_test

import (
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

var privateWebhooks = fixtureOptions{PrivateWebhooks: true}

type notification struct {
	header http.Header
	body   []byte
}

// startWebhook returns the URL of a server that fails a number of times and then accepts
// notifications.
func startWebhook(t *testing.T, failures int32) (string, <-chan notification) {
	var tries atomic.Int32
	return startFailingWebhook(t, func() bool { return tries.Add(1) <= failures })
}

func startFailingWebhook(t *testing.T, fails func() bool) (string, <-chan notification) {
	received := make(chan notification, 100)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if fails() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		if body, err := io.ReadAll(r.Body); err == nil { // replacing a configuration aborts its request
			received <- notification{r.Header, body}
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, received
}

// waitForFinalNotification returns the notification of a task's end.
func (a *agent) waitForFinalNotification(received <-chan notification) notification {
	a.t.Helper()
	for {
		select {
		case n := <-received:
			if a.parseEvent(n.body).Status.State.Terminal() {
				return n
			}
		case <-time.After(bridgetest.Timeout):
			a.t.Fatal("no notification of the end")
		}
	}
}

func pushConfiguration(url string) string {
	return fmt.Sprintf(`"taskPushNotificationConfig":{"url":%q,"token":"k","authentication":{"scheme":"Bearer","credentials":"s"}}`, url)
}

func TestAWebhookGetsTheResultAfterRetries(t *testing.T) {
	t.Parallel()
	a := startAgent(t, privateWebhooks)
	url, received := startWebhook(t, 2)
	a.callMethod("SendMessage", sendParams("echo hi", "", pushConfiguration(url))).Result()
	n := a.waitForFinalNotification(received)
	a.expectSummary(a.parseEvent(n.body), "completed -> hi")
	for name, want := range map[string]string{"Authorization": "Bearer s", "A2A-Notification-Token": "k", "X-A2A-Notification-Token": "k"} {
		if got := n.header.Get(name); got != want {
			t.Errorf("%s: %q", name, got)
		}
	}
}

func TestAWebhookGetsItsOwnDialectUntilItIsDeleted(t *testing.T) {
	t.Parallel()
	a := startAgent(t, privateWebhooks)
	kept, received := startWebhook(t, 0)
	deleted, unexpected := startWebhook(t, 0)
	task := a.startTask("count")
	for id, url := range map[string]string{"kept": kept, "deleted": deleted} {
		a.callMethod("tasks/pushNotificationConfig/set", fmt.Sprintf(`{"taskId":%s,"pushNotificationConfig":{"id":%q,"url":%q}}`, task.ID, id, url)).Result()
	}
	a.callMethod("tasks/pushNotificationConfig/delete", fmt.Sprintf(`{"id":%s,"pushNotificationConfigId":"deleted"}`, task.ID)).Result()
	a.allowSteps(3)
	if n := a.waitForFinalNotification(received); getText(n.body, "kind") != "task" || len(unexpected) > 0 {
		t.Errorf("got %s, and %d after the deletion", n.body, len(unexpected))
	}
}

func TestAWebhookIsNotifiedOfATaskThatARestartInterrupted(t *testing.T) {
	t.Parallel()
	a := startAgent(t, privateWebhooks)
	url, received := startWebhook(t, 0)
	a.callMethod("SendMessage", sendParams("count", "", returnImmediately+","+pushConfiguration(url))).Result()
	a.restart()
	if n := a.waitForFinalNotification(received); !strings.HasPrefix(summarizeEvent(a.parseEvent(n.body)), "failed") || n.header.Get("Authorization") != "Bearer s" {
		t.Errorf("got %s", n.body)
	}
}

// readStoreFiles returns the paths and the contents of the store's files, as one text.
func (a *agent) readStoreFiles() string {
	var all strings.Builder
	bridgetest.Must(a.t, filepath.WalkDir(a.options.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		all.WriteString(path + string(content))
		return err
	}))
	return all.String()
}

func TestAPendingNotificationSurvivesARestartAndIsThenDeleted(t *testing.T) {
	t.Parallel()
	a := startAgent(t, privateWebhooks)
	var up atomic.Bool
	url, received := startFailingWebhook(t, func() bool { return !up.Load() })
	task := a.sendText("echo hi")
	for _, id := range []string{"kept", "deleted"} {
		a.callMethod("CreateTaskPushNotificationConfig", fmt.Sprintf(`{"taskId":%s,"id":%q,"url":%q,"token":"%[2]s-token"}`, task.ID, id, url)).Result()
	}
	a.callMethod("DeleteTaskPushNotificationConfig", fmt.Sprintf(`{"taskId":%s,"id":"deleted"}`, task.ID)).Result()
	a.restart()
	if list := string(a.callMethod("ListTaskPushNotificationConfigs", `{"taskId":`+string(task.ID)+`}`).Result()); !strings.Contains(list, "kept") || strings.Contains(list, "deleted") {
		t.Errorf("after the restart: %s", list)
	}
	up.Store(true)
	a.frontend.Drain(t.Context())
	if len(received) == 0 {
		t.Fatal("the drain did not wait for the notification")
	}
	a.expectSummary(a.parseEvent((<-received).body), "completed -> hi")
	a.stop()
	if strings.Contains(a.readStoreFiles(), "push-a2a-") {
		t.Error("the configuration is still stored")
	}
}

func TestAWebhooksSecretsAreNotStoredInTheClear(t *testing.T) {
	t.Parallel()
	a := startAgent(t, privateWebhooks)
	url, _ := startWebhook(t, 0)
	const secret = "secretsecretsecret"
	push := fmt.Sprintf(`"taskPushNotificationConfig":{"url":"%s/%s","token":%[2]q,"authentication":{"scheme":"Bearer","credentials":%[2]q}}`, url, secret)
	a.callMethod("SendMessage", sendParams("greet", "", push)).Result()
	a.stop()
	stored := a.readStoreFiles()
	encoded := base64.RawStdEncoding.EncodeToString([]byte(`"` + secret[:len(secret)-1]))
	if !strings.Contains(stored, "First name?") || strings.Contains(stored, secret) || strings.Contains(stored, encoded) {
		t.Errorf("the store has no task, or a secret: %q", stored)
	}
}

func TestAPrivateWebhookIsRejectedBeforeTheToolRuns(t *testing.T) {
	t.Parallel()
	a := startAgent(t, fixtureOptions{})
	url, received := startWebhook(t, 0)
	e := a.callMethod("SendMessage", sendParams("echo hi", "", pushConfiguration(url))).Error()
	if !strings.Contains(e.Message, "--allow-private-webhooks") || len(received)+len(a.listCalls(core.MethodCallTool)) > 0 {
		t.Errorf("got %v, with %d notifications", e, len(received))
	}
}

// A client that sets its webhook in a second request cannot know whether the
// tool will be quicker.
func TestAWebhookThatIsSetTooLateStillGetsTheResult(t *testing.T) {
	t.Parallel()
	a := startAgent(t, privateWebhooks)
	url, received := startWebhook(t, 0)
	a.callMethod("CreateTaskPushNotificationConfig", fmt.Sprintf(`{"taskId":%s,"url":%q}`, a.sendText("echo hi").ID, url)).Result()
	a.expectSummary(a.parseEvent(a.waitForFinalNotification(received).body), "completed -> hi")
}

func TestAWebhookThatComesWithEveryMessageIsOneWebhook(t *testing.T) {
	t.Parallel()
	a := startAgent(t, privateWebhooks)
	url, received := startWebhook(t, 0)
	task := a.sendText("hello")
	for _, words := range append(slices.Repeat([]string{"hello"}, 10), "echo hi") {
		a.callMethod("SendMessage", sendParams(words, `"taskId":`+string(task.ID), pushConfiguration(url))).Result()
	}
	a.expectSummary(a.parseEvent(a.waitForFinalNotification(received).body), "completed -> hi")
	if list := a.callMethod("ListTaskPushNotificationConfigs", `{"taskId":`+string(task.ID)+`}`).Result(); strings.Count(string(list), url) != 1 {
		t.Errorf("%s", list)
	}
}

func TestExceedingTheWebhookLimitLeavesTheElicitationOpen(t *testing.T) {
	t.Parallel()
	a := startAgent(t, privateWebhooks)
	url, _ := startWebhook(t, 0)
	task := a.sendText("greet")
	for i := range 8 {
		a.callMethod("CreateTaskPushNotificationConfig", fmt.Sprintf(`{"taskId":%s,"url":"%s/%d"}`, task.ID, url, i)).Result()
	}
	a.expectCode(a.callMethod("SendMessage", sendParams("Ada", `"taskId":`+string(task.ID), pushConfiguration(url))), jsonrpc.CodeInvalidParams)
	a.expectSummary(a.getTask(task), "input-required: First name?")
}

func TestAWebhookWithAnyIDCanBeDeletedOverHTTP(t *testing.T) {
	t.Parallel()
	a := startAgent(t, privateWebhooks)
	url, _ := startWebhook(t, 0)
	task := a.sendText("greet")
	a.callMethod("CreateTaskPushNotificationConfig", fmt.Sprintf(`{"taskId":%s,"id":"urn:a/b","url":%q}`, task.ID, url)).Result()
	path := "/a2a/tasks/" + getText(task.ID) + "/pushNotificationConfigs/urn%3Aa%2Fb"
	a.getPath(path).Expect(http.StatusOK)
	(&bridgetest.Client{T: t, URL: a.root + path}).Do(http.MethodDelete, "").Expect(http.StatusOK)
	a.getPath(path).Expect(http.StatusNotFound)
}
