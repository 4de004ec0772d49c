package main

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/agentbridge/agentbridge/bench/load"
	"github.com/agentbridge/agentbridge/internal/app"
)

// startOwnBridge runs a bridge over the test server, with default settings, and
// points the test at it. It runs in this process, so that it cannot outlive it.
func (l *loadtest) startOwnBridge() (stop func(), err error) {
	if l.Tool == "" && l.Text == "" {
		l.Tool = "count"
	}
	if l.Tool == "count" && l.Arguments == "" {
		l.Arguments = `{"n":50}`
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	logLevel.Set(slog.LevelWarn)
	config := app.DefaultConfig(app.DefaultChildConfig(self, "testserver"))
	config.Service.Listen.Options.Addr, config.Service.Listen.Options.DrainTimeout = "127.0.0.1:0", time.Millisecond
	config.Endpoint.Publish = l.Protocol == load.A2A
	service, err := app.Start(context.Background(), config)
	if err != nil {
		return nil, err
	}
	l.URL = service.URL() + "/mcp"
	if config.Endpoint.Publish {
		l.URL = service.URL() + "/a2a"
	}
	return func() { _ = service.Stop() }, nil // the report is complete by then
}
