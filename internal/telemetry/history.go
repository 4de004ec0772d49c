package telemetry

import (
	"math"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentbridge/agentbridge/internal/status"
)

// subBucketBits divides each power of two of a duration into four buckets.
const subBucketBits = 2

// history keeps the rate and latency of tool calls over the last minutes. A call
// costs one atomic addition; takeSample does the rest.
type history struct {
	buckets  [64 << subBucketBits]atomic.Uint64 // calls since the last sample, by duration
	failures atomic.Uint64

	mu      sync.Mutex
	samples []status.Sample
}

func (h *history) addCall(result outcome, duration time.Duration) {
	nanos := uint64(max(duration, 1<<subBucketBits))
	shift := bits.Len64(nanos) - 1 - subBucketBits
	h.buckets[shift<<subBucketBits|int(nanos>>shift)&(1<<subBucketBits-1)].Add(1)
	if result.isFailure() {
		h.failures.Add(1)
	}
}

// computeMidpoint returns the middle of a bucket's durations, in milliseconds.
func computeMidpoint(bucket int) float64 {
	mantissa := 1<<subBucketBits | bucket&(1<<subBucketBits-1)
	return math.Ldexp(float64(mantissa)+0.5, bucket>>subBucketBits) / float64(time.Millisecond)
}

func (h *history) takeSample() {
	sample := status.Sample{Time: time.Now(), Failures: h.failures.Swap(0)}
	var cumulative [len(h.buckets)]uint64
	for i := range h.buckets {
		sample.Calls += h.buckets[i].Swap(0)
		cumulative[i] = sample.Calls
	}
	findPercentile := func(percent uint64) float64 {
		bucket, _ := slices.BinarySearch(cumulative[:], (sample.Calls*percent+99)/100)
		return computeMidpoint(bucket)
	}
	if sample.Calls > 0 {
		sample.P50Millis, sample.P99Millis = findPercentile(50), findPercentile(99)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.samples) == status.MaxSamples {
		h.samples = slices.Delete(h.samples, 0, 1)
	}
	h.samples = append(h.samples, sample)
}

func (h *history) listSamples() []status.Sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.samples)
}
