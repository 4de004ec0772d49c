package load

import (
	"context"
	"iter"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
)

// newSpellingAgent is the official SDK's agent, and repeats a message a letter at a time.
func newSpellingAgent() http.Handler {
	spell := func(_ context.Context, task *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
		return func(yield func(a2a.Event, error) bool) {
			if !yield(a2a.NewSubmittedTask(task, task.Message), nil) {
				return
			}
			var id a2a.ArtifactID
			for i, letter := range task.Message.Parts[0].Text() {
				time.Sleep(2 * time.Millisecond)
				chunk := a2a.NewArtifactUpdateEvent(task, id, a2a.NewTextPart(string(letter)))
				if i == 0 {
					chunk = a2a.NewArtifactEvent(task, a2a.NewTextPart(string(letter)))
					id = chunk.Artifact.ID
				}
				if !yield(chunk, nil) {
					return
				}
			}
			yield(a2a.NewStatusUpdateEvent(task, a2a.TaskStateCompleted, nil), nil)
		}
	}
	return a2asrv.NewJSONRPCHandler(a2asrv.NewHandler(a2asrv.AgentExecutorFunc(spell)))
}

func TestA2AStreamsAreResubscribed(t *testing.T) {
	t.Parallel()
	const text = "call " + Placeholder
	options := Options{URL: startServer(t, newSpellingAgent()), Protocol: A2A, Text: text, Expect: text, Concurrency: 4, Calls: 12}
	assertOutcome(t, mustRun(t, options), true, "no stream was cut")
	options.CutRate = 0.2
	report := mustRun(t, options)
	assertOutcome(t, report, true, "nothing was lost in")
	if report.Calls != 12 {
		t.Errorf("got %+v", report.Counts)
	}
}

func TestA2AFaultsAreCaught(t *testing.T) {
	for name, test := range map[string]struct {
		corrupt   fault
		substring string
	}{
		"dropped":   {func(_, next string) string { return next }, `wyz`},
		"repeated":  {func(event, next string) string { return event + event + next }, `wxxyz`},
		"reordered": {func(event, next string) string { return next + event }, `wyxz`},
		"swapped": {func(event, next string) string {
			return strings.Replace(event, `"taskId":"`, `"taskId":"other`, 1) + next
		}, "another task"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := startFaultyRelay(t, startServer(t, newSpellingAgent()), `"text":"x"`, test.corrupt)
			report := mustRun(t, Options{URL: url, Protocol: A2A, Text: "wxyz", Expect: "wxyz", Calls: 1, StormEvery: time.Hour})
			assertOutcome(t, report, false, test.substring)
		})
	}
}
