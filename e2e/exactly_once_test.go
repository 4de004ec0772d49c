package e2e

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/faultrelay"
)

var (
	relayCalls = flag.Int("relay-calls", 0, "`count` of calls through the faulty relay, with a fault every 50 ms and stalls that never end (default: a short run)")
	relaySeed  = flag.Uint64("relay-seed", 1, "seed of the faulty relay")
)

// relayPairing is the two bridges at the ends of a relay.
type relayPairing struct {
	serverCommand string
	clientArgs    func(t *testing.T, relayURL string) []string
	tool          string // the counting tool's name at the host
}

var (
	mcpPairing = relayPairing{"stdio2http", func(t *testing.T, relayURL string) []string {
		return []string{"http2stdio", "--token-dir", t.TempDir(), relayURL + "/mcp"}
	}, "count"}
	a2aPairing = relayPairing{"mcp2a2a", func(_ *testing.T, relayURL string) []string {
		return []string{"a2a2mcp", "--ignore-card-url", "agent=" + relayURL}
	}, "agent_count"}
)

// relayRun is a stdio host that calls a counting tool through a bridge, a
// faulty relay and another bridge. Call number i has the id i and the text "call-i".
type relayRun struct {
	t         *testing.T
	server    *bridgetest.Process
	relay     *faultrelay.Relay
	runsPath  string
	input     io.Writer
	output    *bufio.Scanner
	tool      string
	meta      string
	callCount int
}

func startRelayRun(t *testing.T, pairing relayPairing, era string) *relayRun {
	r := &relayRun{t: t, tool: pairing.tool, runsPath: filepath.Join(t.TempDir(), "runs"), callCount: 3000}
	r.server = bridgetest.Start(t, pairing.serverCommand, "--", bridgetest.Build(t, "./e2e/testdata/counter"), r.runsPath)
	options := faultrelay.Options{Target: strings.TrimPrefix(r.server.URL, "http://"), Seed: *relaySeed}
	if *relayCalls > 0 {
		r.callCount, options.Interval = *relayCalls, 50*time.Millisecond
	} else {
		options.Interval, options.StallDuration = time.Millisecond, 100*time.Millisecond
	}
	var err error
	r.relay, err = faultrelay.Start(options)
	bridgetest.Must(t, err)
	t.Cleanup(r.relay.Close)

	cmd := exec.CommandContext(t.Context(), bridgetest.Binary(t), pairing.clientArgs(t, "http://"+r.relay.Addr())...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "XDG_STATE_HOME="+t.TempDir()), t.Output()
	r.input, err = cmd.StdinPipe()
	bridgetest.Must(t, err)
	output, err := cmd.StdoutPipe()
	bridgetest.Must(t, err)
	bridgetest.Must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test has killed it
	r.output = bufio.NewScanner(output)

	if era == "modern" {
		r.meta = `,"_meta":{` + strings.TrimSuffix(pipedModernMeta, ",") + `}`
	} else {
		fmt.Fprint(r.input, pipedHandshake)
		r.readResponse()
	}
	bridgetest.WaitUntil(t, "the tool", func() bool {
		fmt.Fprintf(r.input, `{"jsonrpc":"2.0","id":0,"method":"tools/list","params":{%s}}`+"\n", strings.TrimPrefix(r.meta, ","))
		return strings.Contains(string(r.readResponse().Raw), strconv.Quote(r.tool))
	})
	r.relay.StartFaults()
	return r
}

// readResponse skips notifications, such as the warning after a restart.
func (r *relayRun) readResponse() *core.Message {
	for m := new(core.Message); r.output.Scan(); {
		bridgetest.Must(r.t, m.Parse(r.output.Bytes()))
		if m.Method == nil {
			return m
		}
	}
	r.t.Fatal("the host's bridge closed its output")
	return nil
}

// makeCalls keeps 64 calls in flight, and calls afterResponse with the count of
// responses so far. It returns the error of each call that failed, by number.
func (r *relayRun) makeCalls(afterResponse func(count int)) map[int]string {
	const inFlight = 64
	failures, responded := map[int]string{}, map[int]bool{}
	for sent := 0; len(responded) < r.callCount; afterResponse(len(responded)) {
		for ; sent < min(len(responded)+inFlight, r.callCount); sent++ {
			fmt.Fprintf(r.input, `{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":%q,"arguments":{"text":"call-%[1]d"}%[3]s}}`+"\n", sent, r.tool, r.meta)
		}
		m := r.readResponse()
		number, err := strconv.Atoi(string(m.ID))
		if err != nil || responded[number] {
			r.t.Fatalf("unexpected response %s", m.Raw)
		}
		responded[number] = true
		if m.Error != nil {
			failures[number] = m.Err().Message
		} else {
			assertContains(r.t, string(m.Result), fmt.Sprintf(`"call-%d"`, number))
		}
	}
	return failures
}

// checkRuns checks that each call ran once or, if it failed, at most once.
func (r *relayRun) checkRuns(failures map[int]string) {
	data, err := os.ReadFile(r.runsPath)
	bridgetest.Must(r.t, err)
	runs, total := map[string]int{}, 0
	for text := range strings.FieldsSeq(string(data)) {
		runs[text]++
		total++
	}
	for number := range r.callCount {
		if count := runs[fmt.Sprint("call-", number)]; count > 1 || count == 0 && failures[number] == "" {
			r.t.Fatalf("call %d ran %d times; its error: %q", number, count, failures[number])
		}
	}
	r.t.Logf("%d calls, %d runs, %d failed calls, %d network faults", r.callCount, total, len(failures), r.relay.FaultCount())
	if r.relay.FaultCount() < 10 {
		r.t.Error("the relay caused too few faults")
	}
}

func TestEachCallRunsOnceOnABadNetwork(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		pairing relayPairing
		era     string
	}{"legacy": {mcpPairing, "legacy"}, "modern": {mcpPairing, "modern"}, "a2a": {a2aPairing, "legacy"}} {
		t.Run(name, func(t *testing.T) {
			r := startRelayRun(t, c.pairing, c.era)
			failures := r.makeCalls(func(int) {})
			for number, message := range failures {
				t.Fatalf("%d calls failed, such as number %d: %s", len(failures), number, message)
			}
			r.checkRuns(failures)
		})
	}
}

func TestNoCallRunsTwiceOnABadNetworkWithKills(t *testing.T) {
	t.Parallel()
	r := startRelayRun(t, mcpPairing, "legacy")
	killInterval := min(r.callCount/4, 5000)
	failures := r.makeCalls(func(count int) {
		if count%killInterval == killInterval/2 {
			r.server.Kill()
			r.server.Restart()
		}
	})
	for _, message := range failures {
		assertContains(t, message, "the bridge stopped during the call")
	}
	r.checkRuns(failures)
}
