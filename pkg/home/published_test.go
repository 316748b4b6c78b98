package home

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
)

var _ = Describe("a published object", func() {
	// A state is our annotation, whose the status is, and the status.
	type state struct{ noted, from, status string }
	annotations := func(s state) map[string]string {
		out := map[string]string{"other": "kept"}
		for key, value := range map[string]string{v1alpha1.AddressPrefix + "us": s.noted, v1alpha1.AnnotationStatusFrom: s.from} {
			if value != "" {
				out[key] = value
			}
		}
		return out
	}
	DescribeTable("is told its remote address", func(before state, address string, after state) {
		for _, from := range []state{before, after} {
			got, status := reported(annotations(from), Addresses(from.status), "us", Addresses(address))
			Expect(got).To(Equal(annotations(after)))
			Expect(status).To(BeEquivalentTo(after.status))
		}
	},
		Entry("not while it has none", state{}, "", state{}),
		Entry("in an empty status", state{}, "a", state{"a", "us", "a"}),
		Entry("when that changes", state{"a", "us", "a"}, "b", state{"b", "us", "b"}),
		Entry("when that goes", state{"a", "us", "a"}, "", state{}),
		Entry("again if its annotations are lost", state{"", "", "a"}, "a", state{"a", "us", "a"}),
		Entry("beside home's own", state{"", "", "home"}, "a", state{"a", "", "home"}),
		Entry("beside another peer's", state{"", "them", "b"}, "a", state{"a", "them", "b"}),
		Entry("once that peer has left", state{"a", "", ""}, "a", state{"a", "us", "a"}),
		Entry("not over home's, which has replaced it", state{"a", "us", "home"}, "b", state{"b", "us", "home"}),
		Entry("not again when home has cleared it", state{"a", "us", ""}, "a", state{"a", "us", ""}),
		Entry("and withdraws nothing of home's", state{"a", "us", "home"}, "", state{"", "", "home"}),
		Entry("and withdraws nothing of another peer's", state{"a", "them", "a"}, "", state{"", "them", "a"}),
	)
})
