//go:build linux

package e2e

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/sse"
)

var (
	killRounds = flag.Int("kill-rounds", 5, "how often TestKillsUnderLoad kills the bridge")
	soakTime   = flag.Duration("soak", 3*time.Second, "how long TestSoak runs")
)

// newStreamRequest returns a session's POST for a client that must survive a failed connection.
func newStreamRequest(s *bridgetest.Client, body string) *http.Request {
	request, _ := http.NewRequest(http.MethodPost, s.URL, strings.NewReader(body))
	request.Close = true
	for _, header := range append(slices.Clone(s.Headers), "Accept: text/event-stream") {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	return request
}

// callUntilCut makes a call and returns its events, each as its id, a space and
// its data, until the bridge is killed.
func callUntilCut(s *bridgetest.Client, body string) (events []string, complete bool) {
	response, err := http.DefaultClient.Do(newStreamRequest(s, body))
	if err != nil {
		return nil, false
	}
	defer response.Body.Close()
	for reader := sse.NewReader(response.Body, 1<<20); ; {
		event, err := reader.Next()
		if err != nil {
			return events, err == io.EOF //nolint:errorlint // a cut gives another error
		}
		events = append(events, fmt.Sprintf("%s %s", event.ID, event.Data))
	}
}

// Every event that a client saw before a kill replays identically after it, and
// every call ends exactly once.
func TestKillsUnderLoad(t *testing.T) {
	t.Parallel()
	// A round stores about 10 MiB, so in a long run the kills also interrupt eviction.
	p := bridgetest.Start(t, "stdio2http", "--store-size", "512MiB", "--", bridgetest.Binary(t), "testserver")
	c := &bridgetest.Client{T: t, URL: p.URL + "/mcp"}
	sessions, random := []*bridgetest.Client{openSession(c), openSession(c)}, rand.New(rand.NewPCG(3, 4))
	var streams, cut int
	for range *killRounds {
		seen := make([][][]string, 8)
		var workers, started sync.WaitGroup
		started.Add(len(seen))
		for w := range seen {
			call := bridgetest.Request("tools/call", fmt.Sprintf(`{"name":"count","arguments":{"n":%d,"delay_ms":%d},"_meta":{"progressToken":1}}`, 20+w*40, w%2))
			workers.Go(func() {
				for complete := true; complete; {
					var events []string
					events, complete = callUntilCut(sessions[w/2%2], call)
					if len(seen[w]) == 0 {
						started.Done()
					}
					seen[w] = append(seen[w], events)
				}
			})
		}
		started.Wait()
		time.Sleep(time.Duration(random.IntN(30_000)) * time.Microsecond)
		p.Kill()
		workers.Wait()
		p.Restart()

		for w, calls := range seen {
			for _, events := range calls[max(0, len(calls)-3):] {
				if len(events) == 0 {
					continue
				}
				start, _, _ := strings.Cut(events[0], " ")
				r, replayed := sessions[w/2%2].Resume(start).Expect(http.StatusOK), events[:1:1]
				for event, more := r.Event(); more; event, more = r.Event() {
					replayed = append(replayed, fmt.Sprintf("%s %s", event.ID, event.Data))
				}
				all := strings.Join(replayed, "\n")
				if !strings.HasPrefix(all, strings.Join(events, "\n")) || strings.Count(all, `"id":1,`) != 1 || !strings.Contains(replayed[len(replayed)-1], `"id":1,`) {
					t.Fatalf("the client saw\n%s\nand the replay is\n%s", strings.Join(events, "\n"), all)
				}
				streams, cut = streams+1, cut+strings.Count(all, "may have run")
			}
		}
	}
	t.Logf("%d kills; %d streams replayed, of which %d were cut off", *killRounds, streams, cut)
	assertEqual(t, "some call was cut off", cut > 0, true)
}

// resourceUsage is what a bridge holds.
type resourceUsage struct{ goroutines, descriptors, children, residentMiB, storeMiB int }

func readUsage(t *testing.T, p *bridgetest.Process) resourceUsage {
	metrics := (&bridgetest.Client{T: t, URL: p.URL + "/metrics"}).Do(http.MethodGet, "").Text()
	gauge := func(name string) int {
		match := regexp.MustCompile(`(?m)^\w*` + name + ` (\S+)$`).FindStringSubmatch(metrics)
		if match == nil {
			t.Fatalf("no metric %s", name)
		}
		value, _ := strconv.ParseFloat(match[1], 64)
		return int(value)
	}
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.PID()))
	bridgetest.Must(t, err)
	return resourceUsage{gauge("go_goroutines"), len(descriptors), gauge("_children"), gauge("resident_memory_bytes") >> 20, gauge("store_bytes") >> 20}
}

// Sessions open and close, children crash, readers stall and input requests get no
// response. Afterwards the bridge holds no more resources than it did before.
func TestSoak(t *testing.T) {
	t.Parallel()
	// The same limit for any -soak time: a leak of stalled streams, at 4 MB each, soon passes it.
	const maxResidentGrowthMiB = 48
	p, _ := serveFixture(t, "--store-size 16MiB --idle-timeout 2s --session-timeout 5s --input-timeout 1s --max-children 256", "-era legacy")
	bridgetest.WaitUntil(t, "the spare child runs", func() bool { return readUsage(t, p).children == 1 })
	before := readUsage(t, p)
	ctx, cancel := context.WithTimeout(t.Context(), *soakTime)
	defer cancel()
	behaviors := []func(c *bridgetest.Client){
		func(c *bridgetest.Client) {
			s := openSession(c)
			s.CallTool("count", `{"n":200}`).Result()
			s.Do(http.MethodDelete, "").Text()
		},
		func(c *bridgetest.Client) {
			s := openSession(c)
			s.CallTool("exit", `{"n":1}`).Error()
			s.CallTool("pid", "{}").Result()
		},
		func(c *bridgetest.Client) {
			stalled := openSession(c).CallTool("count", fmt.Sprintf(`{"n":200,"text":%q}`, bytes.Repeat([]byte("x"), 20_000)))
			time.Sleep(300 * time.Millisecond)
			stalled.Cut()
		},
		func(c *bridgetest.Client) {
			callModernTool(c, "ask", "{}", "").Until("")
			r := callModernTool(c, "count", `{"n":1,"ms":600000}`, `,"_meta":{"progressToken":1}`)
			r.Until(core.MethodProgress)
			r.Cut()
		},
	}
	var wg sync.WaitGroup
	for _, behavior := range behaviors {
		wg.Go(func() {
			for ctx.Err() == nil {
				behavior(&bridgetest.Client{T: t, URL: p.URL + "/mcp"})
				time.Sleep(100 * time.Millisecond)
			}
		})
	}
	for tick := time.Tick(*soakTime / 10); ctx.Err() == nil; <-tick {
		now := readUsage(t, p)
		t.Logf("%+v", now)
		if now.storeMiB > 2*16 {
			t.Errorf("the store holds %d MiB", now.storeMiB)
		}
		if now.residentMiB > before.residentMiB+maxResidentGrowthMiB {
			t.Errorf("resident memory grew from %d to %d MiB, by more than %d MiB", before.residentMiB, now.residentMiB, maxResidentGrowthMiB)
		}
	}
	wg.Wait()
	var after resourceUsage
	defer func() { t.Logf("before %+v, after %+v", before, after) }()
	bridgetest.WaitUntil(t, "all resources are released", func() bool {
		after = readUsage(t, p)
		return after.children <= before.children && after.storeMiB == 0 && after.descriptors <= before.descriptors && after.goroutines <= before.goroutines+2
	})
}
