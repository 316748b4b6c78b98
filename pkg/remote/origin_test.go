package remote

import (
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/validation"
)

var _ = Describe("an origin", func() {
	origin := Origin{HomeID: "11111111-2222-3333-4444-555555555555", Peering: "spare"}

	It("keeps the names by which stored objects are found", func() {
		Expect(origin.Labels("shop")).To(Equal(map[string]string{
			"peerlet.dev/home-cluster": origin.HomeID, "peerlet.dev/peering": "spare", "peerlet.dev/origin": "0d11deb569b1da77", "peerlet.dev/home-namespace": "shop",
		}))
		Expect(origin.Suffixed("default")).To(Equal("default-0d11de"))
		Expect(GrantName(origin.HomeID)).To(Equal("peerlet-666ff6ccaa5b3c07"))
	})

	It("gives long namespaces valid and distinct names", func() {
		seen := map[string]bool{}
		for length := 50; length <= 63; length++ {
			for _, last := range []string{"a", "b"} {
				name := origin.Suffixed(strings.Repeat("n", length-1) + last)
				Expect(validation.IsDNS1123Label(name)).To(BeEmpty())
				Expect(seen).NotTo(HaveKey(name))
				seen[name] = true
			}
		}
	})
})

var _ = DescribeTable("two identities differ", func(a, b Identity, want bool) {
	Expect(a.differs(b)).To(Equal(want))
	Expect(b.differs(a)).To(Equal(want))
},
	Entry("by UID, though they share a CA", Identity{"1", []string{"k"}}, Identity{"2", []string{"k"}}, true),
	Entry("not by CA when the UID is the same", Identity{"1", []string{"k"}}, Identity{"1", []string{"l"}}, false),
	Entry("by CA where a UID is unreadable", Identity{"1", []string{"k"}}, Identity{unreadableID, []string{"l"}}, true),
	Entry("not during a CA's rotation", Identity{unreadableID, []string{"k"}}, Identity{unreadableID, []string{"k", "l"}}, false),
	Entry("not from a cluster yet to be met", Identity{}, Identity{"1", []string{"k"}}, false),
)
