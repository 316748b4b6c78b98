package reflector

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
)

// homeServices returns rules for the mapped addresses of the Services that can lead only to what the rule allows.
// The remote sees that address and the Service's port, since it is home's gateway that picks the pod.
func (t *policyTranslation) homeServices(rule networkingv1.NetworkPolicyEgressRule) (rules []networkingv1.NetworkPolicyEgressRule) {
	if t.tunnel == nil || len(rule.Ports) == 0 && open(rule) {
		return nil
	}
	if slices.ContainsFunc(rule.Ports, func(p networkingv1.NetworkPolicyPort) bool { return p.Port != nil && p.Port.Type == intstr.String }) {
		t.deny("the ports of home's pods by name")
	}
	type port struct {
		protocol corev1.Protocol
		number   int32
	}
	ips, selectors := map[port][]netip.Addr{}, t.selectors(rule)
	for _, service := range t.candidates(rule, selectors) {
		ip, within := cluster.IPv4(service.Spec.ClusterIPs...), sync.OnceValue(func() bool { return t.within(service, rule, selectors[service.Namespace]) })
		for _, p := range service.Spec.Ports {
			if allowed := allows(rule.Ports, p.Protocol, p.TargetPort); !ip.IsValid() || !allowed && p.TargetPort.Type == intstr.Int || !within() {
				continue
			} else if allowed {
				ips[port{p.Protocol, p.Port}] = append(ips[port{p.Protocol, p.Port}], ip)
			} else {
				t.deny("Services that give their targetPort by name where the rule has a number")
			}
		}
	}
	for _, p := range slices.SortedFunc(maps.Keys(ips), func(a, b port) int {
		return cmp.Or(cmp.Compare(a.number, b.number), cmp.Compare(a.protocol, b.protocol))
	}) {
		if to := t.list(ips[p], "Services"); len(to) > 0 {
			rules = append(rules, networkingv1.NetworkPolicyEgressRule{To: to, Ports: []networkingv1.NetworkPolicyPort{{Protocol: &p.protocol, Port: new(intstr.FromInt32(p.number))}}})
		}
	}
	return rules
}

// selectors returns a rule's pod selectors, by the namespace that they apply in.
func (t *policyTranslation) selectors(rule networkingv1.NetworkPolicyEgressRule) map[string][]labels.Selector {
	selectors := map[string][]labels.Selector{}
	for _, peer := range rule.To {
		namespaces, selector := t.selection(peer)
		for _, namespace := range namespaces {
			selectors[namespace] = append(selectors[namespace], selector)
		}
	}
	return selectors
}

// candidates returns the Services that a rule might allow: the API server's, and those where it selects pods.
func (t *policyTranslation) candidates(rule networkingv1.NetworkPolicyEgressRule, selectors map[string][]labels.Selector) (services []*corev1.Service) {
	if open(rule) {
		return t.tunnel.services(metav1.NamespaceAll)
	}
	for namespace := range sets.KeySet(selectors).Insert(metav1.NamespaceDefault) {
		services = append(services, t.tunnel.services(namespace)...)
	}
	return services
}

// within reports whether a Service's endpoints, whichever they come to be, are among what a rule allows. The peers are
// the rule's selectors in the Service's namespace.
func (t *policyTranslation) within(service *corev1.Service, rule networkingv1.NetworkPolicyEgressRule, peers []labels.Selector) bool {
	own := labels.Set(service.Spec.Selector)
	switch {
	case service.Namespace == metav1.NamespaceDefault && service.Name == apiName:
		return open(rule) || holds(rule, t.api) || t.inBlocks(rule, service.Namespace, apiName)
	case len(own) == 0 && open(rule):
		t.deny("Services without a selector, whose ports could be any")
		return false
	case len(own) == 0 || len(peers) == 0 || open(rule):
		return open(rule)
	}
	pods := slices.DeleteFunc(t.tunnel.pods(service.Namespace), func(pod *home.Pod) bool { return !labels.ValidatedSetSelector(own).Matches(pod.Labels) })
	if slices.ContainsFunc(pods, func(pod *home.Pod) bool { return pod.HostNetwork }) {
		return false // which no selector allows at home either
	}
	if slices.ContainsFunc(peers, func(peer labels.Selector) bool { return implies(own, peer) }) {
		return true
	}
	if !t.tunnel.copied(service.Namespace) && slices.ContainsFunc(pods, func(pod *home.Pod) bool {
		return slices.ContainsFunc(peers, func(peer labels.Selector) bool { return peer.Matches(pod.Labels) })
	}) {
		t.deny("Service " + service.Namespace + "/" + service.Name + " while its selector is wider than the rule's")
	}
	return false
}

// implies reports whether every pod with the labels, whatever others it has, matches the selector.
func implies(own labels.Set, selector labels.Selector) bool {
	requirements, _ := selector.Requirements()
	return !slices.ContainsFunc(requirements, func(r labels.Requirement) bool { return !own.Has(r.Key()) || !r.Matches(own) })
}
