package reflector

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"peerlet.dev/peerlet/pkg/live"
)

// Hold keeps what a pod refers to in its remote namespace, until Release.
func (f *Reflector) Hold(pod *corev1.Pod) {
	if s := f.scope(pod.Namespace); s != nil {
		s.holdPod(pod)
	}
}

// Release lets go of what a pod held, if anything.
func (f *Reflector) Release(namespace string, pod types.UID) {
	if s := f.scope(namespace); s != nil {
		s.releasePod(pod)
	}
}

// Prepare is Hold, and returns once the copies are in place. It gives the names to pin in the pod.
func (f *Reflector) Prepare(ctx context.Context, pod *corev1.Pod) ([]corev1.HostAlias, error) {
	if err := live.Wait(ctx, f.home.Services(), f.home.Policies(), f.home.Namespaces(), f.home.Tunnels()); err != nil {
		return nil, err
	}
	if f.tunnel().WireGuard() {
		_ = f.home.Slices().Wait(ctx) // without them, Services still lead to offloaded pods
		if err := f.awaitIngresses(ctx); err != nil {
			return nil, err
		}
	}
	s := f.scope(pod.Namespace)
	if s == nil {
		return nil, errors.New("the remote namespace is closed")
	}
	s.holdPod(pod)
	overQuota, err := s.deliver(ctx, pod)
	if err != nil {
		return nil, err
	}
	return s.pins(overQuota)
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
	if !held || !maps.Equal(old.object.Labels, pod.Labels) {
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

// references holds all that a pod refers to.
func (s *scope) references(pod *corev1.Pod) (keys []key) {
	tokens := map[string]*corev1.ServiceAccountTokenProjection{}
	Visitor{
		ConfigMap: func(name *string) {
			if *name != "" {
				keys = append(keys, s.configMaps.hold(ConfigMapName(*name), s.configMap(*name)))
			}
		},
		Secret: func(name *string) {
			if *name != "" {
				keys = append(keys, s.secrets.hold(*name, s.secret(*name)))
			}
		},
		Token: func(source *corev1.VolumeProjection) {
			tokens[TokenKey(source.ServiceAccountToken)] = source.ServiceAccountToken
		},
	}.Visit(&pod.Spec)
	if len(tokens) > 0 {
		keys = append(keys, s.secrets.hold(TokenSecret(pod), s.tokens(pod, tokens)))
	}
	return keys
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
	// The workers have been at these since they were held, all at once, so this mostly waits for them.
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
