package v1alpha1_test

import (
	"net/netip"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
)

var _ = DescribeTable("Mappings", func(real, seen string) {
	mappings := v1alpha1.Mappings{
		{Range: "10.244.16.0/20", SeenAs: "10.244.16.0/20"}, {Range: "10.244.0.0/16", SeenAs: "240.7.0.0/16"}, {Range: "10.96.0.0/13", SeenAs: "241.8.0.0/13"},
	}
	ip, _ := netip.ParseAddr(real)
	there, mapped := mappings.Seen(ip)
	if Expect(mapped).To(Equal(seen != "")); mapped {
		Expect(there.String()).To(Equal(seen))
		back, _ := mappings.Real(there)
		Expect(back).To(Equal(ip))
	}
},
	Entry("keep an address's place", "10.244.3.255", "240.7.3.255"),
	Entry("also in a range that ends inside a byte", "10.103.255.1", "241.15.255.1"),
	Entry("take the first range that fits", "10.244.17.1", "10.244.17.1"),
	Entry("leave other addresses out", "10.245.0.1", ""),
	Entry("and IPv6", "::ffff:10.244.0.1", ""),
	Entry("and none", "", ""),
)
