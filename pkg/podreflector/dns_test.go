package podreflector

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
)

var _ = Describe("a pod under a tunnel", func() {
	tunnel := &v1alpha1.TunnelEndpoint{Spec: v1alpha1.TunnelEndpointSpec{Backend: v1alpha1.BackendWireGuard}, Status: v1alpha1.TunnelEndpointStatus{
		DNS: v1alpha1.DNS{Address: "10.96.0.53", Domain: "home"}, RemoteRanges: v1alpha1.Mappings{{Range: "10.244.0.0/16", SeenAs: "241.0.0.0/16"}},
	}}
	parse := func(text string) *corev1.Pod {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop"}}
		Expect(yaml.UnmarshalStrict([]byte("{"+text+"}"), &pod.Spec)).To(Succeed())
		return pod
	}

	DescribeTable("resolves names", func(spec, want string) {
		home, to, err := parse(spec), somewhere(), error(nil)
		to.dns, err = nameServer(home, tunnel)
		Expect(err).NotTo(HaveOccurred())
		Expect(translate(home, to).Spec).To(And(HaveField("DNSPolicy", parse(want).Spec.DNSPolicy), HaveField("DNSConfig", parse(want).Spec.DNSConfig)))
	},
		Entry("with home's search path", "dnsPolicy: ClusterFirst",
			"dnsPolicy: None, dnsConfig: {nameservers: [10.96.0.53], searches: [shop.svc.home, svc.home, home], options: [{name: ndots, value: '5'}]}"),
		Entry("with its own settings merged in, up to the limits",
			"dnsPolicy: ClusterFirst, dnsConfig: {nameservers: [192.0.2.1, 192.0.2.2, 192.0.2.3], searches: [home, corp], options: [{name: ndots, value: '2'}, {name: edns0}]}",
			"dnsPolicy: None, dnsConfig: {nameservers: [10.96.0.53, 192.0.2.1, 192.0.2.2], searches: [shop.svc.home, svc.home, home, corp], options: [{name: ndots, value: '2'}, {name: edns0}]}"),
		Entry("so too if it would on the host's network, and is not there", "dnsPolicy: ClusterFirstWithHostNet",
			"dnsPolicy: None, dnsConfig: {nameservers: [10.96.0.53], searches: [shop.svc.home, svc.home, home], options: [{name: ndots, value: '5'}]}"),
		Entry("as its node does if it asks to", "dnsPolicy: Default", "dnsPolicy: Default"),
		Entry("as its node does on the host's network", "dnsPolicy: ClusterFirst, hostNetwork: true", "dnsPolicy: ClusterFirst"),
	)

	DescribeTable("is reached", func(spec string, own, want []corev1.PodIP) {
		Expect(reachedAt(parse(spec), &corev1.Pod{Status: corev1.PodStatus{PodIPs: own}}, tunnel)).To(Equal(want))
	},
		Entry("at its IPv4 address, mapped", "", []corev1.PodIP{{IP: "fd00::1"}, {IP: "10.244.3.4"}}, []corev1.PodIP{{IP: "241.0.3.4"}}),
		Entry("not outside the ranges", "", []corev1.PodIP{{IP: "10.245.3.4"}}, nil),
		Entry("not on the host's network", "hostNetwork: true", []corev1.PodIP{{IP: "10.244.3.4"}}, nil),
	)
})
