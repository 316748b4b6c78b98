// Package live keeps watched objects in memory.
//
// A Cache is the store of a client-go Reflector. Unlike a shared informer it takes the replies to our own writes, so
// that a reconciler never acts twice on one state; it reconnects within two seconds however long the outage was; and
// its subscribers cost no goroutines or buffers, which counts with several caches for each namespace.
package live

import (
	"context"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// Object is a pointer to something with an identity and a version.
type Object interface {
	comparable
	GetNamespace() string
	GetName() string
	GetResourceVersion() string
}

// Cache holds the objects of one watch. They are shared, and must not be changed.
type Cache[T Object] struct {
	// write orders changes, and is held while subscribers hear of one. It guards subscribers.
	write       sync.Mutex
	subscribers []*func(old, current T)

	mu      sync.RWMutex // guards the fields below
	objects map[string]map[string]T
	version string // how far the watch has got
	synced  bool
	err     error
	listed  T // the newest arrival of the first list, which is stored only when whole

	settle  func()
	settled chan struct{} // closed at the first list or the first error
	keep    func(T) T
}

func newCache[T Object]() *Cache[T] {
	settled := make(chan struct{})
	return &Cache[T]{objects: map[string]map[string]T{}, settled: settled, settle: sync.OnceFunc(func() { close(settled) })}
}

// Get returns the object, or nil.
func (c *Cache[T]) Get(namespace, name string) T {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.objects[namespace][name]
}

// In returns the objects of one namespace, in no order.
func (c *Cache[T]) In(namespace string) []T {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.objects[namespace]))
}

// All returns every object, in no order.
func (c *Cache[T]) All() (all []T) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, objects := range c.objects {
		all = slices.AppendSeq(all, maps.Values(objects))
	}
	return all
}

// Empty reports whether there is no object.
func (c *Cache[T]) Empty() bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return len(c.objects) == 0
}

// Version returns the resourceVersion that the watch has reached.
func (c *Cache[T]) Version() string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.version
}

// Synced reports whether the cache has been filled.
func (c *Cache[T]) Synced() bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.synced
}

// Wait returns nil once the cache is filled, or the error that has prevented it so far. The cache keeps trying.
func (c *Cache[T]) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-c.settled:
	}
	return c.Err()
}

// Err returns the last error of a cache that has not been filled.
func (c *Cache[T]) Err() error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.synced {
		return nil
	}
	return c.err
}

// Waiter is a cache of any type.
type Waiter interface {
	Wait(ctx context.Context) error
}

// Wait waits for several caches.
func Wait(ctx context.Context, caches ...Waiter) error {
	for _, cache := range caches {
		if err := cache.Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Subscribe calls changed for each object present and then for each change, in order, until ctx ends. For an addition
// old is nil; for a removal current is nil and old is the last known state. It must not block or call Put.
func (c *Cache[T]) Subscribe(ctx context.Context, changed func(old, current T)) {
	c.write.Lock()
	defer c.write.Unlock()
	var none T
	for _, object := range c.All() {
		changed(none, object)
	}
	c.subscribers = append(c.subscribers, &changed)
	context.AfterFunc(ctx, func() {
		c.write.Lock()
		defer c.write.Unlock()
		c.subscribers = slices.DeleteFunc(c.subscribers, func(s *func(old, current T)) bool { return s == &changed })
	})
}

// Follow calls changed whenever the named object is added, changed or removed, as Subscribe does.
func (c *Cache[T]) Follow(ctx context.Context, name string, changed func(old, current T)) {
	c.Subscribe(ctx, func(old, current T) {
		if Either(old, current).GetName() == name {
			changed(old, current)
		}
	})
}

// Either returns the newest state in a change.
func Either[T Object](old, current T) T {
	var none T
	if current == none {
		return old
	}
	return current
}

// Put takes over the reply to a write, unless the watch is already past it. The caller must not change it afterwards.
func (c *Cache[T]) Put(object T) {
	if c.keep != nil {
		object = c.keep(object)
	}
	c.write.Lock()
	defer c.write.Unlock()
	if !c.Synced() && c.Err() == nil || Newer(object.GetResourceVersion(), c.Version()) {
		c.set(object)
	}
}

// Drop forgets an object that we have deleted, ahead of the watch.
func (c *Cache[T]) Drop(object T) {
	c.write.Lock()
	defer c.write.Unlock()
	c.remove(object)
}

// set stores an object unless a later state of it is known. The caller holds write, as for remove and commit.
func (c *Cache[T]) set(object T) {
	var none T
	if old := c.Get(object.GetNamespace(), object.GetName()); old == none || Newer(object.GetResourceVersion(), old.GetResourceVersion()) {
		c.commit(old, object)
	}
}

func (c *Cache[T]) remove(last T) {
	var none T
	if old := c.Get(last.GetNamespace(), last.GetName()); old != none && !Newer(old.GetResourceVersion(), last.GetResourceVersion()) {
		// A watch with a selector can report a removal together with a change. Subscribers hear of the two in turn,
		// so that what they take away is what they were given.
		c.set(last)
		c.commit(c.Get(last.GetNamespace(), last.GetName()), none)
	}
}

func (c *Cache[T]) commit(old, current T) {
	var none T
	object := Either(old, current)
	namespace, name := object.GetNamespace(), object.GetName()
	c.mu.Lock()
	switch {
	case current == none:
		if delete(c.objects[namespace], name); len(c.objects[namespace]) == 0 {
			delete(c.objects, namespace)
		}
	case c.objects[namespace] == nil:
		c.objects[namespace] = map[string]T{name: current}
	default:
		c.objects[namespace][name] = current
	}
	c.mu.Unlock()
	for _, changed := range c.subscribers {
		(*changed)(old, current)
	}
}

// replace makes the cache match a list. Replies that are newer than the list stay, unless the cluster's versions
// have gone backwards, as after a restore from backup.
func (c *Cache[T]) replace(listed []T, version string) {
	c.write.Lock()
	defer c.write.Unlock()
	var none T
	restored := Newer(c.Version(), version)
	stays := func(old T) bool { return !restored && Newer(old.GetResourceVersion(), version) }
	present := make(map[[2]string]bool, len(listed))
	for _, object := range listed {
		present[[2]string{object.GetNamespace(), object.GetName()}] = true
		old := c.Get(object.GetNamespace(), object.GetName())
		if old == none || old.GetResourceVersion() != object.GetResourceVersion() && !stays(old) {
			c.commit(old, object)
		}
	}
	for _, old := range c.All() {
		if !present[[2]string{old.GetNamespace(), old.GetName()}] && !stays(old) {
			c.commit(old, none)
		}
	}
	c.mu.Lock()
	c.version, c.synced, c.err, c.listed = version, true, nil, none
	c.mu.Unlock()
	c.settle()
}

// apply makes one watched change, and records that the watch has reached its version.
func (c *Cache[T]) apply(change func(T), object T) {
	c.write.Lock()
	defer c.write.Unlock()
	change(object)
	c.reach(object.GetResourceVersion())
}

func (c *Cache[T]) reach(version string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if Newer(version, c.version) || c.version == "" {
		c.version = version
	}
}

func (c *Cache[T]) fail(err error) {
	c.mu.Lock()
	c.err = err
	c.mu.Unlock()
	c.settle()
}

// Newer reports whether one resourceVersion is known to be later than another.
func Newer(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}
