package reflector

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/live"
)

// recheck is how soon to look again at a copy that has to wait.
const recheck = 2 * time.Second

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

// repair is sync with nobody waiting for it, so it reports a new failure itself.
func (k *kind[T]) repair(ctx context.Context, name string) error {
	err := k.sync(ctx, name, time.Time{})
	if apierrors.IsConflict(err) {
		return err
	}
	if apierrors.IsForbidden(err) && (key{k, name}) == (key{k.scope.slices, apiSlice}) {
		return nil // a limit of the credentials, which the remote has reported once
	}
	e, _, unlock := k.lock(name)
	defer unlock()
	if err == nil {
		e.failure = ""
	} else if e.failure != err.Error() {
		e.failure = err.Error()
		k.scope.warnHolders(key{k, name}, err)
	}
	return err
}

// sync brings one copy in step. The cache's word that the original is missing is believed only if that was confirmed
// after since, because a pod must not start without an optional object that was created just before it.
func (k *kind[T]) sync(ctx context.Context, name string, since time.Time) error {
	accounted := k.accounted() // before the holders are counted, or one could come in between
	e, from, unlock := k.lock(name)
	defer unlock()
	var none T
	present := k.cache.Get(k.scope.n.Name, name)
	if from == nil {
		e.checked = time.Time{}
		switch {
		case present == none || slices.Contains(k.permanent, name) || k.scope.lifetime.Err() != nil:
			return nil
		case !accounted:
			k.scope.queue.AddAfter(key{k, name}, recheck)
			return nil
		}
		return k.remove(ctx, present)
	}

	now, version := time.Now(), from.version()
	// At every sync, because the queue keeps only a key's earliest alarm.
	defer func() {
		if e.renew.After(now) {
			k.scope.queue.AddAfter(key{k, name}, time.Until(e.renew))
		}
	}()
	if e.versions == [2]string{version, versionOf(present)} && !e.checked.IsZero() &&
		(version != "" || e.checked.After(since)) && (e.renew.IsZero() || now.Before(e.renew)) {
		return nil
	}
	if !k.cache.Synced() && k.cache.Wait(ctx) == nil {
		present = k.cache.Get(k.scope.n.Name, name)
	}
	want, renew, err := from.fetch(ctx, present)
	if err == nil {
		present, err = k.write(ctx, name, present, want)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", k.describe(name), err)
	}
	e.versions, e.checked, e.renew = [2]string{version, versionOf(present)}, now, renew
	return nil
}

func versionOf[T live.Resource](object T) string {
	var none T
	if object == none {
		return ""
	}
	return object.GetResourceVersion()
}

// write makes the remote object match want, and returns it. Either may be nil.
func (k *kind[T]) write(ctx context.Context, name string, present, want T) (T, error) {
	var none T
	n := k.scope.n
	if want != none {
		want.SetName(name)
		want.SetLabels(merged(want.GetLabels(), n.Labels))
		if want.SetOwnerReferences(n.Owner()); want.GetOwnerReferences() == nil {
			return none, errors.New("the remote namespace is being deleted")
		}
	}
	if present == none && want != none {
		if created, err := k.keep(k.client.Create(ctx, want, metav1.CreateOptions{})); !apierrors.IsAlreadyExists(err) {
			return created, err
		}
	}
	if present == none && want == none && syncer(k) == syncer(k.scope.slices) {
		return none, nil // no pod asks for a slice by name
	}
	if present == none {
		// Even with no original: a pod would be given someone else's object of that name.
		found, err := k.client.Get(ctx, name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err) && want == none:
			return none, nil
		case err != nil:
			return none, err
		case !k.ours(found):
			return none, errors.New("an object of that name that is not ours is in the way; rename one of the two")
		}
		present = found
	}
	if want == none {
		return none, k.remove(ctx, present)
	}
	return k.update(ctx, present, want)
}

func (k *kind[T]) update(ctx context.Context, present, want T) (T, error) {
	var none T
	changed := present.DeepCopyObject().(T)
	if k.merge(changed, want) {
		others, _ := Overlay(changed.GetAnnotations(), changed.GetAnnotations()[v1alpha1.AnnotationCopiedAnnotations])
		changed.SetLabels(merged(changed.GetLabels(), want.GetLabels()))
		changed.SetAnnotations(merged(others, want.GetAnnotations()))
		changed.SetOwnerReferences(want.GetOwnerReferences())
		if equality.Semantic.DeepEqual(changed, present) {
			return present, nil
		}
		return k.keep(k.client.Update(ctx, changed, metav1.UpdateOptions{}))
	}
	if err := k.remove(ctx, present); err != nil {
		return none, err
	}
	return k.keep(k.client.Create(ctx, want, metav1.CreateOptions{}))
}

func (k *kind[T]) ours(object T) bool {
	n := k.scope.n
	return k.scope.remote.Origin.Owns(object, n.Home) || slices.ContainsFunc(n.Owner(), func(anchor metav1.OwnerReference) bool {
		owner := metav1.GetControllerOfNoCopy(object)
		return owner != nil && owner.UID == anchor.UID
	})
}

func (k *kind[T]) keep(object T, err error) (T, error) {
	if err == nil {
		k.cache.Put(object)
	}
	return object, err
}

func (k *kind[T]) remove(ctx context.Context, object T) error {
	err := cluster.IgnoreNotFound(k.client.Delete(ctx, object.GetName(), metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: new(object.GetUID()), ResourceVersion: new(object.GetResourceVersion())},
	}))
	if err == nil {
		k.cache.Drop(object)
	}
	return err
}
