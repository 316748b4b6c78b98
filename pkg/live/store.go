package live

import (
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
)

// store is the reflector's view of a cache.
type store[O any, T Object] struct {
	cache *Cache[T]
	keep  func(O) T
}

func (s store[O, T]) Add(object any) error { return s.Update(object) }
func (s store[O, T]) Resync() error        { return nil }

func (s store[O, T]) Update(object any) error {
	s.cache.apply(s.cache.set, s.keep(object.(O)))
	return nil
}

func (s store[O, T]) Delete(object any) error {
	s.cache.apply(s.cache.remove, s.keep(object.(O)))
	return nil
}

func (s store[O, T]) Bookmark(version string) error {
	s.cache.reach(version)
	return nil
}

// kept is an object of a list that has been cut down as it arrived. A large cluster's would not fit in memory whole.
type kept[T Object] struct{ object T }

func (k kept[T]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (k kept[T]) DeepCopyObject() runtime.Object   { return k }

// Transformer cuts down the objects of a streamed list, as shrink does those of a page.
func (s store[O, T]) Transformer() cache.TransformFunc {
	return func(object any) (any, error) { return kept[T]{s.keep(object.(O))}, nil }
}

func (s store[O, T]) shrink(page runtime.Object) (runtime.Object, error) {
	whole, err := meta.ListAccessor(page)
	if err != nil {
		return nil, err
	}
	small := &internalversion.List{ListMeta: metav1.ListMeta{ResourceVersion: whole.GetResourceVersion(), Continue: whole.GetContinue()}}
	return small, meta.EachListItemWithAlloc(page, func(object runtime.Object) error {
		small.Items = append(small.Items, kept[T]{s.keep(object.(O))})
		return nil
	})
}

func (s store[O, T]) Replace(objects []any, version string) error {
	listed := make([]T, len(objects))
	for i, object := range objects {
		listed[i] = object.(kept[T]).object
	}
	s.cache.replace(listed, version)
	return nil
}
