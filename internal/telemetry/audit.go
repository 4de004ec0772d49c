package telemetry

import (
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"time"

	"golang.org/x/time/rate"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// auditLog appends one JSON line for each tool call, in one write and with no
// buffer: lines never mix, and a kill loses none.
type auditLog struct {
	file         *os.File
	logger       *slog.Logger
	errorLimiter rate.Sometimes
}

func openAuditLog(path string, logger *slog.Logger) (*auditLog, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("--audit-log: %w", err)
	}
	return &auditLog{file, logger, rate.Sometimes{Interval: time.Minute}}, nil
}

func (a *auditLog) writeLine(call *callRecord, result outcome, duration time.Duration) {
	scratch := core.AcquireScratch()
	defer core.ReleaseScratch(scratch)
	line := call.started.UTC().AppendFormat(append(scratch.Value, `{"v":1,"time":"`...), "2006-01-02T15:04:05.000Z")
	line = jsonrpc.AppendString(append(line, `","identity":`...), call.identity)
	line = jsonrpc.AppendString(append(line, `,"server":`...), call.server.name)
	line = jsonrpc.AppendString(append(line, `,"tool":`...), call.tool)
	line = jsonrpc.AppendString(append(line, `,"outcome":`...), outcomeNames[result])
	line = strconv.AppendFloat(append(line, `,"duration_ms":`...), float64(duration)/float64(time.Millisecond), 'f', 3, 64)
	if call.session != "" {
		line = append(appendLabel(append(line, `,"session":"`...), call.session), '"')
	}
	if len(call.taskID) > 0 {
		line = append(appendLabel(append(line, `,"task":"`...), call.taskID), '"')
	}
	if call.span != nil {
		line = jsonrpc.AppendString(append(line, `,"trace_id":`...), call.span.SpanContext().TraceID().String())
	}
	line = append(line, "}\n"...)
	scratch.Value = line
	if _, err := a.file.Write(line); err != nil {
		a.errorLimiter.Do(func() { a.logger.Error("tool calls are missing from --audit-log", "error", err) })
	}
}
