package live

import (
	"context"

	"k8s.io/client-go/tools/cache"
)

// FromInformer feeds a cache from a caller's informer, with the objects that match, until ctx ends.
func FromInformer[T Resource](ctx context.Context, informer cache.SharedIndexInformer, match func(T) bool) (*Cache[T], error) {
	c := newCache[T]()
	changed := func(object T) {
		if match(object) {
			c.apply(c.set, object)
		}
	}
	registration, err := cache.NewTypedSharedIndexInformer[T](informer).AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[T]{
		AddFunc:    changed,
		UpdateFunc: func(_, object T) { changed(object) },
		DeleteFunc: func(deleted cache.DeletedObject[T]) {
			c.write.Lock()
			defer c.write.Unlock()
			var none T
			if old := c.Get(deleted.GetNamespace(), deleted.GetName()); old != none {
				c.commit(Either(old, deleted.OptionalObj), none)
				c.reach(Either(old, deleted.OptionalObj).GetResourceVersion())
			}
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
