package tunnel

import (
	"net/netip"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/probe"
)

// ways returns the checks of every address and name by which one pod knows another.
func ways(client, server *pod) []check {
	source, service := client.from(server), home.service(shop, server.Name).Spec.ClusterIP
	checks := slices.Concat(leads(echoPort(server.from(client)), server, source), leads(servicePort(server.Name), server, source))
	if client.side == home {
		return append(checks, leads(servicePort(service), server, source)...)
	}
	checks = append(checks, leads(servicePort(remote.service(shop, server.Name).Spec.ClusterIP), server, source)...)
	// An offloaded pod may also have learnt an address from home.
	if server.side == remote {
		checks = append(checks, leads(echoPort(server.podIP), server, source)...)
		// Home's gateway turns a call to home's Service back, and gives its own address so that the reply returns that way.
		source = spare.seen(home, spare.parts(home, "gateway")[0].Status.PodIP)
	}
	return slices.Concat(checks, leads(servicePort(service), server, source), leads(servicePort(spare.seen(home, service)), server, source))
}

func trafficSpecs() {
	It("between equal ranges, and shows each offloaded pod's mapped address at home", func() {
		for i, away := range awayPods {
			own := netip.MustParseAddr(away.Status.PodIP)
			Expect(netip.PrefixFrom(own, 16).Contains(netip.MustParseAddr(homePods[i].podIP))).To(BeTrue(), "the clusters' pod ranges are equal")
			Expect(away.podIP).To(And(Equal(spare.seen(remote, own.String())), Not(Equal(own.String()))))
		}
	})

	DescribeTableSubtree("over", func(transport v1alpha1.Transport) {
		BeforeEach(func() { spare.over(transport) })

		It("from every pod to every other, by address, Service and name, with its source kept", func() {
			all := slices.Concat(homePods, awayPods)
			for _, client := range all {
				checks := leads(echoPort(client.podIP), client)
				for _, server := range all {
					if server != client {
						checks = append(checks, ways(client, server)...)
					}
				}
				client.passes(checks...)
			}
		})

		It("in large transfers, and in datagrams around and above the MTU", func() {
			flows()
			for client, servers := range map[*pod][]*pod{homePods[0]: awayPods, awayPods[0]: homePods} {
				for _, server := range servers {
					for _, address := range []string{echoPort(server.from(client)), servicePort(server.Name)} {
						Expect(client.call(probe.Call{Kind: probe.TCP, Address: address, Bytes: 4 << 20, Timeout: patience})).To(answer(server.Name))
						var checks []check
						for _, size := range []int{1280, 1312, 1313, 1472, 4000, 30000} {
							checks = append(checks, check{probe.Call{Kind: probe.UDP, Address: address, Bytes: size, Timeout: time.Second}, answer(server.Name)})
						}
						// A pod learns the path's MTU by losing a datagram.
						client.passes(checks...)
					}
				}
			}
		})

		It("and says so in its status", func() {
			Eventually(spare.status).Should(HaveField("Connection", And(
				HaveField("RoundTrip.Duration", And(BeNumerically(">", 0), BeNumerically("<", 5*time.Second))),
				HaveField("LastHandshake.Time", BeTemporally("~", time.Now(), 3*time.Minute)))))
			Eventually(spare.ready).Should(BeTrue())
		})
	},
		Entry("port-forwards", v1alpha1.TransportPortForward),
		Entry("UDP", v1alpha1.TransportUDP),
	)

	DescribeTable("and moves to UDP without closing a connection, once", func(allowed string) {
		spare.over(v1alpha1.TransportUDP)
		stillOpen := holdOpen()
		lab("udp", "none")
		heals()
		spare.await(v1alpha1.TransportPortForward)
		stillOpen()
		lab("udp", allowed)
		timed("The transport was UDP after", func() { spare.await(v1alpha1.TransportUDP) })
		stillOpen()
		flows()
	},
		Entry("home is behind NAT", "from-home"),
		Entry("the remote is behind NAT", "from-remote"),
	)
}
