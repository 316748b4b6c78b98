package reflector

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/home"
)

func expectCopy(t policyTranslation, home, want string, denied []string) {
	GinkgoHelper()
	parse := func(rules string) (spec networkingv1.NetworkPolicySpec) {
		rules = strings.ReplaceAll(rules, "OURS", "{key: peerlet.dev/origin, operator: In, values: [o]}")
		rules = regexp.MustCompile(`@([\d.:/]+)`).ReplaceAllString(rules, "{ipBlock: {cidr: '$1'}}")
		Expect(yaml.UnmarshalStrict([]byte("{"+rules+"}"), &spec)).To(Succeed())
		return spec
	}
	t.origin, t.namespace, t.api = "o", "shop", netip.MustParseAddr("10.0.0.9")
	var namespaces []*corev1.Namespace
	t.namespaces = func(string) []*corev1.Namespace { return namespaces }
	for name, team := range map[string]string{"shop": "a", "bank": "b", "kube-system": "ops"} {
		namespaces = append(namespaces, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"team": team}}})
	}
	Expect(t.policy(&networkingv1.NetworkPolicy{Spec: parse(home)}).Spec).To(BeComparableTo(parse("podSelector: {matchExpressions: [OURS]}, " + want)))
	Expect(t.denied).To(ConsistOf(denied))
}

var _ = DescribeTable("a NetworkPolicy's copy", func(home, want string, denied ...string) { expectCopy(policyTranslation{}, home, want, denied) },
	Entry("denies by default", "policyTypes: [Ingress, Egress]", "policyTypes: [Ingress, Egress]"),
	Entry("allows everyone where the original does", "ingress: [{ports: [{port: 80}]}]", "ingress: [{ports: [{port: 80}]}]"),
	Entry("allows none of the lender's pods", "ingress: [{from: [{podSelector: {}}, {namespaceSelector: {}}]}]",
		"ingress: [{from: [{podSelector: {matchExpressions: [OURS]}}, {namespaceSelector: {}, podSelector: {matchExpressions: [OURS]}}]}]"),
	Entry("selects namespaces by their labels at home", "ingress: [{from: [{namespaceSelector: {matchLabels: {team: b}}}]}]",
		"ingress: [{from: [{namespaceSelector: {}, podSelector: {matchExpressions: [OURS, {key: peerlet.dev/home-namespace, operator: In, values: [bank]}]}}]}]"),
	Entry("drops a rule that selects no namespace, rather than open it", "ingress: [{from: [{namespaceSelector: {matchLabels: {team: z}}}]}]", ""),
	Entry("drops a rule for private addresses, rather than open it", "ingress: [{from: [{ipBlock: {cidr: 10.0.0.0/24}}]}]", "", "10.0.0.0/24"),
	Entry("keeps public addresses", "egress: [{to: [{ipBlock: {cidr: 203.0.113.0/24}}, {ipBlock: {cidr: 0.0.0.0/0}}]}]", "egress: [{to: [{ipBlock: {cidr: 203.0.113.0/24}}, {ipBlock: {cidr: 0.0.0.0/0}}]}]"),
	Entry("keeps the way to the home API server", "egress: [{to: [{ipBlock: {cidr: 10.0.0.0/24}}]}]", "egress: [{to: [{ipBlock: {cidr: 10.0.0.9/32}}]}]", "the rest of 10.0.0.0/24"),
	Entry("takes all private addresses out of a block that excepts home's", "egress: [{to: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8]}}]}]",
		"egress: [{to: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 100.64.0.0/10]}}]}]", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"),
	Entry("allows the remote's DNS, and no other port there", "egress: [{to: [{namespaceSelector: {matchLabels: {team: ops}}}], ports: [{port: 53}, {port: 80}]}]",
		`egress: [{to: [{namespaceSelector: {}, podSelector: {matchExpressions: [OURS, {key: peerlet.dev/home-namespace, operator: In, values: [kube-system]}]}}], ports: [{port: 53}, {port: 80}]},
		{to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}}], ports: [{port: 53, protocol: TCP}]}]`),
)

var _ = DescribeTable("a NetworkPolicy's copy under a tunnel", func(original, want string, denied ...string) {
	pod := func(ip, app, node string) *home.Pod {
		return &home.Pod{IP: netip.MustParseAddr(ip), Labels: labels.Set{"app": app, "tier": app}, Node: node, HostNetwork: node == "host"}
	}
	pods := map[string][]*home.Pod{
		"shop": {pod("10.244.0.3", "web", "real"), pod("10.244.0.2", "web", "real"), pod("241.0.0.5", "web", "ours"), pod("172.18.0.2", "web", "host"), pod("242.0.0.5", "far", "theirs")},
		"bank": {pod("10.244.1.2", "db", "real"), pod("172.18.0.2", "agent", "host")},
	}
	for range maxListed + 1 {
		pods["shop"] = append(pods["shop"], pod("10.244.9.9", "many", "real"))
	}
	service := func(namespace, name, ip string, port, target int32, selector map[string]string) *corev1.Service {
		return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: corev1.ServiceSpec{
			ClusterIPs: []string{ip}, Selector: selector, Ports: []corev1.ServicePort{{Protocol: corev1.ProtocolTCP, Port: port, TargetPort: intstr.FromInt32(target)}},
		}}
	}
	want = strings.NewReplacer(
		"BANK", "{key: peerlet.dev/home-namespace, operator: In, values: [bank]}",
		"ALL", "{ipBlock: {cidr: 0.0.0.0/0, except: [240.0.0.0/5]}}, @240.1.0.0/16, @240.3.0.0/16",
		"DNS", "{to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: parts}}, podSelector: {matchLabels: {peerlet.dev/tunnel-part: dns}, matchExpressions: [OURS]}}], ports: [{protocol: UDP, port: 5353}]}",
	).Replace(want)
	expectCopy(policyTranslation{nameServers: "parts", tunnel: &throughTunnel{
		pool:    v1alpha1.DefaultPool.Prefix(),
		ranges:  v1alpha1.Mappings{{Range: "10.244.0.0/16", SeenAs: "240.1.0.0/16"}, {Range: "10.96.0.0/16", SeenAs: "240.2.0.0/16"}, {Range: "172.18.0.0/16", SeenAs: "240.3.0.0/16"}},
		pods:    func(namespace string) []*home.Pod { return slices.Clone(pods[namespace]) },
		ownNode: func(name string) bool { return name == "ours" }, copied: func(namespace string) bool { return namespace == "shop" },
		services: func(namespace string) []*corev1.Service {
			return slices.DeleteFunc([]*corev1.Service{
				service("default", apiName, "10.96.0.1", 443, 6443, nil), service("bank", "db", "10.96.0.7", 80, 8080, map[string]string{"app": "db"}),
				service("bank", "agent", "10.96.0.8", 9100, 9100, map[string]string{"app": "agent"}),
			}, func(s *corev1.Service) bool { return namespace != metav1.NamespaceAll && s.Namespace != namespace })
		},
		slices: func(namespace string) []*discoveryv1.EndpointSlice {
			name, ip := map[bool]string{true: apiName, false: dnsName}[namespace == "default"], map[bool]string{true: "172.18.0.9", false: "10.244.5.53"}[namespace == "default"]
			return []*discoveryv1.EndpointSlice{{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{discoveryv1.LabelServiceName: name}}, Endpoints: []discoveryv1.Endpoint{{Addresses: []string{ip}}}}}
		},
	}}, original, want, denied)
},
	Entry("keeps home out of a block that excepts private addresses",
		"ingress: [{from: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 100.64.0.0/10]}}]}]",
		"ingress: [{from: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 100.64.0.0/10, 240.0.0.0/5]}}]}]", "240.0.0.0/5"),
	Entry("drops a block in the pool, which means other pods there", "ingress: [{from: [@240.1.0.0/16]}]", "", "240.1.0.0/16"),
	Entry("keeps a block of everything", "ingress: [{from: [@0.0.0.0/0]}]", "ingress: [{from: [@0.0.0.0/0]}]"),
	Entry("maps a block in a home range, with its holes", "ingress: [{from: [{ipBlock: {cidr: 10.244.1.0/24, except: [10.244.1.128/25]}}]}]",
		"ingress: [{from: [{ipBlock: {cidr: 240.1.1.0/24, except: [240.1.1.128/25]}}]}]"),
	Entry("maps the home ranges in a wider block", "ingress: [{from: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.96.0.0/12, 10.244.3.0/24]}}]}]",
		"ingress: [{from: [{ipBlock: {cidr: 240.1.0.0/16, except: [240.1.3.0/24]}}]}]", "10.0.0.0/8 beyond home's pods and nodes"),
	Entry("opens no way to any pod through the range of Services", "egress: [{to: [@10.96.0.0/16]}]", "", "Services by their addresses in 10.96.0.0/16"),
	Entry("lists the home pods that a peer selects, and no host", "ingress: [{from: [{podSelector: {matchLabels: {app: web}}}]}]",
		"ingress: [{from: [{podSelector: {matchLabels: {app: web}, matchExpressions: [OURS]}}, @240.1.0.2/32, @240.1.0.3/32]}]"),
	Entry("denies pods that it cannot map", "ingress: [{from: [{podSelector: {matchLabels: {app: far}}}]}]",
		"ingress: [{from: [{podSelector: {matchLabels: {app: far}, matchExpressions: [OURS]}}]}]", "pods whose addresses the tunnel has no range for"),
	Entry("denies too many pods", "ingress: [{from: [{podSelector: {matchLabels: {app: many}}}]}]",
		"ingress: [{from: [{podSelector: {matchLabels: {app: many}, matchExpressions: [OURS]}}]}]", "home's pods where they would take the policy over 1000 addresses"),
	Entry("allows a Service that leads only to allowed pods, at its own port", "egress: [{to: [{namespaceSelector: {matchLabels: {team: b}}}], ports: [{port: 8000, endPort: 9999}]}]",
		`egress: [{to: [{namespaceSelector: {}, podSelector: {matchExpressions: [OURS, BANK]}}, @240.1.1.2/32], ports: [{port: 8000, endPort: 9999}]},
		{to: [@240.2.0.7/32], ports: [{protocol: TCP, port: 80}]}]`),
	Entry("denies a Service that could lead to other pods", "egress: [{to: [{namespaceSelector: {matchLabels: {team: b}}, podSelector: {matchLabels: {tier: db}}}]}]",
		"egress: [{to: [{namespaceSelector: {}, podSelector: {matchLabels: {tier: db}, matchExpressions: [OURS, BANK]}}, @240.1.1.2/32]}]", "Service bank/db while its selector is wider than the rule's"),
	Entry("allows kubernetes.default with the API server", "egress: [{to: [@172.18.0.9/32], ports: [{port: 6443}]}]",
		"egress: [{to: [@240.3.0.9/32], ports: [{port: 6443}]}, {to: [@240.2.0.1/32], ports: [{protocol: TCP, port: 443}]}]"),
	Entry("judges Services by their pods' ports in a rule that is open", "egress: [{to: [@0.0.0.0/0], ports: [{port: 443}, {port: 8080}]}]",
		"egress: [{to: [ALL], ports: [{port: 443}, {port: 8080}]}, {to: [@240.2.0.7/32], ports: [{protocol: TCP, port: 80}]}]"),
	Entry("allows the tunnel's name server with port 53 anywhere", "egress: [{ports: [{protocol: UDP, port: 53}]}]",
		"egress: [{to: [{namespaceSelector: {}}, @::/0, ALL], ports: [{protocol: UDP, port: 53}]}, DNS]"),
	Entry("allows it with the address of home's", "egress: [{to: [@10.244.5.0/24], ports: [{protocol: UDP, port: 53}]}]", "egress: [{to: [@240.1.5.0/24], ports: [{protocol: UDP, port: 53}]}, DNS]"),
	Entry("does not allow it with another address", "egress: [{to: [@10.244.6.0/24]}]", "egress: [{to: [@240.1.6.0/24]}]"),
)

var _ = DescribeTable("a Service in the namespace bank", func(rules string, change func(*corev1.Service), translatedAgain bool) {
	f, read := &Reflector{}, reading{}
	t := policyTranslation{namespace: "shop", namespaces: func(string) []*corev1.Namespace {
		return []*corev1.Namespace{{ObjectMeta: metav1.ObjectMeta{Name: "bank"}}}
	}, tunnel: &throughTunnel{
		pods: func(string) []*home.Pod { return nil },
		services: func(namespace string) []*corev1.Service {
			f.note(read, input{theServices, namespace})
			return nil
		},
	}}
	policy := &networkingv1.NetworkPolicy{}
	Expect(yaml.UnmarshalStrict([]byte(rules), &policy.Spec)).To(Succeed())
	t.policy(policy)

	old := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "bank"}}
	current := old.DeepCopy()
	change(current)
	f.servicesChanged(old, current)
	again := read.changes() > 0
	Expect(again).To(Equal(translatedAgain))
},
	Entry("concerns a policy for egress to there", "egress: [{to: [{namespaceSelector: {}}]}]", reselect, true),
	Entry("and one for a port anywhere", "egress: [{ports: [{port: 80}]}]", reselect, true),
	Entry("but not by its annotations", "egress: [{ports: [{port: 80}]}]", func(s *corev1.Service) { s.Annotations = map[string]string{"a": "b"} }, false),
	Entry("nor one for egress to elsewhere", "egress: [{to: [{podSelector: {}}]}]", reselect, false),
	Entry("nor one for ingress", "ingress: [{from: [{namespaceSelector: {}}]}]", reselect, false),
)

func reselect(service *corev1.Service) { service.Spec.Selector = map[string]string{"app": "db"} }
