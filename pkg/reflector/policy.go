package reflector

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
)

// matches takes an invalid selector, which the API server would have refused, to match nothing.
func matches(selector *metav1.LabelSelector, object metav1.Object) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(labels.Set(object.GetLabels()))
}

// holdPolicy starts the copying of a policy if it selects the pod, under the scope's lock.
func (s *scope) holdPolicy(home *networkingv1.NetworkPolicy, pod *corev1.Pod) {
	if s.homePolicies[home.Name].object == home || !matches(&home.Spec.PodSelector, pod) {
		return
	}
	k := s.policies.hold(home.Name, source[*networkingv1.NetworkPolicy]{
		version: func() string { return fmt.Sprint(home.ResourceVersion, " ", s.namespaceChanges.Load()) },
		fetch: func(ctx context.Context, present *networkingv1.NetworkPolicy) (*networkingv1.NetworkPolicy, time.Time, error) {
			if err := s.home.Namespaces().Wait(ctx); err != nil {
				return nil, time.Time{}, err
			}
			t := policyTranslation{origin: s.remote.Origin.ID(), namespaces: s.home.Namespaces().All(), routed: s.home.Tunnel(s.remote.Origin.Peering) != nil}
			t.api, _ = netip.ParseAddr(s.API.Host) // a name is in no block
			want := t.policy(home)
			if len(t.denied) > 0 && (present == nil || !equality.Semantic.DeepEqual(present.Spec, want.Spec)) {
				s.events.Eventf(home, corev1.EventTypeWarning, "PolicyTightened", "For pods offloaded to %s this policy does not allow %s, which the remote cluster cannot tell from strangers",
					s.remote.Origin.Peering, strings.Join(slices.Compact(slices.Sorted(slices.Values(t.denied))), ", "))
			}
			return want, time.Time{}, nil
		},
	})
	s.queue.Add(k)
	release(s.homePolicies[home.Name].keys)
	s.homePolicies[home.Name] = holder[*networkingv1.NetworkPolicy]{home, []key{k}}
}

func (s *scope) policyChanged(name string, current *networkingv1.NetworkPolicy) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if current != nil {
		for _, pod := range s.pods {
			s.holdPolicy(current, pod.object)
		}
	}
	if held := s.homePolicies[name]; held.object != current {
		release(held.keys)
		delete(s.homePolicies, name)
	}
}

func (s *scope) touchPolicies() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, policy := range s.homePolicies {
		s.queue.Add(policy.keys[0])
	}
}

func mergePolicy(into, want *networkingv1.NetworkPolicy) bool {
	into.Spec = want.Spec
	return true
}

// policyTranslation turns a home policy into one that allows no more among the offloaded pods.
type policyTranslation struct {
	origin     string
	namespaces []*corev1.Namespace
	routed     bool
	api        netip.Addr
	// denied gathers what the policy allows at home and its copy does not.
	denied []string
}

func (t *policyTranslation) policy(home *networkingv1.NetworkPolicy) *networkingv1.NetworkPolicy {
	spec := networkingv1.NetworkPolicySpec{PodSelector: *t.ours(&home.Spec.PodSelector), PolicyTypes: home.Spec.PolicyTypes}
	// A rule without peers allows everyone, so one that loses all of its peers must go.
	for _, rule := range home.Spec.Ingress {
		if from := t.peers(rule.From, false); len(from) > 0 || len(rule.From) == 0 {
			spec.Ingress = append(spec.Ingress, networkingv1.NetworkPolicyIngressRule{Ports: rule.Ports, From: from})
		}
	}
	for _, rule := range home.Spec.Egress {
		if to := t.peers(rule.To, true); len(to) > 0 || len(rule.To) == 0 {
			spec.Egress = append(spec.Egress, networkingv1.NetworkPolicyEgressRule{Ports: rule.Ports, To: to})
		}
		if dns := t.dns(rule); dns != nil {
			spec.Egress = append(spec.Egress, *dns)
		}
	}
	return &networkingv1.NetworkPolicy{Spec: spec}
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

func (t *policyTranslation) selected(selector *metav1.LabelSelector) (names []string) {
	for _, namespace := range t.namespaces {
		if matches(selector, namespace) {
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
			continue
		}
		if t.routed {
			t.denied = append(t.denied, "pods that run at home")
		}
		translated := networkingv1.NetworkPolicyPeer{PodSelector: t.ours(peer.PodSelector)}
		if peer.NamespaceSelector != nil {
			translated.NamespaceSelector = &metav1.LabelSelector{}
			if names := t.selected(peer.NamespaceSelector); len(names) == 0 {
				continue
			} else if len(names) < len(t.namespaces) {
				Narrow(translated.PodSelector, v1alpha1.LabelHomeNamespace, names...)
			}
		}
		peers = append(peers, translated)
	}
	return peers
}

// block keeps public addresses, which mean the same everywhere, and of private ones only the home API server's.
func (t *policyTranslation) block(home *networkingv1.IPBlock, egress bool) *networkingv1.IPBlock {
	prefix, err := netip.ParsePrefix(home.CIDR)
	if err != nil {
		t.denied = append(t.denied, home.CIDR)
		return nil
	}
	if prefix.Bits() == 0 && len(home.Except) == 0 {
		return home
	}
	block := home.DeepCopy()
	for _, text := range []string{"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"} {
		switch private := netip.MustParsePrefix(text); {
		case !private.Overlaps(prefix) || slices.Contains(home.Except, text):
		case private.Bits() > prefix.Bits():
			block.Except, t.denied = append(block.Except, text), append(t.denied, text)
		case egress && prefix.Contains(t.api) && len(home.Except) == 0:
			if !prefix.IsSingleIP() {
				t.denied = append(t.denied, "the rest of "+home.CIDR)
			}
			return &networkingv1.IPBlock{CIDR: netip.PrefixFrom(t.api, t.api.BitLen()).String()}
		default:
			t.denied = append(t.denied, home.CIDR)
			return nil
		}
	}
	return block
}

// dns lets pods that may ask home's name servers ask the remote's, which are the ones that they have.
func (t *policyTranslation) dns(rule networkingv1.NetworkPolicyEgressRule) *networkingv1.NetworkPolicyEgressRule {
	port, server := intstr.FromInt32(53), &metav1.ObjectMeta{Labels: map[string]string{"k8s-app": "kube-dns"}}
	if !slices.ContainsFunc(rule.To, func(peer networkingv1.NetworkPolicyPeer) bool {
		return slices.Contains(t.selected(peer.NamespaceSelector), metav1.NamespaceSystem) && (peer.PodSelector == nil || matches(peer.PodSelector, server))
	}) {
		return nil
	}
	ports := slices.DeleteFunc(slices.Clone(rule.Ports), func(p networkingv1.NetworkPolicyPort) bool {
		return p.Port == nil || *p.Port != port || p.EndPort != nil
	})
	if len(rule.Ports) == 0 {
		ports = []networkingv1.NetworkPolicyPort{{Protocol: new(corev1.ProtocolUDP), Port: &port}, {Protocol: new(corev1.ProtocolTCP), Port: &port}}
	} else if len(ports) == 0 {
		return nil
	}
	system := &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: metav1.NamespaceSystem}}
	return &networkingv1.NetworkPolicyEgressRule{Ports: ports, To: []networkingv1.NetworkPolicyPeer{{NamespaceSelector: system}}}
}
