package reflector

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
)

// matches takes an invalid selector, which the API server would have refused, to match nothing.
func matches(selector *metav1.LabelSelector, object metav1.Object) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(labels.Set(object.GetLabels()))
}

func (s *scope) watchPolicies() *kind[*networkingv1.NetworkPolicy] {
	return newKind(s.lifetime, s, "NetworkPolicy", s.remote.NetworkingV1().NetworkPolicies(s.n.Name), s.n.Policies(), mergePolicy)
}

// holdPolicy starts the copying of a policy if it selects the pod, under the scope's lock.
func (s *scope) holdPolicy(home *networkingv1.NetworkPolicy, pod *corev1.Pod) {
	if s.homePolicies[home.Name].object == home || !matches(&home.Spec.PodSelector, pod) {
		return
	}
	// The time is in the version, so that a new reading is never taken for an earlier one.
	told, read, since := "", reading{}, time.Now().UnixNano()
	replace(s, s.homePolicies, home.Name, home, s.policies().hold(home.Name, source[*networkingv1.NetworkPolicy]{
		version: func() string { return fmt.Sprint(home.ResourceVersion, " ", since, read.changes()) },
		fetch: func(ctx context.Context, _ *networkingv1.NetworkPolicy) (*networkingv1.NetworkPolicy, time.Time, error) {
			t, err := s.translation(ctx, home, read)
			if err != nil {
				return nil, time.Time{}, err
			}
			want := t.policy(home)
			if denied := strings.Join(slices.Compact(slices.Sorted(slices.Values(t.denied))), ", "); denied != told {
				if told = denied; denied != "" {
					s.events.Eventf(home, corev1.EventTypeWarning, "PolicyTightened", "For pods offloaded to %s this policy does not allow what the remote cluster cannot tell from strangers: %s",
						s.remote.Origin.Peering, denied)
				}
			}
			return want, time.Time{}, nil
		},
	}))
}

// translation gathers what a policy's copy depends on.
func (s *scope) translation(ctx context.Context, policy *networkingv1.NetworkPolicy, read reading) (*policyTranslation, error) {
	if err := live.Wait(ctx, s.home.Namespaces(), s.home.Tunnels(), s.n.Pods); err != nil {
		return nil, err
	}
	s.note(read, input{kind: theTunnel})
	tunnel := s.tunnel()
	t := &policyTranslation{origin: s.remote.Origin.ID(), namespace: s.n.Home, namespaces: noting(s.Reflector, read, theNamespaces, s.home.Namespaces), routed: tunnel != nil && !tunnel.WireGuard()}
	t.api, _ = netip.ParseAddr(s.api.Host) // a name is in no block
	// The name server outlasts its tunnel while pods use it.
	if tunnel.WireGuard() || slices.ContainsFunc(s.n.Pods.All(), remote.TunnelDNS) {
		t.nameServers = remote.TunnelNamespace(s.remote.Origin.HomeID)
	}
	if !tunnel.WireGuard() {
		return t, nil
	}
	caches := []live.Waiter{s.home.Services(), s.home.Slices(), s.home.Nodes()}
	if selectsPeers(&policy.Spec) {
		caches = append(caches, s.homePods())
	}
	t.tunnel = &throughTunnel{
		pool: cmp.Or(tunnel.Spec.AddressPool, v1alpha1.DefaultPool).Prefix(), ranges: tunnel.Status.HomeRanges, ownNode: s.ownNode,
		services: noting(s.Reflector, read, theServices, s.home.Services),
		slices:   noting(s.Reflector, read, theEndpoints, s.home.Slices),
		pods:     noting(s.Reflector, read, thePods, s.homePods),
		copied:   func(namespace string) bool { return s.remote.Lookup(namespace) != nil },
	}
	return t, live.Wait(ctx, caches...)
}

func selectsPeers(spec *networkingv1.NetworkPolicySpec) bool {
	selects := func(peer networkingv1.NetworkPolicyPeer) bool { return peer.IPBlock == nil }
	return slices.ContainsFunc(spec.Ingress, func(rule networkingv1.NetworkPolicyIngressRule) bool { return slices.ContainsFunc(rule.From, selects) }) ||
		slices.ContainsFunc(spec.Egress, func(rule networkingv1.NetworkPolicyEgressRule) bool { return slices.ContainsFunc(rule.To, selects) })
}

func (s *scope) policyChanged(old, current *networkingv1.NetworkPolicy) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if current != nil {
		for _, pod := range s.pods {
			s.holdPolicy(current, pod.object)
		}
	}
	if name := live.Either(old, current).Name; s.homePolicies[name].object != current {
		replace(s, s.homePolicies, name, nil)
	}
}

func mergePolicy(into, want *networkingv1.NetworkPolicy) bool {
	into.Spec = want.Spec
	return true
}
