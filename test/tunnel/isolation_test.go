package tunnel

import (
	"maps"
	"net"
	"slices"
	"strconv"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/probe"
)

// refused turns checks that hold for one of our pods into their opposites.
func refused(checks ...check) []check {
	checks = slices.Clone(checks)
	for i := range checks {
		checks[i].Timeout, checks[i].want = time.Second, HaveField("Error", Not(BeEmpty()))
	}
	return checks
}

// heard counts what has arrived at the pods, since a datagram may get in though no answer gets out.
func heard(pods ...*pod) (total float64) {
	for _, p := range pods {
		total += p.call(probe.Call{Kind: probe.Heard}).Value
	}
	return total
}

func isolationSpecs() {
	var strangers []*pod
	BeforeAll(func() {
		spare.over(v1alpha1.TransportUDP)
		ourLabels := func(p *corev1.Pod) { p.Labels = maps.Clone(awayPods[0].Labels) }
		for _, started := range []func() *pod{
			remote.submit("tenant", "stranger", remote.workers[0]),
			remote.submit("tenant", "copycat", remote.workers[1], ourLabels),
			remote.submit("tenant", "on-host", spare.parts(remote, "gateway")[0].Spec.NodeName, spec("hostNetwork: true")),
		} {
			strangers = append(strangers, started())
		}
	})

	It("of home's pods and Services, and of its name server", func() {
		var checks []check
		for _, server := range homePods {
			checks = slices.Concat(checks, leads(echoPort(server.from(awayPods[0])), server),
				leads(servicePort(spare.seen(home, home.service(shop, server.Name).Spec.ClusterIP)), server),
				leads(servicePort(remote.service(shop, server.Name).Spec.ClusterIP), server))
		}
		resolvers := []string{net.JoinHostPort(spare.status().DNS.Address, "53")}
		for _, part := range spare.parts(remote, "dns") {
			resolvers = append(resolvers, net.JoinHostPort(part.Status.PodIP, strconv.Itoa(v1alpha1.TunnelDNSPort)))
		}
		for _, resolver := range resolvers {
			checks = append(checks, check{probe.Call{Kind: probe.A, Address: "home-0." + shop + ".svc.cluster.local.", Resolver: resolver}, HaveField("Error", "")})
		}

		awayPods[0].passes(checks...)
		before := heard(homePods...)
		for _, stranger := range strangers {
			Expect(stranger.failures(refused(checks...)...)).To(BeEmpty())
		}
		Expect(heard(homePods...)).To(Equal(before))
		awayPods[1].passes(checks...)
	})

	It("of home's reach", func() {
		var checks []check
		for _, stranger := range strangers[:2] {
			awayPods[0].passes(leads(echoPort(stranger.podIP), stranger)...)
			checks = append(checks, leads(echoPort(stranger.from(homePods[0])), stranger)...)
		}
		flows()
		before := heard(strangers...)
		for _, client := range homePods {
			Expect(client.failures(refused(checks...)...)).To(BeEmpty())
		}
		Expect(heard(strangers...)).To(Equal(before))
	})
}
