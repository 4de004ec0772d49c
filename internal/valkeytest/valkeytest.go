// Package valkeytest runs real Valkey servers for tests that have the build tag
// peers. It needs valkey-server on PATH.
package valkeytest

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/rueidis"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

// Server is a server on loopback, which ends with its test.
type Server struct {
	Port string
	Dir  string

	t    testing.TB
	args []string
	cmd  *exec.Cmd
}

// Start starts a server that saves nothing unless args say so.
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	s := &Server{Port: bridgetest.ReservePort(t), Dir: t.TempDir(), t: t}
	logFile := filepath.Join(s.Dir, "log")
	s.args = append(args, "--bind", "127.0.0.1", "--port", s.Port, "--dir", s.Dir, "--logfile", logFile, "--save", "") //nolint:gocritic // a configuration file must come first
	t.Cleanup(func() {
		s.Kill()
		if t.Failed() {
			log, _ := os.ReadFile(logFile)
			t.Logf("the log of Valkey at %s ends:\n%s", s.Addr(), log[max(0, len(log)-2000):])
		}
	})
	s.Restart()
	return s
}

// Addr returns the server's host and port.
func (s *Server) Addr() string { return "127.0.0.1:" + s.Port }

// URL returns the server's address for redisstore.Open.
func (s *Server) URL() string { return "redis://" + s.Addr() }

// Kill ends the server without letting it save.
func (s *Server) Kill() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill()
		_ = s.cmd.Wait()
		s.cmd = nil
	}
}

// Restart kills the server if it runs, and starts it on what it had saved.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	cmd := exec.Command("valkey-server", s.args...)
	bridgetest.Must(s.t, cmd.Start())
	s.cmd = cmd
	bridgetest.WaitUntil(s.t, "valkey-server answers", func() bool {
		err := s.runCommand([]string{"PING"}).Error()
		return err == nil || strings.Contains(err.Error(), "NOAUTH")
	})
}

// Do runs a command that must succeed, and returns its reply.
func (s *Server) Do(command ...string) rueidis.RedisResult {
	s.t.Helper()
	reply := s.runCommand(command)
	if err := reply.Error(); err != nil && !errors.Is(err, rueidis.Nil) {
		s.t.Fatalf("%s: %v", command, err)
	}
	return reply
}

func (s *Server) runCommand(command []string) rueidis.RedisResult {
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{s.Addr()}, ForceSingleClient: true, DisableCache: true})
	if client != nil {
		defer client.Close()
	}
	if err != nil {
		return rueidis.NewErrorResult(err)
	}
	return client.Do(s.t.Context(), client.B().Arbitrary(command[0]).Args(command[1:]...).Build())
}

// WaitForReply repeats a command until its reply holds the text.
func (s *Server) WaitForReply(text string, command ...string) {
	s.t.Helper()
	for deadline := time.Now().Add(bridgetest.Timeout); ; time.Sleep(50 * time.Millisecond) {
		reply := s.runCommand(command)
		if strings.Contains(reply.String(), text) {
			return
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("%s never gave %q: %s", command, text, reply.String())
		}
	}
}

// StartCluster starts a cluster of two shards, and returns one of them.
func StartCluster(t testing.TB) *Server {
	t.Helper()
	bus := bridgetest.ReservePort(t)
	a := Start(t, "--cluster-enabled", "yes", "--cluster-port", bridgetest.ReservePort(t))
	b := Start(t, "--cluster-enabled", "yes", "--cluster-port", bus)
	a.Do("CLUSTER", "ADDSLOTSRANGE", "0", "8191")
	b.Do("CLUSTER", "ADDSLOTSRANGE", "8192", "16383")
	a.Do("CLUSTER", "MEET", "127.0.0.1", b.Port, bus)
	a.WaitForReply("cluster_state:ok", "CLUSTER", "INFO")
	b.WaitForReply("cluster_state:ok", "CLUSTER", "INFO")
	return a
}
