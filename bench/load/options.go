// Package load makes calls to an MCP or A2A endpoint, cuts their connections,
// resumes them, and checks every stream for what was lost or mixed up. It is
// the engine of "bridge loadtest" and of the benchmarks.
package load

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/goccy/go-json"
	"golang.org/x/net/http/httpguts"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// Protocol is what an endpoint speaks.
type Protocol string

// The protocols. The zero value means [Legacy].
const (
	Legacy Protocol = "legacy" // MCP 2025-03-26 to 2025-11-25: sessions and Last-Event-ID
	Modern Protocol = "modern" // MCP 2026-07-28, whose streams cannot be resumed
	A2A    Protocol = "a2a"    // A2A 1.0 over JSON-RPC
)

// Options describes a run. It needs a URL, a Tool or a Text, and a Duration or
// a number of Calls.
type Options struct {
	URL string
	// SessionURL is where sessions are opened, if not at URL: another replica.
	SessionURL string
	Protocol   Protocol
	// Headers go on every request, each written "Name: value".
	Headers []string
	// TLS configures https. If nil, the system's roots are trusted.
	TLS *tls.Config

	// Tool is the only tool that is called.
	Tool string
	// Arguments is a JSON object, empty by default. It may hold [Placeholder].
	Arguments string
	// Text is sent to an A2A agent in place of a tool's name and arguments.
	Text string
	// Expect is the text that each result must have, and may hold [Placeholder].
	// Steps says that each call reports progress 1, 2 and so on up to Steps.
	// For the tools of "bridge testserver" both follow from the arguments.
	Expect string
	Steps  int

	// Sessions is how many sessions share the calls. The default is 1.
	Sessions int
	// SessionPerCall opens a session before each call, and deletes it afterwards.
	// Latency then includes the handshake.
	SessionPerCall bool
	// Concurrency is how many calls may be in flight. The default is 1.
	Concurrency int
	// Duration and Calls each end the run, unless 0. Calls in flight finish.
	Duration time.Duration
	Calls    int64
	// Rate is how many calls start each second, with latency measured from when
	// each was due. If 0, each connection starts a call when its last has ended.
	Rate float64

	// Ramp searches for the highest rate that the endpoint sustains, in stages of
	// Duration that start at Rate. The default of Rate is then [DefaultRampRate].
	Ramp bool

	// IdempotencyKeys sends a key with every call, and repeats one that gets no response.
	IdempotencyKeys bool
	// EarlyCutRate is the chance of a cut before the first byte of a response. The
	// request is then repeated with its Idempotency-Key, which the endpoint must support.
	EarlyCutRate float64
	// CutRate is the chance of a cut after each event.
	CutRate float64
	// StormEvery is how often all streams are cut at once. If 0, never.
	StormEvery time.Duration
	// Seed and a call's number decide where CutRate and EarlyCutRate cut it.
	Seed uint64
	// StallTimeout is how long a call may go without a new event, outages included,
	// before it counts as lost. The default is [DefaultPatience].
	StallTimeout time.Duration

	// MaxErrorRate is the largest fraction of calls that may fail. If nil, it is
	// [DefaultMaxErrorRate].
	MaxErrorRate *float64
	// MaxP99 is the limit of the 99th percentile of latency, or 0 for none.
	MaxP99 time.Duration
	// Baseline is the report of an earlier run with the same settings, or nil.
	// MaxRegression is the fraction by which this run may be worse.
	Baseline      *Report
	MaxRegression float64

	// Version is that of the program, for the report.
	Version string
	// Progress is given the running counts several times a second.
	Progress func(elapsed time.Duration, counts Counts)
}

// The defaults of [Options].
const (
	DefaultStallTimeout = 30 * time.Second
	DefaultMaxErrorRate = 0.05
	DefaultRampRate     = 100.0
)

// cutsStreams reports whether the run tests resumption, and not only throughput.
func (o *Options) cutsStreams() bool { return o.CutRate > 0 || o.StormEvery > 0 }

func (o *Options) needsKeys() bool { return o.IdempotencyKeys || o.EarlyCutRate > 0 }

// normalize fills in the defaults, and names the flag of an option that is wrong.
func (o *Options) normalize() error {
	o.Protocol = cmp.Or(o.Protocol, Legacy)
	o.StallTimeout = cmp.Or(o.StallTimeout, DefaultStallTimeout)
	o.Concurrency = cmp.Or(o.Concurrency, 1)
	o.MaxErrorRate = cmp.Or(o.MaxErrorRate, new(DefaultMaxErrorRate))
	o.Sessions = min(cmp.Or(o.Sessions, 1), o.Concurrency)
	if o.Protocol != Legacy || o.SessionPerCall {
		o.Sessions = 0
	}
	if o.Ramp {
		o.Rate = cmp.Or(o.Rate, DefaultRampRate)
	}

	valid, err := jsonrpc.Validate([]byte(cmp.Or(o.Arguments, "{}")))
	if err != nil {
		return fmt.Errorf("--args: %w", err)
	}
	var arguments bytes.Buffer
	if json.Compact(&arguments, valid) != nil || !jsonrpc.IsObject(valid) {
		return errors.New("--args must be a JSON object")
	}
	o.Arguments = arguments.String()

	switch {
	case o.Protocol != Legacy && o.Protocol != Modern && o.Protocol != A2A:
		return fmt.Errorf("--protocol: %q is not legacy, modern or a2a", o.Protocol)
	case o.Text != "" && (o.Protocol != A2A || o.Tool != ""):
		return errors.New("--text needs --protocol a2a, and takes the place of --tool")
	case o.SessionPerCall && o.Protocol != Legacy:
		return fmt.Errorf("--session-per-call needs --protocol legacy: %s has no sessions", o.Protocol)
	case o.Protocol == Modern && o.needsKeys():
		return errors.New("--early-cut-rate needs --protocol legacy or a2a: an Idempotency-Key belongs to a session")
	case o.Protocol == Modern && o.cutsStreams():
		return errors.New("MCP 2026-07-28 cannot resume a stream: use --cut-rate 0, or --protocol legacy")
	case !isFraction(o.CutRate):
		return fmt.Errorf("--cut-rate must be from 0 to 1, not %v", o.CutRate)
	case !isFraction(o.EarlyCutRate):
		return fmt.Errorf("--early-cut-rate must be from 0 to 1, not %v", o.EarlyCutRate)
	case !isFraction(*o.MaxErrorRate):
		return fmt.Errorf("--max-error-rate must be from 0 to 1, not %v; 5%% is 0.05", *o.MaxErrorRate)
	case !isFraction(o.MaxRegression):
		return fmt.Errorf("--max-regression must be from 0 to 1, not %v; 20%% is 0.2", o.MaxRegression)
	case o.Ramp && o.Calls > 0:
		return errors.New("--ramp ends by itself, so it cannot go with --calls; --duration is the length of a stage")
	case o.Duration <= 0 && o.Calls <= 0:
		return errors.New("--duration or --calls must be above 0")
	case min(o.Concurrency, o.Sessions, o.Steps) < 0 || min(o.Duration, o.StormEvery, o.StallTimeout, o.MaxP99) < 0 || o.Calls < 0 || !(o.Rate >= 0):
		return errors.New("no count, rate or duration can be negative")
	}
	return nil
}

func isFraction(x float64) bool { return 0 <= x && x <= 1 }

// endpoint is where requests go, and what they all carry.
type endpoint struct {
	url     *url.URL
	address string      // host:port
	tls     *tls.Config // nil for http
	headers string      // whole lines
}

func newEndpoint(rawURL string, o *Options) (*endpoint, error) {
	u, err := url.Parse(rawURL)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return nil, errors.New("the URL must be like http://127.0.0.1:8080/mcp")
	case u.User != nil:
		return nil, errors.New("give credentials with --header, not in the URL")
	}
	e := &endpoint{url: u, address: u.Host}
	port := "80"
	if u.Scheme == "https" {
		port, e.tls = "443", cmp.Or(o.TLS, new(tls.Config))
	}
	if u.Port() == "" {
		e.address = strings.TrimSuffix(u.Host, ":") + ":" + port
	}

	host := u.Host
	for i, header := range o.Headers {
		name, value, found := strings.Cut(header, ":")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		switch {
		case !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value):
			return nil, fmt.Errorf(`--header number %d is not of the form "Name: value"`, i+1) // its text may be a secret
		case strings.EqualFold(name, "Host"):
			host = value
		default:
			e.headers += name + ": " + value + "\r\n"
		}
	}
	e.headers = "Host: " + host + "\r\n" + e.headers
	return e, nil
}

// String leaves out the query, which may hold a key.
func (e *endpoint) String() string { return e.url.Scheme + "://" + e.url.Host + e.url.EscapedPath() }

// formatRequestHead returns the start of a request, to which more header lines can be added.
func (e *endpoint) formatRequestHead(method string) string {
	return method + " " + e.url.RequestURI() + " HTTP/1.1\r\n" + e.headers
}

// appendPost appends a POST of JSON that starts with head.
func appendPost(dst []byte, head string, body []byte) []byte {
	dst = fmt.Appendf(dst, "%sContent-Type: application/json\r\nAccept: application/json, text/event-stream\r\nContent-Length: %d\r\n\r\n", head, len(body))
	return append(dst, body...)
}
