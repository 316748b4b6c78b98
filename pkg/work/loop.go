package work

import (
	"context"
	"time"
)

// Loop is a queue of one job.
type Loop struct {
	queue Queue[string]
	name  string
}

// NewLoop returns a loop that lives until ctx ends. The name is for the log.
func NewLoop(ctx context.Context, name string) Loop { return Loop{NewQueue[string](ctx, name), name} }

// Wake has the job done soon.
func (l Loop) Wake() { l.queue.Add(l.name) }

// WakeAfter has the job done within the delay.
func (l Loop) WakeAfter(delay time.Duration) { l.queue.AddAfter(l.name, delay) }

// Run does the job at once and whenever woken, until ctx ends.
func (l Loop) Run(ctx context.Context, job func(context.Context) error) {
	l.Wake()
	l.queue.Run(ctx, 1, func(ctx context.Context, _ string) error { return job(ctx) })
}
