package reflector

import (
	"net/netip"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

var _ = DescribeTable("a NetworkPolicy's copy", func(home, want string, denied ...string) {
	parse := func(rules string) (spec networkingv1.NetworkPolicySpec) {
		rules = strings.ReplaceAll(rules, "OURS", "{key: peerlet.dev/origin, operator: In, values: [o]}")
		Expect(yaml.UnmarshalStrict([]byte("{"+rules+"}"), &spec)).To(Succeed())
		return spec
	}
	t := policyTranslation{origin: "o", api: netip.MustParseAddr("10.0.0.9")}
	for name, team := range map[string]string{"shop": "a", "bank": "b", "kube-system": "ops"} {
		t.namespaces = append(t.namespaces, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"team": team}}})
	}
	Expect(t.policy(&networkingv1.NetworkPolicy{Spec: parse(home)}).Spec).To(Equal(parse("podSelector: {matchExpressions: [OURS]}, " + want)))
	Expect(t.denied).To(ConsistOf(denied))
},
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
		{to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}}], ports: [{port: 53}]}]`),
)
