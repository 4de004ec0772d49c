// Package telemetry observes calls, as one layer on [core.Server]: Prometheus
// metrics and the activity in /status always, and OpenTelemetry traces, an audit
// log and debug logs where enabled.
// None of them records arguments, results or credentials.
package telemetry

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/httpserve"
	"github.com/agentbridge/agentbridge/internal/status"
	"github.com/agentbridge/agentbridge/internal/wait"
)

// Options configures a [Telemetry]. Traces are configured by the standard
// OTEL_* variables.
type Options struct {
	// Stats and StoreSize, if set, are read at each scrape.
	Stats     *core.Stats
	StoreSize func() int64
	// AuditLog names a file to which each tool call adds a line.
	AuditLog string
	// Version is the bridge's, for traces.
	Version string
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

// Telemetry gathers what its layers observe. A process has one.
type Telemetry struct {
	logger       *slog.Logger
	metrics      *metrics
	activity     *activity
	history      history
	stopSampling context.CancelFunc
	tasks        *taskTable
	// unrouted has the tool calls to a merged server that have reached no entry yet.
	unrouted       callSet
	hasMergedLayer atomic.Bool
	audit          *auditLog // nil if off
	tracing        *tracing  // nil if off
}

// flushTimeout is how long an exit waits for a collector of traces.
const flushTimeout = 3 * time.Second

// New opens the audit log and starts the exporter of traces.
func New(ctx context.Context, opts Options) (*Telemetry, error) {
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	t := &Telemetry{logger: opts.Logger, metrics: newMetrics(opts), activity: newActivity(), tasks: newTaskTable()}
	var err error
	if opts.AuditLog != "" {
		t.audit, err = openAuditLog(opts.AuditLog, opts.Logger)
		if err != nil {
			return nil, err
		}
	}
	var sampling context.Context
	sampling, t.stopSampling = context.WithCancel(context.WithoutCancel(ctx))
	go wait.Every(sampling, status.SampleInterval, t.history.takeSample)
	t.tracing, err = startTracing(ctx, opts)
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// Attach sets the hooks through which an HTTP server serves /metrics, reports
// its error statuses and denied calls, and passes on the trace context in a request's headers.
func (t *Telemetry) Attach(opts *httpserve.Options) {
	opts.Metrics, opts.OnErrorStatus = t.metrics.newHandler(), t.metrics.countErrorStatus
	opts.OnToolDenied = t.recordDeniedCall
	if t.tracing != nil {
		opts.BeforeHandler = copyTraceHeaders
	}
}

// Close sends the last spans and closes the audit log.
func (t *Telemetry) Close() (err error) {
	t.stopSampling()
	if t.tracing != nil {
		ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
		defer cancel()
		t.tracing.flushAndStop(ctx)
	}
	if t.audit != nil {
		err = t.audit.file.Close()
	}
	return err
}
