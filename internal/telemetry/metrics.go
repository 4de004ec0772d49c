package telemetry

import (
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/valyala/fasthttp"
	"github.com/valyala/fasthttp/fasthttpadaptor"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// otherMethod labels every method but these, which keeps the labels bounded.
const otherMethod = "other"

var methods = []string{
	core.MethodInitialize, core.MethodDiscover, core.MethodPing, core.MethodSetLevel, core.MethodListen,
	core.MethodListTools, core.MethodCallTool, core.MethodListPrompts, core.MethodGetPrompt, core.MethodComplete,
	core.MethodListResources, core.MethodListTemplates, core.MethodRead, core.MethodSubscribe, core.MethodUnsubscribe,
	core.MethodGetTask, core.MethodUpdateTask, core.MethodCancelTask, core.MethodTaskResult, core.MethodListTasks,
	otherMethod,
}

type metrics struct {
	registry      *prometheus.Registry
	calls         *prometheus.CounterVec
	durations     *prometheus.HistogramVec
	inFlight      *prometheus.GaugeVec
	tasks         *prometheus.CounterVec
	errorStatuses *prometheus.CounterVec

	mu      sync.Mutex
	servers map[string]*serverSeries
}

func newMetrics(opts Options) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add := promauto.With(registry)
	sample := func(read func() int64) func() float64 { return func() float64 { return float64(read()) } }
	if stats := opts.Stats; stats != nil {
		add.NewGaugeFunc(prometheus.GaugeOpts{Name: "bridge_children", Help: "Child processes now running."}, sample(stats.Children.Load))
		add.NewGaugeFunc(prometheus.GaugeOpts{Name: "bridge_child_memory_bytes", Help: "Resident memory of the child processes and their descendants."}, sample(stats.ChildMemory.Load))
		add.NewCounterFunc(prometheus.CounterOpts{Name: "bridge_child_evictions_total", Help: "Idle child processes stopped to make room."}, sample(stats.ChildEvictions.Load))
		add.NewCounterFunc(prometheus.CounterOpts{Name: "bridge_child_rejections_total", Help: "Requests rejected because no child process could be started or evicted."}, sample(stats.ChildRejections.Load))
		add.NewCounterFunc(prometheus.CounterOpts{Name: "bridge_resumes_total", Help: "Streams resumed with Last-Event-ID."}, sample(stats.Resumes.Load))
		add.NewCounterFunc(prometheus.CounterOpts{Name: "bridge_drops_total", Help: "Messages of servers for which no client could be named."}, sample(stats.Drops.Load))
	}
	if opts.StoreSize != nil {
		add.NewGaugeFunc(prometheus.GaugeOpts{Name: "bridge_store_bytes", Help: "Size of the event store."}, sample(opts.StoreSize))
	}
	return &metrics{
		registry: registry,
		servers:  map[string]*serverSeries{},
		calls: add.NewCounterVec(prometheus.CounterOpts{Name: "bridge_calls_total", Help: "Calls that have ended."},
			[]string{"server", "method", "outcome"}),
		durations: add.NewHistogramVec(prometheus.HistogramOpts{
			Name: "bridge_call_duration_seconds", Help: "Time from a request to its response.",
			Buckets: []float64{.0001, .00025, .001, .0025, .01, .025, .1, .25, 1, 2.5, 10, 30, 120, 600},
		}, []string{"server", "method"}),
		inFlight: add.NewGaugeVec(prometheus.GaugeOpts{Name: "bridge_calls_in_flight", Help: "Calls that have begun and not ended."},
			[]string{"server"}),
		tasks: add.NewCounterVec(prometheus.CounterOpts{Name: "bridge_tasks_total", Help: "MCP tasks that have ended."},
			[]string{"server", "outcome"}),
		errorStatuses: add.NewCounterVec(prometheus.CounterOpts{Name: "bridge_http_refusals_total", Help: "HTTP responses with a status of 400 or more."},
			[]string{"status"}),
	}
}

func (m *metrics) newHandler() fasthttp.RequestHandler {
	return fasthttpadaptor.NewFastHTTPHandler(promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{}))
}

func (m *metrics) countErrorStatus(status int) {
	m.errorStatuses.WithLabelValues(strconv.Itoa(status)).Inc()
}

// serverSeries holds a server's series, so that a call looks up no labels.
type serverSeries struct {
	name         string
	inFlight     prometheus.Gauge
	methods      map[string]func() *methodSeries // each is made at its first use
	reachability atomic.Int32                    // 0 before the first response
}

type methodSeries struct {
	name     string
	duration prometheus.Observer
	calls    [len(outcomeNames)]prometheus.Counter
}

// findExistingSeries returns nil for a name that findSeries has not been given.
func (m *metrics) findExistingSeries(server string) *serverSeries {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.servers[server]
}

// findSeries returns the series of a server, and creates them at the first call.
func (m *metrics) findSeries(server string) *serverSeries {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.servers[server]; s != nil {
		return s
	}
	s := &serverSeries{name: server, inFlight: m.inFlight.WithLabelValues(server), methods: map[string]func() *methodSeries{}}
	for _, method := range methods {
		s.methods[method] = sync.OnceValue(func() *methodSeries {
			series := &methodSeries{name: method, duration: m.durations.WithLabelValues(server, method)}
			for i, name := range outcomeNames {
				series.calls[i] = m.calls.WithLabelValues(server, method, name)
			}
			return series
		})
	}
	m.servers[server] = s
	return s
}

func (s *serverSeries) findMethod(name []byte) *methodSeries {
	if series, ok := s.methods[string(name)]; ok {
		return series()
	}
	return s.methods[otherMethod]()
}

// The values of serverSeries.reachability.
const (
	reachable int32 = iota + 1
	unreachable
)

// recordReachability takes the error with which the bridge ended a call, or nil. One
// that is no JSON-RPC error, limit or disconnect means that the server did not respond.
func (s *serverSeries) recordReachability(cause error) {
	state := reachable
	if cause != nil {
		if _, isProtocolError := errors.AsType[*jsonrpc.Error](cause); isProtocolError || errors.Is(cause, core.ErrBusy) || errors.Is(cause, core.ErrClosedByClient) {
			return
		}
		state = unreachable
	}
	if s.reachability.Load() != state { // a store on every call would contend for the cache line
		s.reachability.Store(state)
	}
}

func (s *methodSeries) observeCall(result outcome, duration time.Duration) {
	s.calls[result].Inc()
	s.duration.Observe(duration.Seconds())
}
