package live

import (
	"context"
	"sync"
)

// Value is a variable that can be followed. Its zero value is ready to use.
type Value[T comparable] struct {
	mu        sync.Mutex
	value     T
	followers map[*func()]struct{}
}

// Get returns the value.
func (v *Value[T]) Get() T {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.value
}

// Set stores the value and, if it is another, tells the followers.
func (v *Value[T]) Set(value T) {
	v.mu.Lock()
	var followers []func()
	if v.value != value {
		for changed := range v.followers {
			followers = append(followers, *changed)
		}
	}
	v.value = value
	v.mu.Unlock()
	for _, changed := range followers {
		changed()
	}
}

// Follow calls changed after each change until ctx ends. It must not block.
func (v *Value[T]) Follow(ctx context.Context, changed func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.followers == nil {
		v.followers = map[*func()]struct{}{}
	}
	v.followers[&changed] = struct{}{}
	context.AfterFunc(ctx, func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		delete(v.followers, &changed)
	})
}

// Await waits until the value passes the test, and reports false if ctx ended first.
func (v *Value[T]) Await(ctx context.Context, test func(T) bool) bool {
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	check := func() {
		if test(v.Get()) {
			stop()
		}
	}
	v.Follow(waiting, check)
	check()
	<-waiting.Done()
	return ctx.Err() == nil
}
