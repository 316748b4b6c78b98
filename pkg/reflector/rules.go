package reflector

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/live"
)

const dnsName = "kube-dns"

// lister returns home's objects in a namespace, or with no name all of them.
type lister[T live.Object] func(namespace string) []T

// policyTranslation turns a home policy into one that allows the offloaded pods no more.
type policyTranslation struct {
	origin, namespace string
	namespaces        lister[*corev1.Namespace]
	api               netip.Addr
	// routed is whether home's pods can be reached but not named. With a tunnel they can be both.
	routed bool
	tunnel *throughTunnel
	// nameServers is the remote namespace of the tunnel's, if pods use those.
	nameServers string
	// denied gathers what the policy allows at home and its copy does not, and listed counts the home addresses in that.
	denied []string
	listed int
}

func (t *policyTranslation) deny(what string) { t.denied = append(t.denied, what) }

func (t *policyTranslation) policy(home *networkingv1.NetworkPolicy) *networkingv1.NetworkPolicy {
	spec := networkingv1.NetworkPolicySpec{PodSelector: *t.ours(&home.Spec.PodSelector), PolicyTypes: home.Spec.PolicyTypes}
	// A rule without peers allows everyone, so one that loses all of its peers must go.
	for _, rule := range home.Spec.Ingress {
		if from := t.peers(rule.From, false); len(from) > 0 || len(rule.From) == 0 {
			spec.Ingress = append(spec.Ingress, networkingv1.NetworkPolicyIngressRule{Ports: rule.Ports, From: from})
		}
	}
	for _, rule := range home.Spec.Egress {
		to := t.peers(rule.To, true)
		if t.tunnel != nil && len(rule.Ports) > 0 && open(rule) {
			to = t.allButServices(to)
		}
		if len(to) > 0 || len(rule.To) == 0 {
			spec.Egress = append(spec.Egress, networkingv1.NetworkPolicyEgressRule{Ports: rule.Ports, To: to})
		}
		spec.Egress = slices.Concat(spec.Egress, t.dns(rule), t.homeServices(rule))
	}
	return &networkingv1.NetworkPolicy{Spec: spec}
}

// open reports whether a rule allows every IPv4 address.
func open(rule networkingv1.NetworkPolicyEgressRule) bool {
	return len(rule.To) == 0 || slices.ContainsFunc(rule.To, everywhere)
}

func everywhere(peer networkingv1.NetworkPolicyPeer) bool {
	return peer.IPBlock != nil && peer.IPBlock.CIDR == "0.0.0.0/0" && len(peer.IPBlock.Except) == 0
}

// allows reports whether a rule's ports include one.
func allows(ports []networkingv1.NetworkPolicyPort, protocol corev1.Protocol, port intstr.IntOrString) bool {
	return len(ports) == 0 || slices.ContainsFunc(ports, func(p networkingv1.NetworkPolicyPort) bool {
		return ptr.Deref(p.Protocol, corev1.ProtocolTCP) == protocol &&
			(p.Port == nil || *p.Port == port || p.EndPort != nil && port.Type == intstr.Int && p.Port.IntVal <= port.IntVal && port.IntVal <= *p.EndPort)
	})
}

func (t *policyTranslation) ours(selector *metav1.LabelSelector) *metav1.LabelSelector {
	narrowed := &metav1.LabelSelector{}
	if selector != nil {
		narrowed = selector.DeepCopy()
	}
	Narrow(narrowed, v1alpha1.LabelOrigin, t.origin)
	return narrowed
}

// Narrow makes a selector, if there is one, also require one of the values.
func Narrow(selector *metav1.LabelSelector, key string, values ...string) {
	if selector != nil {
		selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpIn, Values: values})
	}
}

// selected names the namespaces that match. No selector, or an invalid one, matches none.
func (t *policyTranslation) selected(selector *metav1.LabelSelector) (names []string) {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if selector == nil || err != nil {
		return nil
	}
	for _, namespace := range t.namespaces(metav1.NamespaceAll) {
		if parsed.Matches(labels.Set(namespace.Labels)) {
			names = append(names, namespace.Name)
		}
	}
	slices.Sort(names)
	return names
}

func (t *policyTranslation) peers(home []networkingv1.NetworkPolicyPeer, egress bool) (peers []networkingv1.NetworkPolicyPeer) {
	for _, peer := range home {
		if peer.IPBlock != nil {
			if block := t.block(peer.IPBlock, egress); block != nil {
				peers = append(peers, networkingv1.NetworkPolicyPeer{IPBlock: block})
			}
			if t.tunnel != nil && !everywhere(peer) {
				peers = append(peers, t.homeBlocks(peer.IPBlock, egress)...)
			}
			continue
		}
		if t.routed {
			t.deny("pods that run at home")
		}
		translated := networkingv1.NetworkPolicyPeer{PodSelector: t.ours(peer.PodSelector)}
		if peer.NamespaceSelector != nil {
			translated.NamespaceSelector = &metav1.LabelSelector{}
			if names := t.selected(peer.NamespaceSelector); len(names) == 0 {
				continue
			} else if len(names) < len(t.namespaces(metav1.NamespaceAll)) {
				Narrow(translated.PodSelector, v1alpha1.LabelHomeNamespace, names...)
			}
		}
		peers = append(append(peers, translated), t.homePods(peer)...)
	}
	return peers
}

// block keeps public addresses, which mean the same everywhere, and of private ones only the home API server's.
// A tunnel's pool counts as private: remotely its addresses are home's.
func (t *policyTranslation) block(home *networkingv1.IPBlock, egress bool) *networkingv1.IPBlock {
	prefix, err := netip.ParsePrefix(home.CIDR)
	if err != nil {
		t.deny(home.CIDR)
		return nil
	}
	if prefix.Bits() == 0 && len(home.Except) == 0 {
		return home
	}
	block, privates := home.DeepCopy(), []string{"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"}
	if t.tunnel != nil {
		privates = slices.Insert(privates, 0, t.tunnel.pool.String())
	}
	for _, text := range privates {
		switch private := netip.MustParsePrefix(text); {
		case !private.Overlaps(prefix) || slices.Contains(block.Except, text):
		case private.Bits() > prefix.Bits():
			block.Except = append(block.Except, text)
			t.denyRange(private)
		case egress && prefix.Contains(t.api) && len(home.Except) == 0:
			if !prefix.IsSingleIP() {
				t.deny("the rest of " + home.CIDR)
			}
			return &networkingv1.IPBlock{CIDR: netip.PrefixFrom(t.api, t.api.BitLen()).String()}
		default:
			t.denyRange(prefix)
			return nil
		}
	}
	return block
}

// denyRange notes what homeBlocks does not make up for.
func (t *policyTranslation) denyRange(prefix netip.Prefix) {
	if t.tunnel == nil || !slices.ContainsFunc(t.tunnel.ranges, func(m v1alpha1.Mapping) bool { return m.Range.Prefix().Overlaps(prefix) }) {
		t.deny(prefix.String())
	} else if !slices.ContainsFunc(t.tunnel.ranges, func(m v1alpha1.Mapping) bool { return covers(m.Range.Prefix(), prefix) }) {
		t.deny(prefix.String() + " beyond home's pods and nodes")
	}
}

// dns lets pods that may ask home's name servers ask those that they have: the remote's, or the tunnel's.
func (t *policyTranslation) dns(rule networkingv1.NetworkPolicyEgressRule) (rules []networkingv1.NetworkPolicyEgressRule) {
	add := func(namespace string, pods *metav1.LabelSelector, port int32) {
		var ports []networkingv1.NetworkPolicyPort
		for _, protocol := range []corev1.Protocol{corev1.ProtocolUDP, corev1.ProtocolTCP} {
			if allows(rule.Ports, protocol, intstr.FromInt32(53)) {
				ports = append(ports, networkingv1.NetworkPolicyPort{Protocol: &protocol, Port: new(intstr.FromInt32(port))})
			}
		}
		if in := (&metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}}); ports != nil {
			rules = append(rules, networkingv1.NetworkPolicyEgressRule{Ports: ports, To: []networkingv1.NetworkPolicyPeer{{NamespaceSelector: in, PodSelector: pods}}})
		}
	}
	server := &metav1.ObjectMeta{Labels: map[string]string{"k8s-app": dnsName}}
	selected := slices.ContainsFunc(rule.To, func(peer networkingv1.NetworkPolicyPeer) bool {
		return slices.Contains(t.selected(peer.NamespaceSelector), metav1.NamespaceSystem) && (peer.PodSelector == nil || matches(peer.PodSelector, server))
	})
	if selected {
		add(metav1.NamespaceSystem, nil, 53)
	}
	if t.nameServers != "" && (selected || open(rule) || t.inBlocks(rule, metav1.NamespaceSystem, dnsName)) {
		add(t.nameServers, t.ours(&metav1.LabelSelector{MatchLabels: map[string]string{v1alpha1.LabelTunnelPart: v1alpha1.PartDNS}}), v1alpha1.TunnelDNSPort)
	}
	return rules
}
