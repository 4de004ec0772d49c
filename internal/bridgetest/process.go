package bridgetest

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Process is a running listening command. It is stopped when the test ends.
type Process struct {
	URL     string // scheme and address, with no path
	DataDir string

	t      testing.TB
	env    []string
	args   []string
	cmd    *exec.Cmd
	exited chan struct{}
	// logFile is the command's stderr. Unlike a pipe, it has each line as soon as that is written.
	logFile *os.File
}

// Start runs a listening command, given as on the command line, on a free
// loopback port and with a new data directory. Flags in args override both. The
// start-up probe is off, so that a server sees only the test's own sessions.
func Start(t testing.TB, args ...string) *Process {
	t.Helper()
	return StartWithEnv(t, nil, args...)
}

// StartWithEnv is [Start] with more NAME=value variables.
func StartWithEnv(t testing.TB, env []string, args ...string) *Process {
	t.Helper()
	logFile, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	Must(t, err)
	p := &Process{t: t, env: env, args: args, DataDir: t.TempDir(), logFile: logFile}
	t.Cleanup(func() {
		defer logFile.Close()
		p.Stop()
		if log := p.Log(); t.Failed() || strings.Contains(log, "DATA RACE") || strings.Contains(log, "\npanic: ") {
			t.Errorf("the bridge's log ends:\n%s", log[max(0, len(log)-6000):])
		}
	})
	p.start("127.0.0.1:" + ReservePort(t))
	return p
}

var listeningPattern = regexp.MustCompile(`msg=listening address=(\S+:\S+)\s`)

func (p *Process) start(address string) {
	p.t.Helper()
	logOffset := len(p.Log())
	cmd := exec.Command(Binary(p.t), slices.Insert(slices.Clone(p.args), 1, "--listen", address, "--data-dir", p.DataDir, "--drain", "2s")...)
	cmd.Env, cmd.Stderr = slices.Concat(os.Environ(), []string{"BRIDGE_STARTUP_PROBE=false"}, p.env), p.logFile
	cmd.SysProcAttr = newProcessAttributes()
	Must(p.t, cmd.Start())
	exited := make(chan struct{})
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // Stop reports the status
		close(exited)
	}()
	WaitUntil(p.t, "the bridge listens", func() bool {
		match := listeningPattern.FindStringSubmatch(p.Log()[logOffset:])
		select {
		case <-exited:
			p.t.Fatalf("the bridge ended with %v", cmd.ProcessState)
		default:
		}
		if match != nil {
			p.URL = match[1]
		}
		return match != nil
	})
}

// Restart starts the stopped or killed command again, on the same address and data.
func (p *Process) Restart() {
	p.t.Helper()
	_, address, _ := strings.Cut(p.URL, "://")
	p.start(address)
}

// Kill ends the process as kill -9 does, and waits.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // it may have ended already
	<-p.exited
}

// Signal sends a signal.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	Must(p.t, p.cmd.Process.Signal(signal))
}

// Stop sends SIGTERM, waits, and returns the exit status.
func (p *Process) Stop() int {
	if p.cmd == nil {
		return -1
	}
	if p.cmd.Process.Signal(syscall.SIGTERM) != nil {
		p.Kill()
	}
	return p.Wait()
}

// Wait waits for the process to end, and returns its exit status.
func (p *Process) Wait() int {
	select {
	case <-p.exited:
	case <-time.After(Timeout):
		p.t.Error("the bridge did not stop")
		_ = p.cmd.Process.Signal(syscall.SIGQUIT) // for its stacks in the log
		time.Sleep(time.Second)
		p.Kill()
	}
	return p.cmd.ProcessState.ExitCode()
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Log returns all that the command has written to stderr, across restarts.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.logFile.Name())
	Must(p.t, err)
	return string(text)
}
