package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"
)

// actAsInit returns at once unless this process is PID 1, as in a container,
// where every orphan becomes its child. It then runs the bridge as a second
// process, reaps until that one ends, and exits as it did. Reaping within the
// bridge would take the exit statuses that os/exec waits for.
func actAsInit() {
	if os.Getpid() != 1 {
		return
	}
	status, err := superviseSelf()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bridge: as PID 1:", err)
		os.Exit(1)
	}
	if status.Signaled() {
		os.Exit(128 + int(status.Signal()))
	}
	os.Exit(status.ExitStatus())
}

func superviseSelf() (status syscall.WaitStatus, err error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	child, err := os.StartProcess(self, os.Args, &os.ProcAttr{
		Files: []*os.File{os.Stdin, os.Stdout, os.Stderr},
		// In our group it would get a terminal's Ctrl-C twice, and skip its drain.
		Sys: &syscall.SysProcAttr{Setpgid: true, Foreground: term.IsTerminal(0)},
	})
	if err != nil {
		return 0, err
	}
	go func() {
		for s := range signals {
			_ = child.Signal(s) // if it has ended, so are we about to
		}
	}()
	for {
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if pid == child.Pid || err != nil && !errors.Is(err, syscall.EINTR) {
			return status, err
		}
	}
}
