// Package work runs reconcilers on a client-go workqueue.
package work

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"peerlet.dev/peerlet/pkg/metrics"
)

const (
	maxBackoff = 8 * time.Second
	// timeout bounds one reconcile.
	timeout = 45 * time.Second
)

// Queue holds keys that need work. A key is never worked on twice at once.
type Queue[K comparable] struct {
	workqueue.TypedRateLimitingInterface[K]
	// Limit, if set before Run, bounds the reconciles of all the queues that share it.
	Limit *semaphore.Weighted

	backoff workqueue.TypedRateLimiter[K]
	errors  prometheus.Counter
}

// NewQueue returns a queue that lives until ctx ends. The name is for its metrics.
func NewQueue[K comparable](ctx context.Context, name string) Queue[K] {
	return NewFairQueue(ctx, name, func(K) bool { return true })
}

// NewFairQueue is NewQueue with lanes that take turns, so that a long one holds up no other. The function must not block.
func NewFairQueue[K, L comparable](ctx context.Context, name string, lane func(K) L) Queue[K] {
	m := metrics.From(ctx)
	ordered := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[K]{Queue: &lanes[K, L]{of: lane, keys: map[L][]K{}, depth: m.QueueDepth.WithLabelValues(name)}})
	delaying := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[K]{Queue: ordered})
	q := Queue[K]{errors: m.Errors.WithLabelValues(name), backoff: workqueue.NewTypedMaxOfRateLimiter(
		workqueue.NewTypedItemExponentialFailureRateLimiter[K](10*time.Millisecond, maxBackoff),
		&workqueue.TypedBucketRateLimiter[K]{Limiter: rate.NewLimiter(200, 1000)},
	)}
	q.TypedRateLimitingInterface = workqueue.NewTypedRateLimitingQueueWithConfig(q.backoff, workqueue.TypedRateLimitingQueueConfig[K]{DelayingQueue: delaying})
	context.AfterFunc(ctx, q.discard)
	return q
}

// Run reconciles up to workers keys at a time until ctx ends, and retries failures with backoff. An idle queue holds
// no workers.
func (q Queue[K]) Run(ctx context.Context, workers int, reconcile func(context.Context, K) error) {
	lingering, abort := Outlive(ctx)
	defer abort()
	defer context.AfterFunc(ctx, q.ShutDown)()
	defer q.discard()

	var running sync.WaitGroup
	defer running.Wait()
	slots, handoff := make(chan struct{}, workers), make(chan K)
	defer close(handoff)
	for {
		key, closed := q.Get()
		if closed || ctx.Err() != nil {
			return
		}
		select {
		case handoff <- key: // an idle worker has its stack grown already
			continue
		default:
		}
		select {
		case handoff <- key:
		case slots <- struct{}{}:
			running.Go(func() {
				defer func() { <-slots }()
				for more := true; more; {
					q.process(lingering, key, reconcile)
					select {
					case key, more = <-handoff:
					case <-time.After(5 * time.Second):
						return
					}
				}
			})
		}
	}
}

func (q Queue[K]) process(ctx context.Context, key K, reconcile func(context.Context, K) error) {
	defer q.Done(key)
	if q.Limit != nil {
		if q.Limit.Acquire(ctx, 1) != nil {
			return
		}
		defer q.Limit.Release(1)
		if q.ShuttingDown() {
			return
		}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := reconcile(ctx, key)
	if err == nil {
		q.Forget(key)
		return
	}
	if !apierrors.IsConflict(err) {
		q.errors.Inc()
	}
	// A reconciler reports an error where users look, so the log has it only once it persists.
	const persistent = 10
	if q.NumRequeues(key) == persistent {
		klog.FromContext(ctx).Error(err, "Still retrying", "key", key)
	} else {
		klog.FromContext(ctx).V(2).Info("Will retry", "key", key, "err", err)
	}
	asked, _ := apierrors.SuggestsClientDelay(err)
	q.AddAfter(key, max(q.backoff.When(key), time.Duration(asked)*time.Second))
	// An overloaded server gains nothing if the worker goes on to ask about the next key.
	if pause := Overload(err, 0); pause > 0 {
		Sleep(ctx, pause)
	}
}

// discard shuts the queue down and empties it, which takes its keys out of the depth.
func (q Queue[K]) discard() {
	q.ShutDown()
	for closed := false; !closed; {
		_, closed = q.Get()
	}
}
