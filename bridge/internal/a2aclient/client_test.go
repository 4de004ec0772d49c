package a2aclient

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/internal/a2a/a2atest"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/mcptest"
)

func TestMain(m *testing.M) { mcptest.Main(m) }

// newClient returns a client that has made one attempt to read the card.
func newClient(t testing.TB, options Options) *Client {
	options.Refresh, options.ResumeTimeout, options.MaxMessage, options.MaxEvents = time.Hour, 2*time.Minute, 1<<20, 1000
	options.Logger = slog.New(slog.DiscardHandler)
	c, err := New(options)
	bridgetest.Must(t, err)
	t.Cleanup(c.CloseIdleConnections)
	ctx, cancel := context.WithCancel(t.Context())
	c.WatchCard(ctx, cancel)
	return c
}

func newInMemoryClient(t testing.TB, agent *a2atest.Agent) *Client {
	return newClient(t, Options{URL: agent.URL, Transport: agent.Client().Transport})
}

type nopObserver struct{}

func (nopObserver) SetTaskIDPending(bool)      {}
func (nopObserver) TaskStarted()               {}
func (nopObserver) StatusReceived(*a2a.Status) {}

// sendMessage returns the text of the final status, or the error's.
func sendMessage(t testing.TB, c *Client) string {
	tracker := Tracker{Client: c, Observer: nopObserver{}}
	defer tracker.Memory.Release()
	if err := tracker.Send(t.Context(), a2a.Message{Parts: []a2a.Part{a2a.NewTextPart("hello")}}); err != nil {
		return "error: " + err.Error()
	}
	return a2a.JoinText(tracker.Task.Status.Message.Parts)
}

func expectText(t testing.TB, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Fatalf("got %q, want it to contain %q", text, phrase)
		}
	}
}

func expectRequestCount(t testing.TB, agent *a2atest.Agent, method string, want int) {
	t.Helper()
	if got := len(agent.Requests(method)); got != want {
		t.Fatalf("got %d requests for %s, want %d", got, method, want)
	}
}

var (
	workingTask   = a2atest.FormatTask("WORKING", "")
	completedTask = a2atest.FormatTask("COMPLETED", "done")
)

// roundTripFunc is a transport that tests use to fail without a network.
type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

var errRefused = &net.OpError{Op: "dial", Err: errors.New("connection refused")}
