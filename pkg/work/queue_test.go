package work

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
