//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agentbridge/agentbridge/bench/load"
	"github.com/agentbridge/agentbridge/internal/faultrelay"
)

// deployment is the processes of one subject, fresh for each measurement. It keeps the
// first error of its methods, after which they do nothing.
type deployment struct {
	ctx         context.Context
	binaryCache *binaryCache
	dir         string
	options     load.Options // the workload's, which the subject points at itself
	server      []string     // nil for the test server
	err         error

	processes []*process
	measured  []*process
	redis     *process
	// role, unless empty, is the subcommand of the one process to measure.
	role     string
	cleanups []func()

	// These are set in the workloads with a faulty relay.
	relay        *faultrelay.Relay
	proxyCommand []string
	runsPath     string
	isBridge     bool

	client    *load.Client
	lastUsage usage // by the end of the last trial
}

func newDeployment(ctx context.Context, binaryCache *binaryCache, options load.Options) *deployment {
	d := &deployment{ctx: ctx, binaryCache: binaryCache, options: options}
	d.dir = d.keepError(os.MkdirTemp(binaryCache.dir, ""))
	return d
}

// keepError returns value, and records err if it is the first.
func (d *deployment) keepError(value string, err error) string {
	d.err = cmp.Or(d.err, err)
	return value
}

func (d *deployment) build(pkg string) string { return d.keepError(d.binaryCache.build(d.ctx, pkg)) }
func (d *deployment) bridgePath() string      { return d.build("cmd/bridge") }

// serverCommand returns the command of the workload's stdio server, with flags.
func (d *deployment) serverCommand(flags ...string) []string {
	if d.server != nil {
		return slices.Concat(d.server, flags)
	}
	return append([]string{d.bridgePath(), "testserver"}, flags...)
}

func (d *deployment) install(p npmPackage) string { return d.keepError(p.install(d.ctx)) }

// writeFile writes a file, and returns its path.
func (d *deployment) writeFile(name string, content []byte) string {
	path := filepath.Join(d.dir, name)
	return d.keepError(path, os.WriteFile(path, content, 0o600))
}

// start runs a command until the deployment is closed, and waits until it listens. In
// its arguments, {address} and {port} stand for a free one, and {dir} for a new
// directory.
func (d *deployment) start(command ...string) *process {
	p := &process{address: d.keepError(findFreeAddress())}
	_, port, _ := strings.Cut(p.address, ":")
	dir := d.keepError(os.MkdirTemp(d.dir, ""))
	placeholders := strings.NewReplacer("{address}", p.address, "{port}", port, "{dir}", filepath.Join(dir, "data"))
	for _, arg := range command {
		p.command = append(p.command, placeholders.Replace(arg))
	}
	p.logPath = filepath.Join(dir, "log")
	if d.err == nil {
		d.processes = append(d.processes, p)
		d.err = p.start(d.ctx)
		d.err = cmp.Or(d.err, p.checkLoopback())
	}
	return p
}

// startBridge runs a listening subcommand with default settings, but for args.
func (d *deployment) startBridge(subcommand string, args ...string) *process {
	return d.start(append([]string{d.bridgePath(), subcommand, "--listen", "{address}", "--data-dir", "{dir}"}, args...)...)
}

// startStdio2http runs the bridge over a child.
func (d *deployment) startStdio2http(child []string, flags ...string) *process {
	return d.startBridge("stdio2http", slices.Concat(flags, []string{"--"}, child)...)
}

// setTarget sends the load to a process, and measures that process.
func (d *deployment) setTarget(p *process, path string) {
	d.options.URL = p.url(path)
	d.measured = append(d.measured, p)
}

// flushFiles keeps the disk from writing one subject's log in another's trial.
func (d *deployment) flushFiles() {
	dir, err := os.Open(d.dir)
	if err == nil {
		err = errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close())
	}
	d.err = cmp.Or(d.err, err)
}

// close may be called again.
func (d *deployment) close() {
	if d.client != nil {
		d.client.Close(d.ctx)
	}
	d.client, d.options = nil, load.Options{} // the payload may be large
	descendants := d.listProcesses(d.processes...)
	for _, p := range slices.Backward(d.processes) {
		p.stop(syscall.SIGKILL)
	}
	for _, proc := range descendants { // those in process groups of their own
		_ = syscall.Kill(proc.PID, syscall.SIGKILL) // most have exited
	}
	d.processes = nil
	for _, f := range d.cleanups {
		f()
	}
	d.cleanups = nil
	os.RemoveAll(d.dir)
}
