package reflector

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
)

// scope is the copies in one remote namespace, and who holds them.
type scope struct {
	*Reflector
	n *remote.Namespace
	// lifetime ends with the namespace, whose caches then stand still.
	lifetime context.Context
	// denied is how long findLeftovers last waited for a right.
	denied time.Duration

	configMaps *kind[*corev1.ConfigMap]
	secrets    *kind[*corev1.Secret]
	services   *kind[*corev1.Service]
	slices     *kind[*discoveryv1.EndpointSlice]
	// Most namespaces never need these, so their watches start at the first call. That may be under the scope's lock,
	// which no subscriber of their caches takes.
	policies         func() *kind[*networkingv1.NetworkPolicy]
	ingresses        func() *kind[*networkingv1.Ingress]
	watchesIngresses atomic.Bool

	// mu guards the fields below and the kinds' entries. Cache subscribers take it, so no cache is written under it.
	mu   sync.Mutex
	pods map[types.UID]holder[*corev1.Pod]
	// Home Services, by name, hold their copies while there are pods, or while joined. The home API's has the empty name.
	homeServices map[string]holder[*corev1.Service]
	// The same for the EndpointSlices of joined Services, published Ingresses, and the NetworkPolicies that have selected a pod.
	homeSlices    map[string]holder[*discoveryv1.EndpointSlice]
	homeIngresses map[string]holder[*networkingv1.Ingress]
	homePolicies  map[string]holder[*networkingv1.NetworkPolicy]
	backends      sets.Set[string] // the Services behind Ingresses that are to be published
	// unclaimed has the running copies from an earlier run that no Hold has spoken for yet.
	unclaimed sets.Set[types.UID]
	warned    sets.Set[string] // Services known to select pods without an address
	// following is whether the scope has been told of all that was there before it.
	following bool
}

type holder[T runtime.Object] struct {
	object T
	keys   []key
}

func newScope(ctx context.Context, f *Reflector, n *remote.Namespace) *scope {
	s := &scope{
		Reflector: f, n: n, lifetime: ctx, unclaimed: sets.Set[types.UID]{}, warned: sets.Set[string]{},
		pods: map[types.UID]holder[*corev1.Pod]{}, homeServices: map[string]holder[*corev1.Service]{},
		homePolicies: map[string]holder[*networkingv1.NetworkPolicy]{}, homeSlices: map[string]holder[*discoveryv1.EndpointSlice]{},
		homeIngresses: map[string]holder[*networkingv1.Ingress]{}, backends: sets.Set[string]{},
	}
	n.Pods.Subscribe(ctx, func(old, current *corev1.Pod) {
		s.mu.Lock()
		defer s.mu.Unlock()
		uid := remote.HomeUID(live.Either(old, current))
		if _, held := s.pods[uid]; current == nil || remote.Ended(current) || current.DeletionTimestamp != nil {
			s.unclaimed.Delete(uid)
		} else if old == nil && !held {
			s.unclaimed.Insert(uid)
		}
	})
	core := f.remote.CoreV1()
	// What leads to the home API stays between pods, which saves a lone pod six writes.
	s.configMaps = newKind(ctx, s, "ConfigMap", core.ConfigMaps(n.Name), n.ConfigMaps, mergeConfigMap, remote.Anchor, APIVariables, TunnelAPIVariables)
	s.secrets = newKind(ctx, s, "Secret", core.Secrets(n.Name), n.Secrets, mergeSecret)
	s.services = newKind(ctx, s, "Service", core.Services(n.Name), n.Services, mergeService, s.apiService())
	s.slices = newKind(ctx, s, "EndpointSlice", f.remote.DiscoveryV1().EndpointSlices(n.Name), n.Slices, mergeSlice, apiSlice)
	s.slices.accounted = s.slicesAccounted
	s.policies, s.ingresses = sync.OnceValue(s.watchPolicies), sync.OnceValue(s.watchIngresses)
	return s
}

// follow starts what does not wait for a pod, once the reflector passes home's changes on to the scope.
func (s *scope) follow() {
	s.n.ConfigMaps.Follow(s.lifetime, remote.Anchor, func(_, _ *corev1.ConfigMap) { s.review() })
	s.n.Services.Subscribe(s.lifetime, func(old, current *corev1.Service) {
		if service := live.Either(old, current); service.Spec.Type == corev1.ServiceTypeLoadBalancer {
			s.publications.Add(publication{false, s.n.Home, service.Name})
		}
	})
	s.opened.Add(s.n.Home)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.following = true
}

// findLeftovers starts the rare kinds of which an earlier run has left copies, since their originals may be gone.
func (f *Reflector) findLeftovers(ctx context.Context, namespace string) error {
	s := f.scope(namespace)
	if s == nil {
		return nil
	}
	client := s.remote.NetworkingV1()
	policiesErr, ingressesErr := startIfAny(ctx, s.n, client.NetworkPolicies(s.n.Name), s.policies), startIfAny(ctx, s.n, client.Ingresses(s.n.Name), s.ingresses)
	if apierrors.IsForbidden(policiesErr) {
		// A leftover policy goes on allowing traffic, so the right is awaited.
		s.denied = min(2*s.denied+5*time.Second, 10*time.Minute)
		f.opened.AddAfter(namespace, s.denied)
	}
	return utilerrors.FilterOut(utilerrors.NewAggregate([]error{policiesErr, ingressesErr}), apierrors.IsForbidden)
}

func startIfAny[L runtime.Object, T live.Resource](ctx context.Context, n *remote.Namespace, copies live.Source[L], start func() *kind[T]) error {
	left, err := copies.List(ctx, metav1.ListOptions{LabelSelector: n.Selector, Limit: 1})
	if err == nil && meta.LenList(left) > 0 {
		start()
	}
	return err
}

// review decides anew what the namespace as a whole holds.
func (s *scope) review() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holdServices()
}

// replace makes the keys, which are already held, all that the named object holds, and has their copies looked at.
func replace[T runtime.Object](s *scope, holders map[string]holder[T], name string, object T, keys ...key) {
	release(holders[name].keys)
	if delete(holders, name); len(keys) > 0 {
		holders[name] = holder[T]{object, keys}
	}
	for _, k := range keys {
		s.queue.Add(k)
	}
}

func release(keys []key) {
	for _, k := range keys {
		k.kind.release(k.name)
	}
}

// touch queues a copy if anything holds it.
func (s *scope) touch(k key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if k.kind.held(k.name) {
		s.queue.Add(k)
	}
}

// informed reports whether every holder that needs no pod is known. A filled cache has told its subscribers everything.
func (s *scope) informed() bool {
	synced := s.n.ConfigMaps.Synced() && s.home.Services().Synced() && s.home.Tunnels().Synced()
	s.mu.Lock()
	defer s.mu.Unlock()
	return synced && s.following
}

// accounted is informed for every holder.
func (s *scope) accounted() bool {
	synced := s.informed() && s.n.Pods.Synced() && s.home.Policies().Synced()
	s.mu.Lock()
	defer s.mu.Unlock()
	return synced && len(s.unclaimed) == 0
}
