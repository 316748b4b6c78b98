package live

import (
	"context"

	"k8s.io/client-go/tools/cache"
)

// FromInformer feeds a cache from a caller's informer, with the objects that match, until ctx ends.
func FromInformer[T Resource](ctx context.Context, informer cache.SharedIndexInformer, match func(T) bool) (*Cache[T], error) {
	c := newCache[T]()
	remove := func(namespace, name string, last T) {
		c.write.Lock()
		defer c.write.Unlock()
		var none T
		if old := c.Get(namespace, name); old != none {
			c.commit(Either(old, last), none)
			c.reach(Either(old, last).GetResourceVersion())
		}
	}
	changed := func(object T) {
		var none T
		if match(object) {
			c.apply(c.set, object)
		} else {
			remove(object.GetNamespace(), object.GetName(), none) // a new list can show a namesake in its place
		}
	}
	registration, err := cache.NewTypedSharedIndexInformer[T](informer).AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[T]{
		AddFunc:    changed,
		UpdateFunc: func(_, object T) { changed(object) },
		DeleteFunc: func(deleted cache.DeletedObject[T]) {
			remove(deleted.GetNamespace(), deleted.GetName(), deleted.OptionalObj)
		},
	})
	if err != nil {
		return nil, err
	}
	go func() {
		if cache.WaitFor(ctx, "", registration.HasSyncedChecker()) {
			c.mu.Lock()
			c.synced = true
			c.mu.Unlock()
			c.settle()
		}
		<-ctx.Done()
		_ = informer.RemoveEventHandler(registration) // fails only for another informer's registration
	}()
	return c, nil
}
