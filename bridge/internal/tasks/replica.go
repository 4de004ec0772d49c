package tasks

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/eventstore"
	"github.com/agentbridge/agentbridge/internal/wait"
)

// A legacy task may run on another node than its session, after that has moved. A
// request cannot be forwarded to the task, since its response belongs in the
// session's journal. So the task is read from a view of its own journal, and gets
// commands through the store's message queue. A command is a response to an input
// request or, if empty, a cancellation.

// replicaPollInterval is how often a node polls another node's task, and its own queue.
const replicaPollInterval = 500 * time.Millisecond

// sendCommand gives a command to a running task. The queue has a line for each:
// the task's stream, a space and the command.
func (s *Server) sendCommand(ctx context.Context, ref taskRef, command []byte) error {
	if t := s.findRunning(ref); t != nil {
		return t.runCommand(command)
	}
	shared := s.store.Shared()
	if shared == nil {
		return nil
	}
	return shared.Enqueue(ctx, ref.journalName(), fmt.Appendf(nil, "%d %s\n", ref.Stream, command))
}

// pollCommands runs the commands that other nodes send to j's tasks, until j is closed or lost.
func (s *Server) pollCommands(j *journal) {
	for j.Err() == nil && wait.Sleep(j.ctx, replicaPollInterval) == nil {
		if j.runningCount.Load() == 0 {
			continue
		}
		// If commands are lost, a cancellation is sent again, and an input request stays open.
		lines, _ := s.store.Shared().Dequeue(j.ctx, j.Name())
		for line := range bytes.Lines(lines) {
			number, command, _ := bytes.Cut(bytes.TrimSpace(line), []byte(" "))
			stream, _ := strconv.ParseUint(string(number), 10, 64)
			if t := s.findRunning(j.scope.newTaskRef(j.Journal, eventstore.StreamID(stream))); t != nil {
				_ = t.runCommand(command) // a server that has exited fails the task
			}
		}
	}
}

func (t *task) runCommand(command []byte) error {
	if len(command) == 0 {
		t.cancel()
		return nil
	}
	var m core.Message
	if err := m.Parse(command); err != nil {
		return err
	}
	return t.forwardInputResponse(&m)
}
