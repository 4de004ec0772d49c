//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// process is a program that listens, with its descendants.
type process struct {
	command []string
	address string
	logPath string

	pid     int
	running context.Context // ends when the program does
}

func (p *process) url(path string) string { return "http://" + p.address + path }

func (p *process) start(ctx context.Context) error {
	output, err := os.Create(p.logPath)
	if err != nil {
		return err
	}
	defer output.Close()
	cmd := exec.Command(p.command[0], p.command[1:]...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "BRIDGE_") })
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if _, err := cmd.StdinPipe(); err != nil { // supergateway exits when its input ends
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	running, exited := context.WithCancelCause(context.WithoutCancel(ctx))
	go func() { exited(errors.Join(errors.New("it exited"), cmd.Wait())) }()
	p.pid, p.running = cmd.Process.Pid, running

	starting, cancel := context.WithTimeout(running, time.Minute)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	if err := waitForListener(starting, p.address); err != nil {
		output, _ := os.ReadFile(p.logPath)
		return fmt.Errorf("%s: %w\n%.2000s", strings.Join(p.command, " "), err, output)
	}
	return nil
}

// checkLoopback rejects a program that other machines could reach.
func (p *process) checkLoopback() error {
	const listening = 0x0A // TCP_LISTEN
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return err
	}
	v4, err := proc.NetTCP() //nolint:staticcheck // netlink is only faster
	v6, _ := proc.NetTCP6()  //nolint:staticcheck // likewise; and absent without IPv6
	port := uint64(netip.MustParseAddrPort(p.address).Port())
	for _, socket := range append(v4, v6...) {
		if socket.St == listening && socket.LocalPort == port && !socket.LocalAddr.IsLoopback() {
			return fmt.Errorf("%s listens on %v: make it listen on 127.0.0.1 only", strings.Join(p.command, " "), socket.LocalAddr)
		}
	}
	return err
}

// stop signals the process group, and waits.
func (p *process) stop(signal syscall.Signal) {
	if p.running != nil && p.running.Err() == nil {
		_ = syscall.Kill(-p.pid, signal) // it may have exited just now
		<-p.running.Done()
	}
}

// usage is what processes have used so far.
type usage struct {
	cpu            map[int]time.Duration // by process id
	resident, peak uint64                // bytes
}

// cpuSince leaves out processes that have ended meanwhile.
func (u usage) cpuSince(earlier usage) (total time.Duration) {
	for pid, cpu := range u.cpu {
		total += cpu - earlier.cpu[pid]
	}
	return total
}

// listProcesses returns the roots that run, and their descendants.
func (d *deployment) listProcesses(roots ...*process) procfs.Procs {
	all, err := procfs.AllProcs()
	d.err = cmp.Or(d.err, err)
	parents := map[int]int{}
	for _, proc := range all {
		if stat, err := proc.Stat(); err == nil {
			parents[proc.PID] = stat.PPID
		}
	}
	return slices.DeleteFunc(all, func(proc procfs.Proc) bool {
		ancestor := proc.PID
		for ancestor != 0 && !slices.ContainsFunc(roots, func(p *process) bool { return p != nil && p.pid == ancestor && p.running.Err() == nil }) {
			ancestor = parents[ancestor]
		}
		return ancestor == 0
	})
}

// readUsage sums over the processes and their descendants, less the test servers.
// If role is not empty, only those with that first argument count.
func (d *deployment) readUsage(role string, roots ...*process) usage {
	total := usage{cpu: map[int]time.Duration{}}
	for _, proc := range d.listProcesses(roots...) {
		args, _ := proc.CmdLine() // like its status, empty if the process has just exited
		if len(args) == 0 || slices.Index(args, "testserver") == 1 || role != "" && slices.Index(args, role) != 1 {
			continue
		}
		status, _ := proc.NewStatus()
		if cpu, err := readCPUTime(proc.PID); err == nil {
			total.cpu[proc.PID] = cpu
		}
		total.resident += status.VmRSS
		total.peak += status.VmHWM
	}
	return total
}

// readCPUTime reads a process's CPU clock. The ticks in /proc are too coarse for a short trial.
func readCPUTime(pid int) (time.Duration, error) {
	const schedulerClock = 2 // CPUCLOCK_SCHED; the id is that of clock_getcpuclockid(3)
	var t unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &t)
	return time.Duration(t.Nano()), err
}
