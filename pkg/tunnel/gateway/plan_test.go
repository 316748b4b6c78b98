package gateway

import (
	"fmt"
	"net/netip"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/tunnel/part"
)

var _ = Describe("A gateway's plan", func() {
	ip := netip.MustParseAddr
	pod := func(namespace string, place part.Place) *part.Pod {
		return &part.Pod{Stamp: live.StampOf(&metav1.ObjectMeta{Namespace: namespace}), Place: place}
	}
	agents := []*part.Pod{
		pod("tunnel", part.Place{IP: ip("192.168.0.2"), Node: "b", Part: v1alpha1.PartAgent, HostNetwork: true}),
		pod("tunnel", part.Place{IP: ip("192.168.0.1"), Node: "a", Part: v1alpha1.PartAgent, HostNetwork: true}),
	}
	config := func(home bool) *part.Config {
		return &part.Config{
			Home: home, Namespaces: map[string]string{"ours": "shop"},
			Own:  v1alpha1.Mappings{{Range: "10.1.0.0/16", SeenAs: "240.1.0.0/16"}, {Range: "192.168.0.0/16", SeenAs: "240.2.0.0/16"}, {Range: "10.96.0.0/16", SeenAs: "240.3.0.0/16"}},
			Peer: v1alpha1.Mappings{{Range: "10.1.0.0/16", SeenAs: "240.9.0.0/16"}},
		}
	}
	const atHome, remotely = true, false

	DescribeTable("routes", func(home bool, namespace string, place part.Place, hop string) {
		hops := world{pods: append(agents, pod(namespace, place))}.plan(config(home)).hops
		if hop == "" {
			Expect(hops).NotTo(HaveKey(place.IP))
		} else {
			Expect(hops).To(HaveKeyWithValue(place.IP, ip(hop)))
		}
	},
		Entry("an offloaded pod through its node", remotely, "ours", part.Place{IP: ip("10.1.0.5"), Node: "b"}, "192.168.0.2"),
		Entry("the name server", remotely, "tunnel", part.Place{IP: ip("10.1.0.5"), Node: "a", Part: v1alpha1.PartDNS}, "192.168.0.1"),
		Entry("no other tenant's pod, whatever its labels", remotely, "theirs", part.Place{IP: ip("10.1.0.5"), Node: "b"}, ""),
		Entry("no remote node's address", remotely, "ours", part.Place{IP: ip("192.168.0.2"), Node: "b", HostNetwork: true}, ""),
		Entry("any home pod", atHome, "theirs", part.Place{IP: ip("10.1.0.5"), Node: "b"}, "192.168.0.2"),
		Entry("home's nodes", atHome, "theirs", part.Place{IP: ip("192.168.0.2"), Node: "b", HostNetwork: true}, "192.168.0.2"),
		Entry("another peer's pod through the first node", atHome, "shop", part.Place{IP: ip("10.1.0.5"), Node: "virtual"}, "192.168.0.1"),
		Entry("no pod of its own peer", atHome, "shop", part.Place{IP: ip("240.9.0.5"), Node: "virtual"}, ""),
		Entry("no pod before its range is mapped", atHome, "shop", part.Place{IP: ip("10.2.0.5"), Node: "b"}, ""),
	)

	It("gives an address that two pods claim to the one that is not ending", func() {
		pods := append(agents, pod("ours", part.Place{IP: ip("10.1.0.5"), Node: "b", Created: 1}), pod("ours", part.Place{IP: ip("10.1.0.5"), Node: "a", Created: 2, Ending: true}))
		Expect(world{pods: pods}.plan(config(remotely)).hops).To(HaveKeyWithValue(ip("10.1.0.5"), ip("192.168.0.2")))
	})

	It("asks for the ranges of its members only", func() {
		c := config(remotely)
		c.Unmapped = []v1alpha1.Range{"10.3.16.0/20"}
		pods := append(agents, pod("ours", part.Place{IP: ip("10.2.0.5")}), pod("ours", part.Place{IP: ip("10.3.17.5")}), pod("theirs", part.Place{IP: ip("10.4.0.5")}))
		Expect(fmt.Sprint(world{self: ip("10.1.0.2"), pods: pods}.plan(c).ranges.All)).To(Equal("[10.1.0.0/16 10.2.0.0/16 10.3.16.0/20]"))
	})

	It("tells the ranges of pods from those that other hosts may share", func() {
		w := world{nameServer: ip("169.254.20.10"), pods: append(agents, pod("shop", part.Place{IP: ip("10.1.0.5")}), pod("shop", part.Place{IP: ip("192.168.7.7")}))}
		Expect(fmt.Sprint(w.plan(config(atHome)).ranges)).To(Equal("{[10.1.0.0/16 169.254.0.0/16 192.168.0.0/16] [10.1.0.0/16]}"))
	})

	ready, draining := discoveryv1.EndpointConditions{}, discoveryv1.EndpointConditions{Ready: new(false), Serving: new(true), Terminating: new(true)}
	unready := discoveryv1.EndpointConditions{Ready: new(false)}
	DescribeTable("balances a Service over", func(conditions []discoveryv1.EndpointConditions, backends string) {
		w := world{pods: append(agents, pod("shop", part.Place{IP: ip("10.1.0.5"), Node: "a"})), services: []*service{summariseService(&corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"},
			Spec:       corev1.ServiceSpec{ClusterIPs: []string{"fd00::1", "10.96.0.7"}, Ports: []corev1.ServicePort{{Name: "http", Protocol: corev1.ProtocolTCP, Port: 80}}},
		})}}
		for i, address := range []string{"240.9.0.5", "10.1.0.5", "198.51.100.1"} {
			w.slices = append(w.slices, summariseSlice(&discoveryv1.EndpointSlice{
				ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Labels: map[string]string{discoveryv1.LabelServiceName: "web"}},
				Ports:      []discoveryv1.EndpointPort{{Name: new("other"), Port: new(int32(1))}, {Name: new("http"), Port: new(int32(8080 + i))}},
				Endpoints:  []discoveryv1.Endpoint{{Addresses: []string{address}, Conditions: conditions[i]}},
			}))
		}
		p := w.plan(config(atHome))
		Expect(fmt.Sprint(p.backends[frontend{address: netip.MustParseAddrPort("240.3.0.7:80"), protocol: corev1.ProtocolTCP}])).To(Equal(backends))
		Expect(p.beyond.UnsortedList()).To(ConsistOf(ip("198.51.100.1")))
	},
		Entry("its ready endpoints, each at its own port", []discoveryv1.EndpointConditions{ready, ready, ready}, "[10.1.0.5:8081 198.51.100.1:8082 240.9.0.5:8080]"),
		Entry("no others", []discoveryv1.EndpointConditions{draining, ready, unready}, "[10.1.0.5:8081]"),
		Entry("those that drain, if none is ready", []discoveryv1.EndpointConditions{draining, unready, unready}, "[240.9.0.5:8080]"),
		Entry("nothing", []discoveryv1.EndpointConditions{unready, unready, unready}, "[]"),
	)
})
