package load

import (
	"cmp"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// Counts is what happened to calls and their events.
type Counts struct {
	Calls      int64 `json:"calls"`      // ended in a result
	Errors     int64 `json:"errors"`     // ended in one error, which is no loss
	Unanswered int64 `json:"unanswered"` // met an outage before the endpoint took them on
	Events     int64 `json:"events"`     // messages received, results included
	Cuts       Cuts  `json:"cuts"`
	Resumes    int64 `json:"resumes"` // streams that flowed again after a cut or an outage
	// RanOnce counts the calls with an early cut whose tool reported exactly one run.
	RanOnce int64 `json:"ran_once"`

	Lost        int64 `json:"lost"`
	Duplicated  int64 `json:"duplicated"`
	Reordered   int64 `json:"reordered"`
	Foreign     int64 `json:"foreign"`     // belonged to another call
	Altered     int64 `json:"altered"`     // malformed, or not the expected content
	Repeated    int64 `json:"repeated"`    // calls whose tool ran more than once
	Unresumable int64 `json:"unresumable"` // cuts not made because there was no event id
}

// Faults returns the sum of the counts that fail a run.
func (c Counts) Faults() int64 {
	return c.Lost + c.Duplicated + c.Reordered + c.Foreign + c.Altered + c.Repeated + c.Unresumable
}

// Failed returns the number of calls that ended in an error or got no response.
func (c Counts) Failed() int64 { return c.Errors + c.Unanswered }

// computeErrorRate returns the fraction of calls that failed.
func computeErrorRate(results, failed int64) float64 {
	return float64(failed) / float64(max(results+failed, 1))
}

// Cuts counts cuts by how they were made.
type Cuts struct {
	Close    int64 `json:"close"`
	Reset    int64 `json:"reset"`
	MidEvent int64 `json:"mid_event"`
	Storm    int64 `json:"storm"`
	Early    int64 `json:"early"` // before the first byte of the response
}

// Total returns the number of cuts.
func (c Cuts) Total() int64 { return c.Close + c.Reset + c.MidEvent + c.Storm + c.Early }

func (c *Counts) add(o *Counts) {
	c.Calls += o.Calls
	c.Errors += o.Errors
	c.Unanswered += o.Unanswered
	c.Events += o.Events
	c.Cuts.Close += o.Cuts.Close
	c.Cuts.Reset += o.Cuts.Reset
	c.Cuts.MidEvent += o.Cuts.MidEvent
	c.Cuts.Storm += o.Cuts.Storm
	c.Cuts.Early += o.Cuts.Early
	c.Lost += o.Lost
	c.Duplicated += o.Duplicated
	c.Reordered += o.Reordered
	c.Foreign += o.Foreign
	c.Altered += o.Altered
	c.Repeated += o.Repeated
	c.RanOnce += o.RanOnce
	c.Unresumable += o.Unresumable
}

// recorder collects the results of the workers.
type recorder struct {
	mu              sync.Mutex
	counts          Counts
	latency, resume *hdrhistogram.Histogram // in microseconds
	stageLatency    *hdrhistogram.Histogram // of the current stage of a ramp, or nil
	resumable       bool                    // some call gave a position to resume from
	broken          *BrokenStream           // the first
	cut, uncut      outcomeCounts           // of the calls that met no outage
	firstError      string
	stoppedEarly    atomic.Bool // every call fails, so no more are started
	abortErr        error       // why the first worker stopped early
}

// outcomeCounts counts how calls ended.
type outcomeCounts struct{ results, errors int64 }

// cutsCauseErrors reports whether only calls that were cut ended in errors, and
// either all of them or too many for chance. That happens when an endpoint stops a
// tool because its client has gone.
func (r *recorder) cutsCauseErrors() bool {
	const chance = 1e-9
	if r.cut.errors == 0 || r.uncut.errors > 0 || r.uncut.results == 0 {
		return false
	}
	cut := float64(r.cut.results + r.cut.errors)
	share := cut / (cut + float64(r.uncut.results))
	return r.cut.results == 0 || math.Pow(share, float64(r.cut.errors)) < chance
}

const maxDuration = 24 * time.Hour

func newRecorder() *recorder { return &recorder{latency: newHistogram(), resume: newHistogram()} }

func newHistogram() *hdrhistogram.Histogram {
	const digits = 3
	return hdrhistogram.New(1, maxDuration.Microseconds(), digits)
}

func recordDuration(h *hdrhistogram.Histogram, d time.Duration) {
	_ = h.RecordValue(min(max(d, 0), maxDuration).Microseconds()) // in range
}

// recordCall records the call that a worker has just made.
func (r *recorder) recordCall(w *worker, number int64, latency time.Duration) {
	c := w.checker
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts.add(&c.counts)
	r.resumable = r.resumable || len(w.caller.position()) > 0
	r.firstError = cmp.Or(r.firstError, c.failure)
	if !w.outage {
		e := &r.uncut
		if c.counts.Cuts.Total() > 0 {
			e = &r.cut
		}
		e.results += c.counts.Calls
		e.errors += c.counts.Errors
	}
	if c.counts.Calls > 0 {
		recordDuration(r.latency, latency)
		if r.stageLatency != nil {
			recordDuration(r.stageLatency, latency)
		}
	}
	if c.fault != "" && r.broken == nil {
		r.broken = &BrokenStream{Call: number, RequestID: string(c.id), Session: w.sessionNumber, Position: string(w.caller.position()), Fault: c.fault}
	}
	// More calls would only repeat the error, at a server that may charge for each.
	const errorsBeforeStop = 50
	if r.counts.Calls == 0 && r.counts.Errors >= errorsBeforeStop {
		r.stoppedEarly.Store(true)
	}
}

func (r *recorder) recordResume(took time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts.Resumes++
	recordDuration(r.resume, took)
}

func (r *recorder) recordAbort(cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.abortErr = cmp.Or(r.abortErr, cause)
}

func (r *recorder) getCounts() Counts {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.counts
}
