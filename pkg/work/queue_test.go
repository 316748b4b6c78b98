package work

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/onsi/gomega"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestLanes(t *testing.T) {
	queue := NewFairQueue(t.Context(), "test", func(key string) byte { return key[0] })
	take := func(add ...string) (taken []string) {
		for _, key := range add {
			queue.Add(key)
		}
		for queue.Len() > 0 {
			key, _ := queue.Get()
			queue.Done(key)
			taken = append(taken, key)
		}
		return taken
	}
	g := gomega.NewWithT(t)
	g.Expect(take("a1", "a2", "a3", "a1", "b1", "c1", "b2")).To(gomega.HaveExactElements("a1", "b1", "c1", "a2", "b2", "a3"))
	g.Expect(take("c1", "a1")).To(gomega.HaveExactElements("c1", "a1"))
}

// These are no Ginkgo specs because the fake clock needs a test of its own.
func TestBackoff(t *testing.T) {
	const workers, keys = 4, 100
	for name, c := range map[string]struct {
		err   error
		tries gomega.OmegaMatcher
	}{
		"overload holds all keys for as long as asked": {apierrors.NewTooManyRequests("", 2), gomega.BeEquivalentTo(2 * workers)},
		"overload holds all keys for a second unasked": {apierrors.NewTooManyRequests("", 0), gomega.BeEquivalentTo(4 * workers)},
		"another error holds up no other key":          {errors.New("refused"), gomega.BeNumerically(">", keys)},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, stop := context.WithCancel(t.Context())
				queue, tries, done := NewQueue[int](ctx, "test"), new(atomic.Int64), make(chan struct{})
				for key := range keys {
					queue.Add(key)
				}
				go func() {
					defer close(done)
					queue.Run(ctx, workers, func(context.Context, int) error { tries.Add(1); return c.err })
				}()
				defer func() { stop(); <-done }()
				time.Sleep(3500 * time.Millisecond)
				gomega.NewWithT(t).Expect(tries.Load()).To(c.tries)
			})
		})
	}
}

func TestSharedLimitAndDepth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const queues, keys, workers, most = 3, 10, 4, 5
		ctx, stop := context.WithCancel(t.Context())
		var busy atomic.Int64
		var running sync.WaitGroup
		limit, depth, g := semaphore.NewWeighted(most), new(gauge), gomega.NewWithT(t)
		for range queues {
			order := &lanes[int, bool]{of: func(int) bool { return true }, keys: map[bool][]int{}, depth: depth}
			order.Push(0)
			order.Push(1)
			order.Pop()
			queue := NewQueue[int](ctx, "test")
			for key := range keys {
				queue.Add(key)
			}
			queue.Limit = limit
			running.Go(func() {
				queue.Run(ctx, workers, func(ctx context.Context, _ int) error { busy.Add(1); <-ctx.Done(); return nil })
			})
		}
		synctest.Wait()
		g.Expect(depth.value).To(gomega.Equal(queues))
		stop()
		running.Wait()
		g.Expect(busy.Load()).To(gomega.BeEquivalentTo(most))
	})
}

type gauge struct {
	prometheus.Gauge
	value int
}

func (g *gauge) Inc() { g.value++ }
func (g *gauge) Dec() { g.value-- }

func TestOverload(t *testing.T) {
	budget := apierrors.NewTooManyRequests("", 10)
	budget.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause}}
	gomega.NewWithT(t).Expect([]time.Duration{
		Overload(apierrors.NewTooManyRequests("", 0), 0), Overload(apierrors.NewTooManyRequests("", 3), 0),
		Overload(apierrors.NewTooManyRequests("", 1), 2), Overload(apierrors.NewTooManyRequests("", 1), 1000),
		Overload(budget, 0), Overload(errors.New("refused"), 5),
	}).To(gomega.HaveExactElements(time.Second, 3*time.Second, 4*time.Second, maxBackoff, time.Duration(0), time.Duration(0)))
}
