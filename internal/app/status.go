package app

import (
	"cmp"
	"net/url"
	"time"

	"github.com/agentbridge/agentbridge/bridge/stdio2http"
	"github.com/agentbridge/agentbridge/internal/status"
)

func (s *Service) buildStatusReport() status.Report {
	report := status.Report{
		Version: Version(), Time: time.Now(), Started: s.started,
		Store:   status.Store{Location: s.describeStore(), Bytes: s.Store.Size(), MaxBytes: s.config.Store.MaxSize},
		Servers: s.DescribeServers(), Activity: s.Telemetry.DescribeActivity(),
	}
	if err := s.Store.Err(); err != nil {
		report.Store.Error = err.Error()
	}
	return report
}

// describeStore returns the store's directory, or the address of Redis without its credentials.
func (s *Service) describeStore() string {
	if disk, ok := s.Store.(interface{ Dir() string }); ok {
		return disk.Dir()
	}
	if u, err := url.Parse(s.config.Replicas.URL); err == nil {
		return u.Scheme + "://" + u.Host
	}
	return "Redis"
}

// DescribeServer returns the status of a backend, which is nil if it is not open,
// given its latest probe. Its state is [status.Starting] if probe is nil.
func DescribeServer(name string, backend Backend, probe *ProbeResult) status.Server {
	server, exit := status.Server{Name: name, State: status.Starting}, findLastExit(backend)
	if probe != nil {
		server.State, server.Info = status.Up, probe.Server
		if probe.Err != nil {
			server.State, server.Error, exit = status.Down, probe.Err.Error(), cmp.Or(probe.Exit, exit)
		}
	}
	if exit != nil {
		server.LastExit = &status.Exit{Status: exit.Status, Stderr: exit.Stderr}
	}
	if children, ok := backend.(*stdio2http.Children); ok {
		processes := children.Processes()
		server.ChildCount = len(processes)
		for _, p := range processes[:min(len(processes), status.MaxChildren)] {
			server.Children = append(server.Children, status.Child{PID: p.PID, Started: p.Started, MemoryBytes: p.Memory, Spare: p.Spare})
		}
	}
	return server
}
