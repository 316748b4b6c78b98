package tunnel

import (
	"fmt"
	"math/rand"
	"net/netip"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
)

func prefixes(texts ...string) (parsed []netip.Prefix) {
	for _, text := range texts {
		parsed = append(parsed, netip.MustParsePrefix(text))
	}
	return parsed
}

var _ = Describe("Mapping ranges", func() {
	const small = "240.0.0.0/14"
	remap := func(t *v1alpha1.TunnelEndpoint, all []*v1alpha1.TunnelEndpoint, home, remote []netip.Prefix) error {
		sides, err := mapRanges(t, all, t.Name, [2][]netip.Prefix{home, remote})
		t.Status.HomeRanges, t.Status.RemoteRanges = sides[0], sides[1]
		return err
	}
	both := func(t *v1alpha1.TunnelEndpoint) v1alpha1.Mappings {
		return slices.Concat(t.Status.HomeRanges, t.Status.RemoteRanges)
	}

	It("gives every range of every peer a place of its own, and never moves one", func() {
		random := rand.New(rand.NewSource(GinkgoRandomSeed()))
		var all []*v1alpha1.TunnelEndpoint
		for i := range 8 {
			all = append(all, &v1alpha1.TunnelEndpoint{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("peer-", i)}, Spec: v1alpha1.TunnelEndpointSpec{AddressPool: "240.0.0.0/10"}})
		}
		some := func() []netip.Prefix { return prefixes(fmt.Sprintf("10.%d.0.0/16", random.Intn(4))) }
		for range 120 {
			t, home, remote := all[random.Intn(len(all))], some(), some()
			before := both(t)
			Expect(remap(t, all, home, remote)).To(Succeed())
			Expect(slices.DeleteFunc(before, func(m v1alpha1.Mapping) bool { return slices.Contains(both(t), m) })).To(BeEmpty())
			Expect(t.Status.HomeRanges).To(ContainElement(HaveField("Range", BeEquivalentTo(home[0].String()))))
			Expect(t.Status.RemoteRanges).To(ContainElement(HaveField("Range", BeEquivalentTo(remote[0].String()))))
		}
		used := map[v1alpha1.Range]bool{}
		for _, t := range all {
			for _, mapping := range both(t) {
				Expect(used).NotTo(HaveKey(mapping.SeenAs))
				Expect(t.Spec.AddressPool.Prefix().Contains(mapping.SeenAs.Prefix().Addr())).To(BeTrue())
				used[mapping.SeenAs] = true
			}
		}
	})

	It("moves the newer of two tunnels that chose alike", func() {
		chosen := v1alpha1.TunnelEndpointStatus{RemoteRanges: v1alpha1.Mappings{{Range: "10.1.0.0/16", SeenAs: "240.1.0.0/16"}}}
		newer := &v1alpha1.TunnelEndpoint{ObjectMeta: metav1.ObjectMeta{Name: "a", CreationTimestamp: metav1.Unix(2, 0)}, Status: chosen}
		older := &v1alpha1.TunnelEndpoint{ObjectMeta: metav1.ObjectMeta{Name: "b", CreationTimestamp: metav1.Unix(1, 0)}, Status: chosen}
		for _, t := range []*v1alpha1.TunnelEndpoint{older, newer} {
			Expect(remap(t, []*v1alpha1.TunnelEndpoint{newer, older}, nil, prefixes("10.1.0.0/16"))).To(Succeed())
		}
		Expect(older.Status).To(Equal(chosen))
		Expect(newer.Status.RemoteRanges).To(HaveExactElements(HaveField("SeenAs", Not(BeEquivalentTo("240.1.0.0/16")))))
	})

	It("keeps clear of a cluster that uses the pool, and does not map its own pods again", func() {
		t := &v1alpha1.TunnelEndpoint{Spec: v1alpha1.TunnelEndpointSpec{AddressPool: small}}
		Expect(remap(t, nil, prefixes("240.0.0.0/16"), prefixes("240.1.0.0/16"))).To(Succeed())
		Expect(both(t)).To(ConsistOf(HaveField("SeenAs", BeEquivalentTo("240.2.0.0/16")), HaveField("SeenAs", BeEquivalentTo("240.3.0.0/16"))))
		Expect(remap(t, nil, prefixes(string(t.Status.RemoteRanges[0].SeenAs)), nil)).To(Succeed())
		Expect(both(t)).To(HaveLen(2))
	})

	It("puts an unmapped range before the mapped one around it", func() {
		t := &v1alpha1.TunnelEndpoint{Spec: v1alpha1.TunnelEndpointSpec{Unmapped: []v1alpha1.Range{"10.1.16.0/20"}}}
		Expect(remap(t, nil, prefixes("10.1.0.0/16", "10.1.16.0/20"), nil)).To(Succeed())
		Expect(t.Status.HomeRanges).To(HaveExactElements(v1alpha1.Mapping{Range: "10.1.16.0/20", SeenAs: "10.1.16.0/20"}, HaveField("Range", BeEquivalentTo("10.1.0.0/16"))))
	})

	It("passes over ranges that no gateway would report", func() {
		t := &v1alpha1.TunnelEndpoint{}
		Expect(remap(t, nil, prefixes("10.1.0.0/16"), prefixes("240.0.0.0/5", "10.0.0.1/16", "fd00::/16", "10.0.0.0/24"))).To(Succeed())
		Expect(both(t)).To(HaveLen(1))
	})

	It("has an alias for each address that kubectl shows and that can mean nothing else", func() {
		status := &v1alpha1.TunnelEndpointStatus{
			RemoteRanges: v1alpha1.Mappings{{Range: "10.1.0.0/16", SeenAs: "240.0.0.0/16"}},
			HomeRanges:   v1alpha1.Mappings{{Range: "10.1.0.0/16", SeenAs: "240.1.0.0/16"}, {Range: "10.2.0.0/16", SeenAs: "240.2.0.0/16"}, {Range: "192.168.0.0/16", SeenAs: "240.3.0.0/16"}},
		}
		Expect(aliases(status, prefixes("10.1.0.0/16", "10.2.0.0/16"))).To(Equal(v1alpha1.Mappings{{Range: "240.0.0.0/16", SeenAs: "10.1.0.0/16"}, status.HomeRanges[1]}))
	})

	DescribeTable("says why it cannot", func(spec v1alpha1.TunnelEndpointSpec, ranges int, cause string) {
		var needed []netip.Prefix
		for i := range ranges {
			needed = append(needed, prefixes(fmt.Sprintf("%d.%d.0.0/16", 10+i/256, i%256))...)
		}
		Expect(remap(&v1alpha1.TunnelEndpoint{Spec: spec}, nil, needed, needed)).To(MatchError(ContainSubstring(cause)))
	},
		Entry("in a full pool", v1alpha1.TunnelEndpointSpec{AddressPool: small}, 3, "no room"),
		Entry("leave a shared range unmapped", v1alpha1.TunnelEndpointSpec{Unmapped: []v1alpha1.Range{"10.0.0.0/16"}}, 1, "both clusters use 10.0.0.0/16"),
		Entry("past the limit", v1alpha1.TunnelEndpointSpec{}, maxRanges+1, "more than 256"),
	)
})
