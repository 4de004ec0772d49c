//go:build unix

package subprocess

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/budget"
)

func TestSecretIsRedactedAcrossLogRecords(t *testing.T) {
	t.Parallel()
	f := startPool(t, "", Options{})
	s := f.connectSession("", false, "KEY=SECRETVALUE")
	s.start(fmt.Sprintf(`for n in %d %d; do printf "%%${n}s$KEY\n" x >&2; printf "%%${n}s$KEY\n" x; done; respond 1; echo end >&2`,
		maxLogLine-9, maxLogLine-2)).Expect(t, `"result"`)
	f.waitForLog("stderr=end")
	if log := f.readLog(); strings.Contains(log, "xSE") || strings.Contains(log, "VALUE") || !strings.Contains(log, "x$KEY") {
		t.Errorf("log: %s", strings.Join(strings.Fields(log), " "))
	}
}

func TestResponseAmidOtherOutput(t *testing.T) {
	t.Parallel()
	f := startPool(t, "", Options{})
	s := f.connectSession("", false)
	s.start(`printf 'working {1/2}...'; respond 1`).Expect(t, `"result":1`)
	s.start(`printf '%s done\n' "$(respond 2)"`).Expect(t, `"result":2`)
	s.start(`printf 'working...'; respond '{"a":NaN}'`).Expect(t, `"error"`, "invalid JSON")
	s.start(`printf '{"level":"debug","sent":%s}\n' "$(respond 3)"; respond 4`).Expect(t, `"result":4`)
	joined := s.start(`printf '{"jsonrpc":"2.0","method":"notifications/message"}'; respond 5`)
	joined.Expect(t, core.MethodLog)
	joined.Expect(t, `"result":5`)
	for _, text := range []string{`"working {1/2}..."`, `" done"`, `\"level\":\"debug\"`} {
		if !strings.Contains(f.readLog(), text) {
			t.Errorf("%s is not in the log: %s", text, f.readLog())
		}
	}
}

// The server logs each message to stdout too, and its request has the call's id.
func TestLoggedCopiesOfMessagesAreNotDelivered(t *testing.T) {
	t.Parallel()
	s := startPool(t, "", Options{}).connectSession("session", false)
	call := s.start(`echo "received: $line"
		request='{"jsonrpc":"2.0","id":'$id',"method":"elicitation/create"}'
		echo "sending: $request"; echo "$request"; echo "sent: {\"jsonrpc\":\"2.0\",\"method\":\"notifications/message\"}"
		read -r response; echo "received: $response"; respond '"own"'`)
	request := call.Expect(t, core.MethodElicit)
	if err := s.conn.Send(core.NewResult([]byte(`{"action":"accept"}`)).WithID(request.ID)); err != nil {
		t.Fatal(err)
	}
	call.Expect(t, `"result":"own"`)
}

func TestInvalidUTF8IsReplaced(t *testing.T) {
	t.Parallel()
	f := startPool(t, "", Options{})
	for range 2 {
		f.connectSession("", false).start(`respond "$(printf '"caf\351"')"`).Expect(t, "\"caf\uFFFD\"")
	}
	if n := strings.Count(f.readLog(), "UTF-8"); n != 1 {
		t.Errorf("%d warnings, want 1", n)
	}
}

func TestStderrFloodIsRateLimited(t *testing.T) {
	t.Parallel()
	f := startPool(t, "", Options{})
	const lineCount = 200_000
	f.connectSession("", false).start(fmt.Sprintf(`yes flood | head -n %d >&2; respond 1`, lineCount)).Expect(t, `"result"`)
	f.Close()
	if n := strings.Count(f.readLog(), "flood"); n == 0 || n > lineCount/2 || !strings.Contains(f.readLog(), "dropped_lines") {
		t.Errorf("%d of %d lines were logged", n, lineCount)
	}
}

func TestLineWithNoEnd(t *testing.T) {
	t.Parallel()
	withID := startPool(t, "", Options{MaxMessage: 1 << 20}, func(d *timings) { d.overflowTimeout = time.Hour }).connectSession("", false)
	withID.start(`printf '{"jsonrpc":"2.0","id":%s,"result":{"text":"' $id; head -c 2000000 /dev/zero | tr '\0' x`).Expect(t, "--max-message")

	f := startPool(t, "", Options{MaxMessage: 1 << 20}, func(d *timings) { d.overflowTimeout = 50 * time.Millisecond })
	f.connectSession("", false).start(`printf '{"result":{"text":"'; yes | tr -d '\n'`).Expect(t, "--max-message", "did not end")
	waitUntil(t, "the child is stopped", func() bool { return f.stats.Children.Load() == 0 })
}

func TestReaderWaitsForTheBudget(t *testing.T) {
	t.Parallel()
	memory := budget.New(1)
	f := startPool(t, "", Options{Budget: memory})
	var other budget.Reservation
	memory.Charge(&other, budget.Results, 2)
	large := f.connectSession("large", false).start(`respond "\"$(head -c 1000000 /dev/zero | tr '\0' x)\""`)
	f.connectSession("small", false).getPID()
	time.Sleep(100 * time.Millisecond)
	if len(large.Messages) != 0 {
		t.Fatal("a large result was read while the budget was spent")
	}
	memory.Release(&other)
	large.Expect(t, `"result":"xxx`)
	waitUntil(t, "the budget is free", func() bool { return memory.Used() == 0 })
}

func TestOutputDuringTheProbeIsExplained(t *testing.T) {
	t.Parallel()
	f := startPool(t, "read -r probe; echo ValidationError >&2", Options{})
	s := f.connectSession("", false)
	core.DoAsync(s.conn, core.NewRequest(core.MethodDiscover, fmt.Appendf(nil, `{"_meta":{%q:%s}}`, core.MetaClientInfo, core.ImplementationInfo)))
	f.waitForLog("stderr=ValidationError during=")
	s.start("echo later >&2; respond 1").Expect(t, `"result"`)
	f.waitForLog("stderr=later\n")
}
