package reflector

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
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

	configMaps *kind[*corev1.ConfigMap]
	secrets    *kind[*corev1.Secret]
	services   *kind[*corev1.Service]
	slices     *kind[*discoveryv1.EndpointSlice]
	policies   *kind[*networkingv1.NetworkPolicy]
	// ingresses starts its watch at the first call.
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
	s.policies = newKind(ctx, s, "NetworkPolicy", f.remote.NetworkingV1().NetworkPolicies(n.Name), n.Policies, mergePolicy)
	s.slices.accounted, s.ingresses = s.slicesAccounted, sync.OnceValue(s.watchIngresses)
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

func (s *scope) holdPod(pod *corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, held := s.pods[pod.UID]
	keys := old.keys
	// Ephemeral containers are the only way for a pod to gain a reference.
	if !held || len(old.object.Spec.EphemeralContainers) != len(pod.Spec.EphemeralContainers) {
		keys = s.references(pod)
		release(old.keys)
	}
	s.pods[pod.UID] = holder[*corev1.Pod]{pod, keys}
	s.unclaimed.Delete(pod.UID)
	if !held && len(s.pods) == 1 {
		s.holdServices()
	}
	if !held || !sameLabels(old.object, pod) {
		for _, service := range s.homeServices {
			s.warnUnreachable(service.object, pod)
		}
		for _, policy := range s.home.Policies().In(s.n.Home) {
			s.holdPolicy(policy, pod)
		}
	}
}

func (s *scope) releasePod(uid types.UID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	pod, held := s.pods[uid]
	release(pod.keys)
	if delete(s.pods, uid); held && len(s.pods) == 0 {
		s.holdServices()
		for _, policy := range s.homePolicies {
			release(policy.keys)
		}
		clear(s.homePolicies)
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

// deliver puts in place all that a pod needs to start. It returns the Services that the remote's quota has no room for.
// Those have an event of their own, and must not hold up pods that may have no use for them.
func (s *scope) deliver(ctx context.Context, pod *corev1.Pod) (overQuota []string, err error) {
	since := time.Now()
	s.mu.Lock()
	keys := slices.Clone(s.pods[pod.UID].keys)
	for _, policy := range s.homePolicies {
		if matches(&policy.object.Spec.PodSelector, pod) {
			keys = append(keys, policy.keys...)
		}
	}
	for _, service := range s.homeServices {
		keys = append(keys, service.keys...)
	}
	var joined []key
	for _, slice := range s.homeSlices {
		joined = append(joined, slice.keys...)
	}
	s.mu.Unlock()
	for _, k := range joined {
		_ = k.kind.sync(ctx, k.name, since) // so that a pod's first call finds home's pods; a failure is the Service's to report
	}
	for _, k := range keys {
		// Not every lender allows the slice. Without it the name kubernetes.default leads nowhere, which is safe.
		if k.kind == syncer(s.slices) {
			continue
		}
		err := k.kind.sync(ctx, k.name, since)
		if k.kind == syncer(s.services) && apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota") {
			overQuota = append(overQuota, k.name)
		} else if err != nil {
			return nil, err
		}
	}
	return overQuota, nil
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

// warnHolders tells some of those who hold a copy that it is not in step.
func (s *scope) warnHolders(k key, err error) {
	const most = 10
	var objects []runtime.Object
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, service := range s.homeServices {
		if service.object != nil && slices.Contains(service.keys, k) {
			objects = append(objects, service.object)
		}
	}
	for _, slice := range s.homeSlices {
		if service := s.homeServices[serviceOf(slice.object)].object; service != nil && slices.Contains(slice.keys, k) {
			objects = append(objects, service)
		}
	}
	if ingress := s.homeIngresses[k.name]; slices.Contains(ingress.keys, k) {
		objects = append(objects, ingress.object)
	}
	if policy := s.homePolicies[k.name]; slices.Contains(policy.keys, k) {
		objects = append(objects, policy.object)
	}
	for _, pod := range s.pods {
		if len(objects) < most && (slices.Contains(pod.keys, k) || slices.Contains(s.homeServices[""].keys, k)) {
			objects = append(objects, pod.object)
		}
	}
	for _, object := range objects {
		s.events.Event(object, corev1.EventTypeWarning, "ReflectionFailed", err.Error())
	}
}
