package reflector

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/live"
)

// key names one remote copy.
type key struct {
	kind syncer
	name string
}

func (k key) String() string { return k.kind.describe(k.name) }

// syncer is a kind of any type. Its held and release are called under the scope's lock.
type syncer interface {
	describe(name string) string
	held(name string) bool
	release(name string)
	sync(ctx context.Context, name string, since time.Time) error
	repair(ctx context.Context, name string) error
}

// source is where the content of a copy comes from.
type source[T live.Resource] struct {
	// version changes whenever the content may have, and is empty if the original is not known to exist.
	version func() string
	// fetch returns the wanted content, or nil for no copy, and when to ask again, if ever. The present copy may be nil.
	fetch func(ctx context.Context, present T) (want T, renew time.Time, err error)
}

// constant is the version of a source that has no original.
func constant() string { return "constant" }

type client[T live.Resource] interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (T, error)
	Create(ctx context.Context, object T, options metav1.CreateOptions) (T, error)
	Update(ctx context.Context, object T, options metav1.UpdateOptions) (T, error)
	Delete(ctx context.Context, name string, options metav1.DeleteOptions) error
}

// kind reflects the objects of one type into one namespace.
type kind[T live.Resource] struct {
	scope  *scope
	name   string
	client client[T]
	cache  *live.Cache[T]
	// merge gives a copy the wanted content, and reports false if only a new object can have it.
	merge func(into, want T) bool
	// permanent names the objects that stay when nothing holds them.
	permanent []string
	// accounted reports whether every holder is known, so that a copy without one may go.
	accounted func() bool
	entries   map[string]*entry[T]
}

type entry[T live.Resource] struct {
	// The scope's lock guards these. An entry goes when both counts are zero.
	holders, syncs int
	source         source[T]

	mu sync.Mutex // held during a sync; guards the fields below
	// versions are those of the original and the copy when they were last found in step, at the time checked.
	versions       [2]string
	checked, renew time.Time
	failure        string
	// refusal is the last write's error if that was forbidden, at the time refused.
	refusal error
	refused time.Time
}

func newKind[T live.Resource](ctx context.Context, s *scope, name string, c client[T], cache *live.Cache[T], merge func(into, want T) bool, permanent ...string) *kind[T] {
	k := &kind[T]{s, name, c, cache, merge, permanent, s.accounted, map[string]*entry[T]{}}
	cache.Subscribe(ctx, func(old, current T) { s.queue.Add(key{k, live.Either(old, current).GetName()}) })
	return k
}

func (k *kind[T]) describe(name string) string { return k.name + " " + k.scope.n.Name + "/" + name }

func (k *kind[T]) entry(name string) *entry[T] {
	if k.entries[name] == nil {
		k.entries[name] = &entry[T]{}
	}
	return k.entries[name]
}

// hold adds a holder, under the scope's lock.
func (k *kind[T]) hold(name string, from source[T]) key {
	e := k.entry(name)
	e.source = from
	if e.holders++; e.holders == 1 {
		k.scope.queue.Add(key{k, name})
	}
	return key{k, name}
}

func (k *kind[T]) held(name string) bool {
	return k.entries[name] != nil && k.entries[name].holders > 0
}

func (k *kind[T]) release(name string) {
	e := k.entries[name]
	if e.holders--; e.holders == 0 {
		k.scope.queue.Add(key{k, name})
	}
}

// lock returns the entry for one sync at a time, and its source if it is held.
func (k *kind[T]) lock(name string) (e *entry[T], from *source[T], unlock func()) {
	s := k.scope
	s.mu.Lock()
	e = k.entry(name)
	e.syncs++
	s.mu.Unlock()
	e.mu.Lock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.holders > 0 {
		from = new(e.source)
	}
	return e, from, func() {
		e.mu.Unlock()
		s.mu.Lock()
		defer s.mu.Unlock()
		if e.syncs--; e.syncs+e.holders == 0 {
			delete(k.entries, name)
		}
	}
}
