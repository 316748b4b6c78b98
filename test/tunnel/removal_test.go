package tunnel

import (
	"regexp"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/kit"
)

// objects lists what a side holds of a peering. The tenant has a pod that only bears its label.
func (s *side) objects(origin string) string {
	return s.kubectl("", "get deployments,daemonsets,pods,services,secrets --all-namespaces --no-headers --field-selector metadata.namespace!=tenant --selector "+v1alpha1.LabelOrigin+"="+origin)
}

// base lists what a side's tunnels share, less a namespace that is on its way out.
func (s *side) base() []string {
	names := s.kubectl("", "get clusterroles,clusterrolebindings,priorityclasses --output name") + "\n" + s.kubectl("", "get namespaces --field-selector status.phase=Active --output name")
	return regexp.MustCompile(`.*tunnel.*`).FindAllString(names, -1)
}

func (p *peering) origin() string { return p.parts(home, "gateway")[0].Labels[v1alpha1.LabelOrigin] }

func seenAs(status v1alpha1.TunnelEndpointStatus) (ranges []v1alpha1.Range) {
	for _, mapping := range slices.Concat(status.HomeRanges, status.RemoteRanges) {
		ranges = append(ranges, mapping.SeenAs)
	}
	return ranges
}

// hasTraces makes sure that the search for leftovers sees a tunnel on every node.
func hasTraces() {
	GinkgoHelper()
	for _, s := range []*side{home, remote} {
		for _, node := range s.nodes {
			Eventually(s.traces).Should(ContainElements(HavePrefix(node+": peerlet"), MatchRegexp(node+`: 24\d\..* dev peerlet`), MatchRegexp(node+": table .* peerlet")))
		}
	}
}

// tunnelLinks returns the names of the tunnels' links that any link, route or table of any node mentions.
func tunnelLinks() []string {
	names := regexp.MustCompile(`peerlet[0-9a-f]{8}`).FindAllString(strings.Join(slices.Concat(home.traces(), remote.traces()), "\n"), -1)
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func leavesNoTraces() {
	GinkgoHelper()
	Eventually(home.traces).Should(BeEmpty())
	Eventually(remote.traces).Should(BeEmpty())
}

func removalSpecs() {
	var origin string
	BeforeAll(func() {
		spare.over(v1alpha1.TransportUDP)
		origin = spare.origin()
	})

	It("with a second peering, which had ranges of its own, and leaves the first alone", func() {
		hasTraces()
		stillOpen, before, links := holdOpen(), spare.status(), tunnelLinks()
		second := peer("second", lent)
		home.expose(shop, "far", "app: far", "")
		far := home.submit(shop, "far", second.name)()
		Expect(far.podIP).To(Equal(second.seen(remote, far.Status.PodIP)))

		homePods[0].passes(slices.Concat(leads(echoPort(far.podIP), far), leads(servicePort("far"), far))...)
		awayPods[0].passes(leads(servicePort("far"), far)...)
		far.passes(slices.Concat(leads(servicePort("home-0"), homePods[0], far.podIP), leads(servicePort("away-0"), awayPods[0]))...)
		far.spreads(servicePort("web"), slices.Concat(homePods, awayPods)...)
		Expect(seenAs(second.status())).To(HaveEach(Not(BeElementOf(seenAs(spare.status())))))
		Expect(spare.status().HomeRanges).To(ContainElements(before.HomeRanges))
		Expect(spare.status().RemoteRanges).To(ContainElements(before.RemoteRanges))

		origin := second.origin()
		Expect(len(tunnelLinks())).To(BeNumerically(">", len(links)))
		second.withdraw()
		for _, s := range []*side{home, remote} {
			Eventually(s.objects).WithArguments(origin).Should(BeEmpty())
		}
		Eventually(tunnelLinks).Should(Equal(links))
		stillOpen()
		flows()
	})

	It("with its TunnelEndpoint, and running pods still resolve each other", func() {
		resolveEachOther()
		hasTraces()
		Expect(home.API().Tunnels.Delete(ctx, spare.name, metav1.DeleteOptions{})).To(Succeed())
		leavesNoTraces()
		Eventually(home.objects).WithArguments(origin).Should(BeEmpty())
		Eventually(spare.parts).WithArguments(remote, "").Should(HaveEach(HaveField("Labels", HaveKeyWithValue(v1alpha1.LabelTunnelPart, "dns"))))
		Eventually(home.pods).WithArguments(shop, "place=away").Should(HaveEach(And(Satisfy(isReady), HaveField("Status.PodIP", ""))))
		resolveEachOther()
		awayPods[0].spreads(servicePort("web"), awayPods...)
		Eventually(spare.ready).Should(BeTrue())
	})

	It("to its last part by withdrawal, and from the lender's namespace by revoking the grant", func() {
		spare.withdraw()
		leavesNoTraces()
		Eventually(home.objects).WithArguments(origin).Should(BeEmpty())
		Eventually(remote.objects).WithArguments(origin).Should(BeEmpty())
		Eventually(home.base).Should(BeEmpty())
		Expect(remote.base()).NotTo(BeEmpty())
		kit.Succeeds(kit.Program("revoke --remote", remote.Kubeconfig, "--home", home.Kubeconfig))
		Eventually(remote.base).Should(BeEmpty())
	})
}
