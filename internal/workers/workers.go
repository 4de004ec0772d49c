// Package workers reuses goroutines. Growing a new goroutine's stack to an HTTP client's
// depth is a tenth of the cost of a call to a remote server or an agent.
package workers

import "time"

// idleTimeout is how long a goroutine waits for another job.
const idleTimeout = time.Second

// Pool runs each job at once, on a goroutine that an earlier job has left idle if
// there is one. It is safe for concurrent use.
type Pool[Job any] struct {
	run  func(Job)
	jobs chan Job // unbuffered; each idle goroutine waits to receive
}

// NewPool returns a pool that calls run with each job.
func NewPool[Job any](run func(Job)) Pool[Job] { return Pool[Job]{run, make(chan Job)} }

// Start runs job without waiting. A goroutine that it starts stops being idle
// once stop is closed.
func (p Pool[Job]) Start(job Job, stop <-chan struct{}) {
	select {
	case p.jobs <- job:
	default:
		go p.runWorker(job, stop)
	}
}

func (p Pool[Job]) runWorker(job Job, stop <-chan struct{}) {
	for idle := time.NewTimer(idleTimeout); ; {
		p.run(job)
		idle.Reset(idleTimeout)
		select {
		case job = <-p.jobs:
		case <-idle.C:
			return
		case <-stop:
			return
		}
	}
}
