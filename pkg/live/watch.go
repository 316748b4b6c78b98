package live

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"peerlet.dev/peerlet/pkg/work"
)

// Source is the typed client of one resource, whose lists have type L.
type Source[L runtime.Object] interface {
	List(ctx context.Context, options metav1.ListOptions) (L, error)
	Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error)
}

// Filter selects objects on the server.
type Filter struct{ Labels, Fields string }

// Named selects one object.
func Named(name string) Filter {
	return Filter{Fields: fields.OneTermEqualSelector("metadata.name", name).String()}
}

// Resource is an API object.
type Resource interface {
	comparable
	metav1.Object
	runtime.Object
}

// Watch caches a resource until ctx ends. Each object loses its managed fields, and whatever trim clears.
// Objects share their equal parts.
func Watch[T Resource, L runtime.Object](ctx context.Context, source Source[L], filter Filter, trim ...func(T)) *Cache[T] {
	c := newCache[T]()
	c.keep = func(object T) T {
		object.SetManagedFields(nil)
		for _, clear := range trim {
			clear(object)
		}
		c.compact(object)
		return object
	}
	go fill(ctx, source, filter, store[T, T]{c, c.keep})
	return c
}

// Lazy returns a function that starts Watch at its first call, and returns that cache at every call.
func Lazy[T Resource, L runtime.Object](ctx context.Context, source Source[L], filter Filter) func() *Cache[T] {
	return sync.OnceValue(func() *Cache[T] { return Watch[T](ctx, source, filter) })
}

// Summarise caches a small summary of each object in its place.
func Summarise[O any, T Object, L runtime.Object](ctx context.Context, source Source[L], filter Filter, summary func(O) T) *Cache[T] {
	c := newCache[T]()
	go fill(ctx, source, filter, store[O, T]{c, summary})
	return c
}

func fill[O any, T Object, L runtime.Object](ctx context.Context, source Source[L], filter Filter, into store[O, T]) {
	log := klog.FromContext(ctx)
	var example O
	var failures atomic.Int32
	// The reflector asks again within two seconds, whatever the answer was.
	pace := func(ctx context.Context, err error) {
		if pause := work.Overload(err, int(failures.Load())); pause > 0 {
			into.cache.fail(err)
			failures.Add(1)
			work.Sleep(ctx, pause)
		} else if err == nil {
			failures.Store(0)
		}
	}
	reflector := cache.NewReflectorWithOptions(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// No version asks for a consistent list: a new leader must not start from before the old one's writes.
			options.LabelSelector, options.FieldSelector, options.ResourceVersion = filter.Labels, filter.Fields, ""
			page, err := source.List(ctx, options)
			if pace(ctx, err); err != nil {
				return nil, err
			}
			return into.shrink(page)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector, options.FieldSelector = filter.Labels, filter.Fields
			events, err := source.Watch(ctx, options)
			if err != nil && apierrors.ReasonForError(err) == metav1.StatusReasonUnknown {
				into.cache.fail(err) // the reflector retries a refused connection without returning
			}
			pace(ctx, err)
			return events, err
		},
	}, example, into, cache.ReflectorOptions{Name: "cache", Backoff: &wait.Backoff{Duration: time.Second, Jitter: 1}})
	reflector.WatchListPageSize = 500 // or a second list would come whole

	refused := false
	wait.JitterUntilWithContext(klog.NewContext(ctx, log.V(2)), func(ctx context.Context) {
		err := reflector.ListAndWatchWithContext(ctx)
		if err != nil {
			into.cache.fail(err)
		}
		// Outages are the health probe's to report, and a cache that never filled is Wait's.
		if apierrors.IsForbidden(err) && !refused && into.cache.Synced() {
			log.Error(err, "Lost the right to watch")
		}
		if refused && apierrors.IsForbidden(err) {
			work.Sleep(ctx, 10*time.Second) // a right that is missing twice is not about to come
		}
		refused = apierrors.IsForbidden(err)
	}, time.Second, 1, false)
}
