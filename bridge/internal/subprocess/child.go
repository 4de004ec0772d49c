package subprocess

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/mux"
	"github.com/agentbridge/agentbridge/internal/rawio"
	"github.com/agentbridge/agentbridge/internal/wait"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const (
	// exitGracePeriod is how long a child has after its stdin closes, and again after SIGTERM.
	exitGracePeriod = 2 * time.Second
	// outputGracePeriod is how long an exited child's descendants may keep its
	// pipes open before its calls fail.
	outputGracePeriod = time.Second
)

// ExitError reports the exit of a server process.
type ExitError struct {
	// Status is as in "exit status 3".
	Status string
	// Stderr is the last lines that the process wrote there, without secrets.
	// They are for the operator, and not part of the message, which clients see.
	Stderr []string
}

func (e *ExitError) Error() string { return "the server process ended (" + e.Status + ")" }

func (e *ExitError) lastLine() string {
	if len(e.Stderr) == 0 {
		return ""
	}
	return e.Stderr[len(e.Stderr)-1]
}

// child is one server process, and the [mux.Transport] to it.
type child struct {
	pool                  *Pool
	cmd                   *exec.Cmd
	tree                  processTree
	stdin, stdout, stderr *os.File
	writer                *jsonrpc.LineWriter
	logger                *slog.Logger
	output                *outputLog
	echoes                echoFilter
	startedAt             time.Time
	envKey                string

	caller        core.Caller              // set before conn
	conn          atomic.Pointer[mux.Conn] // nil until connected
	connected     chan struct{}
	stopRequested atomic.Bool // the bridge asked it to exit
	stop          context.CancelFunc
	stopping      <-chan struct{}
	outputClosed  chan struct{} // closed when no more of its output is read

	// pool.mu guards these.
	isFirst   bool  // the child that New started
	responded bool  // it has written a message
	memory    int64 // resident bytes at the last measurement
}

// newChild runs the pool's command with secrets, as NAME=value, in its environment.
func newChild(p *Pool, secrets []string) (*child, error) {
	options := &p.options
	cmd := newCommand(options, secrets)
	// These are our own pipes, since Cmd.Wait would close Cmd's with output unread.
	childIn, stdin, err1 := os.Pipe()
	stdout, childOut, err2 := os.Pipe()
	stderr, childErr, err3 := os.Pipe()
	defer closeFiles(childIn, childOut, childErr)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = childIn, childOut, childErr
	var tree processTree
	err := errors.Join(err1, err2, err3)
	if err == nil {
		tree, err = startTree(cmd, options.Logger)
	}
	if err != nil {
		closeFiles(stdin, stdout, stderr)
		return nil, addQuotingHint(err, options.Command[0])
	}
	enlargePipe(stdout)
	ctx, stop := context.WithCancel(context.Background())
	logger := options.Logger.With("pid", cmd.Process.Pid)
	c := &child{
		pool: p, cmd: cmd, tree: tree, stdin: stdin, stdout: stdout, stderr: stderr,
		writer: jsonrpc.NewLineWriter(rawio.NewPipe(stdin), 2*options.MaxMessage), logger: logger, output: newOutputLog(logger, slices.Concat(secrets, options.Secrets)),
		startedAt: time.Now(), envKey: newEnvKey(secrets),
		connected: make(chan struct{}), stop: stop, stopping: ctx.Done(), outputClosed: make(chan struct{}),
	}
	c.writer.SetBudget(options.Budget)
	return c, nil
}

func closeFiles(files ...*os.File) {
	for _, f := range files {
		f.Close()
	}
}

func (c *child) connect(caller core.Caller, client core.Client) core.Conn {
	conn := mux.New(c, client)
	c.caller = caller
	c.conn.Store(conn)
	close(c.connected)
	return conn
}

// Write implements [mux.Transport].
func (c *child) Write(_ core.CallID, m *core.Message, edits [2]jsonrpc.Edit) error {
	switch m.Kind {
	case jsonrpc.Request:
		c.output.setProbing(m.Is(core.MethodDiscover) && bytes.Contains(m.Meta, []byte(core.ImplementationInfo)))
	case jsonrpc.Response:
		c.echoes.recordResponse(&m.Message, edits[0])
	case jsonrpc.Notification:
	}
	switch err := c.writer.Write(m.Raw, edits[:]...); {
	case err == nil:
		return nil
	case errors.Is(err, jsonrpc.ErrBacklog):
		return fmt.Errorf("%w: it has stopped reading its stdin", core.ErrBusy)
	default:
		return fmt.Errorf("%w: %w", core.ErrClosed, err)
	}
}

// Close implements [mux.Transport].
func (c *child) Close() {
	if !c.isStopping() {
		c.stopRequested.Store(true)
	}
	c.stop()
}

func (c *child) isStopping() bool { return wait.IsClosed(c.stopping) }

func (c *child) isSpare() bool { return c.conn.Load() == nil && !c.isStopping() }

func (c *child) idleSince() (time.Time, bool) {
	if conn := c.conn.Load(); conn != nil {
		return conn.IdleSince()
	}
	return time.Time{}, false
}

// supervise returns when the process and all that it started have exited.
func (c *child) supervise() {
	exited, drained := make(chan struct{}), make(chan struct{})
	go func() {
		_ = c.cmd.Wait() // ProcessState says more
		close(exited)
	}()
	var readers sync.WaitGroup
	readers.Go(c.readStdout)
	readers.Go(func() { c.output.readStderr(c.stderr) })
	go func() {
		readers.Wait()
		close(drained)
	}()

	select {
	case <-exited:
	case <-c.stopping:
	}
	c.stop()
	waitForClose(c.writer.Close(), exitGracePeriod/2)
	c.stdin.Close()
	waitForClose(exited, exitGracePeriod)
	c.tree.terminate()
	killAt := time.Now().Add(exitGracePeriod)
	if !waitForClose(exited, exitGracePeriod) {
		c.tree.kill()
		<-exited
	}

	waitForClose(drained, outputGracePeriod) // the unread output may hold a response
	exit := &ExitError{Status: c.cmd.ProcessState.String(), Stderr: c.output.copyStderrTail()}
	if !c.stopRequested.Load() {
		c.pool.handleCrash(c, exit)
	}
	if conn := c.conn.Load(); conn != nil {
		conn.Fail(exit)
	}
	for c.tree.isAlive() && time.Now().Before(killAt) {
		time.Sleep(10 * time.Millisecond)
	}
	c.tree.kill()
	c.tree.release()
	close(c.outputClosed)
	closeFiles(c.stdout, c.stderr)
}

// waitForClose reports whether done is closed within the timeout.
func waitForClose(done <-chan struct{}, timeout time.Duration) bool {
	select {
	case <-done:
		return true
	case <-time.After(timeout):
		return false
	}
}
