//go:build unix

package subprocess

import (
	"fmt"
	"io"
	"log/slog"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// processTree is a child and its descendants: a process group, by its id.
type processTree int

func startTree(cmd *exec.Cmd, logger *slog.Logger) (processTree, error) {
	// A new session is also a new process group. It has no controlling terminal, so
	// a prompt on /dev/tty fails with an error, where a background group would be stopped.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	tree := processTree(cmd.Process.Pid)
	if err := watchdog.add(tree); err != nil {
		logger.Warn("no watchdog: if the bridge is killed, a child that ignores its closed stdin will keep running", "error", err)
	}
	return tree, nil
}

// sendSignal reports whether any process received the signal.
func (t processTree) sendSignal(sig syscall.Signal) bool { return syscall.Kill(-int(t), sig) == nil }

func (t processTree) terminate()    { t.sendSignal(syscall.SIGTERM) }
func (t processTree) kill()         { t.sendSignal(syscall.SIGKILL) }
func (t processTree) isAlive() bool { return t.sendSignal(0) }
func (t processTree) release()      { watchdog.remove(t) }

// treeMemory is the resident bytes of some process groups.
type treeMemory map[processTree]int64

func (m treeMemory) getBytes(t processTree) int64 { return m[t] }

// watchdogScript keeps the last line of its input, a list of process groups,
// and kills them when that input closes, as it does however the bridge exits.
// Linux's parent-death signal would reach neither grandchildren nor macOS.
const watchdogScript = `trap '' HUP INT TERM
while read -r line; do groups=$line; done
[ -n "$groups" ] || exit 0
for g in $groups; do kill -s TERM -- "-$g"; done
sleep 0.5
for g in $groups; do kill -s KILL -- "-$g"; done`

// watchdog is one shell for all the children of this process. It runs while
// there are any.
var watchdog groupWatchdog

type groupWatchdog struct {
	mu    sync.Mutex
	trees []processTree
	input io.WriteCloser
}

func (w *groupWatchdog) add(tree processTree) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.trees = append(w.trees, tree)
	if w.input != nil && w.writeGroups() == nil {
		return nil
	}
	cmd := exec.Command("/bin/sh", "-c", watchdogScript, "agentbridge-watchdog")
	cmd.Dir, cmd.Env = "/", []string{"PATH=/usr/bin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of a signal to our group
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go cmd.Wait() //nolint:errcheck // it only has to be reaped
	w.input = input
	return w.writeGroups()
}

func (w *groupWatchdog) remove(tree processTree) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.trees = slices.DeleteFunc(w.trees, func(t processTree) bool { return t == tree })
	if w.input != nil && (w.writeGroups() != nil || len(w.trees) == 0) {
		w.input.Close()
		w.input = nil
	}
}

func (w *groupWatchdog) writeGroups() error {
	_, err := fmt.Fprintln(w.input, strings.Trim(fmt.Sprint(w.trees), "[]"))
	return err
}
