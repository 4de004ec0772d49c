package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

func listChildPIDs(pid string) (children []string) {
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children") // the pattern is valid
	for _, list := range lists {
		text, _ := os.ReadFile(list) // a thread may have ended
		children = append(children, strings.Fields(string(text))...)
	}
	return children
}

func TestAsPID1OrphansAreReaped(t *testing.T) {
	t.Parallel()
	start := func(script string) (*exec.Cmd, string) {
		dir := t.TempDir()
		cmd := exec.CommandContext(t.Context(), bridgetest.Binary(t), "stdio2http", "--listen", "127.0.0.1:0", "--data-dir", t.TempDir(), "--", "sh", "-c", script)
		cmd.Dir, cmd.Stderr = dir, new(strings.Builder)
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		}
		if err := cmd.Start(); err != nil {
			t.Skipf("this system gives users no PID namespace: %v", err)
		}
		return cmd, dir
	}

	cmd, dir := start(`( (until [ -e release ]; do sleep 0.05; done) & ); exec cat`)
	pid := strconv.Itoa(cmd.Process.Pid)
	bridgetest.WaitUntil(t, "PID 1 has the bridge and an orphan", func() bool { return len(listChildPIDs(pid)) == 2 })
	bridgetest.Must(t, os.WriteFile(filepath.Join(dir, "release"), nil, 0o600))
	bridgetest.WaitUntil(t, "the orphan is reaped", func() bool { return len(listChildPIDs(pid)) == 1 })
	bridgetest.Must(t, cmd.Process.Signal(syscall.SIGTERM))
	if err := cmd.Wait(); err != nil {
		t.Errorf("after SIGTERM: %v\n%s", err, cmd.Stderr)
	}

	cmd, _ = start("exit 7")
	_ = cmd.Wait() // the status is checked below
	assertHasAll(t, fmt.Sprint(cmd.Stderr, "; the bridge's ", cmd.ProcessState), "exit status 7", "the bridge's exit status 1")
}

func TestVersionAndCompletion(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"version":                 "agentbridge ",
		"completion bash":         "__start_bridge",
		"completion zsh":          "#compdef bridge",
		"__complete serve --conf": "--config",
	} {
		output, err := exec.Command(bridgetest.Binary(t), strings.Fields(args)...).Output()
		bridgetest.Must(t, err)
		assertHasAll(t, string(output), want)
	}
}
