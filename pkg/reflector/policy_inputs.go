package reflector

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/live"
)

// input is something at home that a policy's copy can depend on. A change has only the policies that read it translated again.
type input struct {
	kind inputKind
	// namespace is empty for all of them.
	namespace string
}

type inputKind int

const (
	theTunnel inputKind = iota
	theNamespaces
	theServices
	theEndpoints
	thePods
)

// reading has the counter of each input that one policy has read, and where that stood at first.
type reading map[*atomic.Int64]int64

func (r reading) changes() (sum int64) {
	for counter, first := range r {
		sum += counter.Load() - first
	}
	return sum
}

// note adds an input to a reading. That comes before it is read, so that no change falls between.
func (f *Reflector) note(r reading, in input) {
	stored, _ := f.inputs.LoadOrStore(in, new(atomic.Int64))
	counter := stored.(*atomic.Int64)
	if _, noted := r[counter]; !noted {
		r[counter] = counter.Load()
	}
}

// changed gathers changes for a moment, so that a rollout costs a policy a few writes, and not one for each pod.
func (f *Reflector) changed(in input) {
	const settle = 250 * time.Millisecond
	counter, read := f.inputs.Load(in)
	if !read {
		return
	}
	if counter.(*atomic.Int64).Add(1); !f.settling.Swap(true) {
		time.AfterFunc(settle, func() {
			f.settling.Store(false)
			f.each((*scope).touchPolicies)
		})
	}
}

func (s *scope) touchPolicies() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, policy := range s.homePolicies {
		s.queue.Add(policy.keys[0])
	}
}

func (f *Reflector) followInputs(ctx context.Context) {
	f.home.Namespaces().Subscribe(ctx, func(old, current *corev1.Namespace) {
		if old == nil || current == nil || !maps.Equal(old.Labels, current.Labels) {
			f.changed(input{kind: theNamespaces})
		}
	})
	f.home.Services().Subscribe(ctx, f.servicesChanged)
	f.homePods = sync.OnceValue(func() *live.Cache[*home.Pod] {
		f.home.Pods().Subscribe(ctx, func(old, current *home.Pod) {
			if old == nil || current == nil || old.IP != current.IP || !maps.Equal(old.Labels, current.Labels) {
				f.changed(input{thePods, live.Either(old, current).GetNamespace()})
			}
		})
		return f.home.Pods()
	})
}

func (f *Reflector) servicesChanged(old, current *corev1.Service) {
	if old == nil || current == nil || !equality.Semantic.DeepEqual(&old.Spec, &current.Spec) {
		f.changed(input{kind: theServices})
		f.changed(input{theServices, live.Either(old, current).Namespace})
	}
}

// endpointsChanged heeds the only two Services whose endpoints a translation asks for.
func (f *Reflector) endpointsChanged(old, current *discoveryv1.EndpointSlice) {
	if slice := live.Either(old, current); serviceOf(slice) == apiName || serviceOf(slice) == dnsName {
		f.changed(input{theEndpoints, slice.Namespace})
	}
}

// noting returns a lister that notes what it is asked for.
func noting[T live.Object](f *Reflector, r reading, kind inputKind, cache func() *live.Cache[T]) lister[T] {
	return func(namespace string) []T {
		if f.note(r, input{kind, namespace}); namespace == metav1.NamespaceAll {
			return cache().All()
		}
		return cache().In(namespace)
	}
}
