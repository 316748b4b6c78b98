package reflector

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
)

// maxListed bounds the home addresses in one policy, each of which costs the remote's network plugin a rule.
const maxListed = 1000

// throughTunnel is what a policy can name at home, by its mapped addresses.
type throughTunnel struct {
	pool     netip.Prefix
	ranges   v1alpha1.Mappings
	services lister[*corev1.Service]
	pods     lister[*home.Pod]
	slices   lister[*discoveryv1.EndpointSlice]
	ownNode  func(name string) bool
	// copied reports whether a namespace has a remote one, where its Services are joined.
	copied func(namespace string) bool
}

func covers(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Overlaps(inner)
}

// parse takes a range that it cannot read to be everything, or nothing, whichever allows less.
func parse(block *networkingv1.IPBlock) (prefix netip.Prefix, except []netip.Prefix) {
	prefix, _ = netip.ParsePrefix(block.CIDR)
	for _, text := range block.Except {
		hole, _ := netip.ParsePrefix(text)
		except = append(except, cmp.Or(hole, prefix).Masked())
	}
	return prefix.Masked(), except
}

// homeBlocks returns the parts of a block that lie in home's ranges, as they are seen remotely. Egress leaves out the
// ranges of Services: home judges a connection by the pod that it ends at, and the remote would let it end at any.
func (t *policyTranslation) homeBlocks(block *networkingv1.IPBlock, egress bool) (peers []networkingv1.NetworkPolicyPeer) {
	prefix, except := parse(block)
	for _, mapping := range t.tunnel.ranges {
		part := mapping.Range.Prefix()
		if covers(part, prefix) {
			part = prefix
		}
		if !covers(prefix, part) || slices.ContainsFunc(except, func(hole netip.Prefix) bool { return covers(hole, part) }) {
			continue
		}
		if egress && slices.ContainsFunc(t.tunnel.services(metav1.NamespaceAll), func(s *corev1.Service) bool { return part.Contains(cluster.IPv4(s.Spec.ClusterIPs...)) }) {
			t.deny("Services by their addresses in " + part.String())
			continue
		}
		seen := func(p netip.Prefix) string {
			ip, _ := v1alpha1.Mappings{mapping}.Seen(p.Addr())
			return netip.PrefixFrom(ip, p.Bits()).String()
		}
		translated := &networkingv1.IPBlock{CIDR: seen(part)}
		for _, hole := range except {
			if covers(part, hole) {
				translated.Except = append(translated.Except, seen(hole))
			}
		}
		peers = append(peers, networkingv1.NetworkPolicyPeer{IPBlock: translated})
	}
	return peers
}

// allButServices narrows the peers of an open rule with ports. Those are the pods' ports, which a Service's need not be.
func (t *policyTranslation) allButServices(peers []networkingv1.NetworkPolicyPeer) []networkingv1.NetworkPolicyPeer {
	if len(peers) == 0 {
		peers = []networkingv1.NetworkPolicyPeer{{NamespaceSelector: &metav1.LabelSelector{}}, {IPBlock: &networkingv1.IPBlock{CIDR: "::/0"}}}
	}
	denied, all := t.denied, &networkingv1.IPBlock{CIDR: "0.0.0.0/0"}
	peers = append(slices.DeleteFunc(peers, everywhere), networkingv1.NetworkPolicyPeer{IPBlock: all})
	peers = append(peers, t.homeBlocks(all, true)...)
	t.denied, all.Except = denied, []string{t.tunnel.pool.String()} // homeServices makes up for their ranges
	return peers
}

// selection returns the namespaces and the labels of the pods that a peer selects.
func (t *policyTranslation) selection(peer networkingv1.NetworkPolicyPeer) ([]string, labels.Selector) {
	selector, err := metav1.LabelSelectorAsSelector(cmp.Or(peer.PodSelector, &metav1.LabelSelector{}))
	if err != nil || peer.IPBlock != nil || t.tunnel == nil {
		return nil, nil
	}
	if peer.NamespaceSelector == nil {
		return []string{t.namespace}, selector
	}
	return t.selected(peer.NamespaceSelector), selector
}

// homePods lists the pods that a peer selects, but for ours, which the remote selects itself.
func (t *policyTranslation) homePods(peer networkingv1.NetworkPolicyPeer) []networkingv1.NetworkPolicyPeer {
	var ips []netip.Addr
	namespaces, selector := t.selection(peer)
	for _, namespace := range namespaces {
		for _, pod := range t.tunnel.pods(namespace) {
			// A pod on the host's network shares its address with all else on that node.
			if pod.IP.IsValid() && !pod.HostNetwork && selector.Matches(pod.Labels) && !t.tunnel.ownNode(pod.Node) {
				ips = append(ips, pod.IP)
			}
		}
	}
	return t.list(ips, "pods")
}

// list returns a peer for each home address, in a stable order, or none if they are too many.
func (t *policyTranslation) list(ips []netip.Addr, what string) (peers []networkingv1.NetworkPolicyPeer) {
	if t.listed+len(ips) > maxListed {
		t.deny(fmt.Sprintf("home's %s where they would take the policy over %d addresses", what, maxListed))
		return nil
	}
	t.listed += len(ips)
	for _, ip := range slices.Compact(slices.SortedFunc(slices.Values(ips), netip.Addr.Compare)) {
		if seen, mapped := t.tunnel.ranges.Seen(ip); mapped {
			peers = append(peers, networkingv1.NetworkPolicyPeer{IPBlock: &networkingv1.IPBlock{CIDR: seen.String() + "/32"}})
		} else {
			t.deny(what + " whose addresses the tunnel has no range for")
		}
	}
	return peers
}

// inBlocks reports whether a rule's blocks hold an endpoint of a Service whose endpoints are all alike.
func (t *policyTranslation) inBlocks(rule networkingv1.NetworkPolicyEgressRule, namespace, service string) bool {
	if t.tunnel == nil {
		return false
	}
	for _, slice := range t.tunnel.slices(namespace) {
		if serviceOf(slice) == service && slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool {
			ip, _ := netip.ParseAddr(e.Addresses[0])
			return holds(rule, ip)
		}) {
			return true
		}
	}
	return false
}

func holds(rule networkingv1.NetworkPolicyEgressRule, ip netip.Addr) bool {
	return slices.ContainsFunc(rule.To, func(peer networkingv1.NetworkPolicyPeer) bool {
		prefix, except := parse(cmp.Or(peer.IPBlock, &networkingv1.IPBlock{}))
		return prefix.Contains(ip) && !slices.ContainsFunc(except, func(hole netip.Prefix) bool { return hole.Contains(ip) })
	})
}
