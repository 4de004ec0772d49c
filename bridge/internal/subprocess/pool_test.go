//go:build unix

package subprocess

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/mcptest"
)

func TestEvictionOrder(t *testing.T) {
	t.Parallel()
	f := startPool(t, "", Options{MaxChildren: 5}, func(d *timings) { d.minIdle = 0 })
	busy := f.connectSession("busy", true)
	busy.start("")
	sessions := map[string]*testSession{}
	for _, id := range []string{"idle 1", "disposable 1", "idle 2", "disposable 2"} {
		sessions[id] = f.connectSession(id, strings.HasPrefix(id, "disposable"))
		sessions[id].getPID()
	}
	for i, id := range []string{"disposable 1", "disposable 2", "idle 1", "idle 2"} {
		f.connectSession(fmt.Sprint("new ", i), false).start("")
		if !sessions[id].closed.Load() || f.stats.ChildEvictions.Load() != int64(i+1) {
			t.Fatalf("after %d evictions, %s is still connected", f.stats.ChildEvictions.Load(), id)
		}
	}
	if busy.closed.Load() || f.stats.Children.Load() != 5 {
		t.Errorf("%d children; the busy one is closed: %v", f.stats.Children.Load(), busy.closed.Load())
	}
	if n := strings.Count(f.readLog(), "evicted an idle child"); n == 0 {
		t.Error("no eviction was logged")
	}
}

func TestConnectWaitsForABusyChild(t *testing.T) {
	t.Parallel()
	f := startPool(t, "", Options{MaxChildren: 1}, func(d *timings) { d.queueTimeout = mcptest.Timeout })
	call := f.connectSession("first", true).start("sleep 0.3; respond 1")
	f.connectSession("second", true)
	call.Expect(t, `"result":1`)
}

func TestConnectFailsWhenNoChildMayBeEvicted(t *testing.T) {
	t.Parallel()
	f := startPool(t, "", Options{MaxChildren: 1}, func(d *timings) { d.queueTimeout = 50 * time.Millisecond })
	active := f.connectSession("active", false)
	_, err := f.tryConnectSession("late", true)
	if !errors.Is(err, core.ErrBusy) || !strings.Contains(err.Error(), "--max-children") || active.closed.Load() {
		t.Errorf("got %v; the active session is closed: %v", err, active.closed.Load())
	}
	if f.stats.ChildRejections.Load() != 1 || !strings.Contains(f.readLog(), "rejected a session") {
		t.Errorf("%d rejections; log: %s", f.stats.ChildRejections.Load(), f.readLog())
	}
}

func TestBurstIsQueuedWithinTheLimit(t *testing.T) {
	t.Parallel()
	f := startPool(t, "", Options{MaxChildren: 3, MaxSpares: 2}, func(d *timings) { d.minDisposableIdle = 100 * time.Millisecond })
	var sessions sync.WaitGroup
	for i := range 20 {
		sessions.Go(func() {
			if _, err := f.tryConnectSession(fmt.Sprint(i), true); err != nil {
				t.Error(err)
			}
			if n := f.stats.Children.Load(); n > 3 {
				t.Errorf("%d children", n)
			}
		})
	}
	sessions.Wait()
}

func TestMemoryLimitSpansPools(t *testing.T) {
	t.Parallel()
	// Each child has a descendant that holds 20 MiB while it is blocked on a pipe.
	const holdMemory = `dd if=/dev/zero bs=20971520 count=1 2>/dev/null | { head -c 1 >/dev/null; respond 1; sleep 600; } &`
	limit := NewMemoryLimit(64 << 20)
	other := startPool(t, "", Options{Memory: limit})
	oldest := other.connectSession("oldest", true)
	oldest.start(holdMemory).Expect(t, `"result"`)
	f := startPool(t, "", Options{Memory: limit})
	for i := range 3 {
		f.connectSession(fmt.Sprint(i), true).start(holdMemory).Expect(t, `"result"`)
		limit.measure(0)
		if used := f.stats.ChildMemory.Load() + other.stats.ChildMemory.Load(); used < 20<<20 || used > limit.limit {
			t.Fatalf("the children use %d MiB", used>>20)
		}
	}
	if !oldest.closed.Load() {
		t.Error("the other pool's older child was not evicted")
	}
}

func TestOnlyChildMayExceedTheMemoryLimit(t *testing.T) {
	t.Parallel()
	f := startPool(t, "", Options{Memory: NewMemoryLimit(1), MaxSpares: 1})
	s := f.connectSession("", true)
	s.getPID()
	f.options.Memory.measure(0)
	f.enforceMemoryLimit()
	time.Sleep(2 * spareStartDelay)
	if s.closed.Load() || f.stats.Children.Load() != 1 {
		t.Errorf("%d children; the session's is closed: %v", f.stats.Children.Load(), s.closed.Load())
	}
}

func TestSparesFollowTheArrivalRate(t *testing.T) {
	t.Parallel()
	f := startPool(t, "", Options{MaxSpares: 3}, func(d *timings) { d.arrivalWindow = 2 * time.Second })
	pids := map[string]bool{f.connectSession("first", false).getPID(): true}
	waitUntil(t, "there is a spare", func() bool { return f.HasSpare(nil) })
	spare := f.Processes()[1]
	if pid := f.connectSession("second", false).getPID(); !spare.Spare || pid != fmt.Sprint(spare.PID) {
		t.Fatalf("the session got process %s, not the spare %+v", pid, spare)
	}
	waitUntil(t, "there are three spares", func() bool {
		s := f.connectSession("next", false)
		defer s.conn.Close()
		pid := s.getPID()
		if pids[pid] {
			t.Fatalf("process %s served two sessions", pid)
		}
		pids[pid] = true
		time.Sleep(2 * spareStartDelay)
		return f.countSpares() == 3
	})
	waitUntil(t, "one spare is left", func() bool { return f.countSpares() == 1 })
}

func TestSparesKeepToTheirSecrets(t *testing.T) {
	t.Parallel()
	f := startPool(t, "", Options{MaxSpares: 2})
	for _, key := range []string{"ann", "ann", "bob", "", "bob"} {
		var secrets []string
		if key != "" {
			secrets = []string{"KEY=" + key}
		}
		f.connectSession(key, false, secrets...).start(`respond "\"$KEY\""`).Expect(t, `"result":"`+key+`"`)
		waitUntil(t, "there is a spare", func() bool { return f.HasSpare(secrets) })
	}
}

func TestFailedSpareTurnsSparesOff(t *testing.T) {
	t.Parallel()
	lock := filepath.Join(t.TempDir(), "lock")
	f := startPool(t, fmt.Sprintf(`mkdir %q || exit 1; trap 'sleep 0.2; rmdir %[1]q' EXIT`, lock), Options{MaxSpares: 4})
	first := f.connectSession("first", false)
	first.getPID()
	f.waitForLog("spare children are now off")
	if f.AllowsSpares(nil) || f.LastExit() != nil || len(f.launchFailed) != 0 {
		t.Errorf("spares are allowed: %v; last exit: %v", f.AllowsSpares(nil), f.LastExit())
	}
	first.conn.Close()
	f.connectSession("second", false).getPID() // it starts only once the lock is free
}

func TestCrashDelaysOnlyItsSession(t *testing.T) {
	t.Parallel()
	f := startPool(t, "", Options{})
	crashing := f.connectSession("crashing", false)
	crashing.start("printf 'Traceback:\\n  File x\\n' >&2; exit 3").Expect(t, "exit status 3", "!Traceback")
	if exit := f.LastExit(); !slices.Equal(exit.Stderr, []string{"Traceback:", "  File x"}) || !strings.Contains(f.readLog(), `stderr="  File x"`) {
		t.Errorf("stderr %q; log: %s", exit.Stderr, f.readLog())
	}
	other := core.Caller{Session: &testSession{id: "other"}}
	if !f.HasCrashed(core.Caller{Session: crashing}) || f.HasCrashed(other) || f.getCrashDelay(other) != 0 {
		t.Error("the crash is not recorded for its session alone")
	}
}

func TestChildHasNoControllingTerminal(t *testing.T) {
	t.Parallel()
	f := startPool(t, "", Options{})
	s := f.connectSession("", false)
	s.getPID()
	if session, err := unix.Getsid(f.Processes()[0].PID); err != nil || session != f.Processes()[0].PID {
		t.Errorf("the child is in session %d, which is not its own: %v", session, err)
	}
	s.start("cat /dev/tty || exit 255").Expect(t, "exit status 255")
	f.waitForLog(`last_stderr="cat: /dev/tty`)
}

func TestProgramIsSearchedInTheChildsPath(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	cat, err := exec.LookPath("cat")
	if err := errors.Join(err, os.Mkdir(dir+"/bin", 0o700), os.Symlink(cat, dir+"/bin/private-server")); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{"/nowhere:" + dir + "/bin", "bin"} {
		pool, err := New(Options{Command: []string{"private-server"}, Dir: dir, Env: EditEnv(InheritedEnv(), []string{"PATH=" + path})})
		if err != nil {
			t.Fatalf("PATH=%s: %v", path, err)
		}
		pool.Close()
	}
	for _, command := range []string{"npx -y pkg", "npx -y @scope/pkg"} {
		if _, err := New(Options{Command: []string{command}}); err == nil || !strings.Contains(err.Error(), "separate words") {
			t.Errorf("%q as one word: %v", command, err)
		}
	}
}
