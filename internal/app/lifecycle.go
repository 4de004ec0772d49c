package app

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// Lifecycle holds the drain and close steps of a set of components. Register every
// step before the first call of Drain or Close.
type Lifecycle struct {
	drainSteps []func(context.Context)
	closeSteps []func() error
}

// OnDrain registers drain steps. Each must be safe to run more than once.
func (l *Lifecycle) OnDrain(steps ...func(context.Context)) {
	l.drainSteps = append(l.drainSteps, steps...)
}

// OnClose registers a close step.
func (l *Lifecycle) OnClose(step func() error) { l.closeSteps = append(l.closeSteps, step) }

// Drain runs the drain steps concurrently, so that every frontend rejects new calls
// at once. It then runs them in order, as a call may have become a task meanwhile.
func (l *Lifecycle) Drain(ctx context.Context) {
	var group sync.WaitGroup
	for _, step := range l.drainSteps {
		group.Go(func() { step(ctx) })
	}
	group.Wait()
	for _, step := range l.drainSteps {
		step(ctx)
	}
}

// Close runs the close steps in reverse order of registration, and joins their errors.
func (l *Lifecycle) Close() (err error) {
	for _, step := range slices.Backward(l.closeSteps) {
		err = errors.Join(err, step())
	}
	l.closeSteps = nil
	return err
}
