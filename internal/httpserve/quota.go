package httpserve

import (
	"errors"
	"maps"
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

var (
	errRateLimit        = errors.New("too many requests a second; see --max-rate")
	errConcurrencyLimit = errors.New("too many open requests and streams; see --max-concurrent")
)

// quotaTable limits each identity's requests.
type quotaTable struct {
	maxRate       float64
	maxConcurrent int

	mu             sync.Mutex // also guards each quota
	byIdentity     map[string]*quota
	sweepThreshold int
}

type quota struct {
	openCount int
	limiter   *rate.Limiter
}

// acquire counts a request until release, or returns the limit that it exceeds.
func (t *quotaTable) acquire(identity string, now time.Time) (*quota, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	q := t.byIdentity[identity]
	if q == nil {
		t.removeIdleQuotas(now)
		burst := int(math.Ceil(min(t.maxRate, math.MaxInt32))) // one second of requests
		q = &quota{limiter: rate.NewLimiter(rate.Limit(t.maxRate), burst)}
		t.byIdentity[identity] = q
	}
	switch {
	case !q.limiter.AllowN(now, 1):
		return nil, errRateLimit
	case q.openCount >= t.maxConcurrent:
		return nil, errConcurrencyLimit
	}
	q.openCount++
	return q, nil
}

func (t *quotaTable) release(q *quota) {
	t.mu.Lock()
	defer t.mu.Unlock()
	q.openCount--
}

// removeIdleQuotas removes the quotas that equal a new one, each time the map doubles.
func (t *quotaTable) removeIdleQuotas(now time.Time) {
	if len(t.byIdentity) < t.sweepThreshold {
		return
	}
	maps.DeleteFunc(t.byIdentity, func(_ string, q *quota) bool {
		return q.openCount == 0 && q.limiter.TokensAt(now) >= float64(q.limiter.Burst())
	})
	t.sweepThreshold = 2*len(t.byIdentity) + 64
}
