package home

import (
	"fmt"
	"net/netip"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
)

// kindnetStep stands in for what kind's network daemon does, on a node with that link, about another node's address.
func kindnetStep(link netip.Prefix, other corev1.NodeAddress) error {
	switch gateway := netip.MustParseAddr(other.Address); {
	case other.Type != corev1.NodeInternalIP:
		return nil
	case gateway == link.Addr():
		return fmt.Errorf("takes the other node's pod range for its own")
	case !link.Contains(gateway):
		return fmt.Errorf("panics: no route through %s, which is not on the link", gateway)
	}
	return nil
}

var _ = Describe("a virtual node's address", func() {
	kindLink := netip.MustParsePrefix("172.18.0.2/16")
	nodes := func(providerID string) []corev1.Node {
		return []corev1.Node{{Spec: corev1.NodeSpec{ProviderID: providerID}, Status: corev1.NodeStatus{
			Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: kindLink.Addr().String()}, {Type: corev1.NodeHostName, Address: "control-plane"}},
		}}}
	}

	DescribeTable("never harms kind's network daemon", func(ip, local string, want corev1.NodeAddressType) {
		links := []netip.Prefix{netip.MustParsePrefix("127.0.0.1/8"), netip.MustParsePrefix(local)}
		byProvider := addressType(netip.MustParseAddr(ip), links, nodes("kind://docker/home/control-plane"), false)
		byDaemonSet := addressType(netip.MustParseAddr(ip), links, nodes(""), true)
		Expect([]corev1.NodeAddressType{byProvider, byDaemonSet}).To(HaveEach(want))
		Expect(kindnetStep(kindLink, corev1.NodeAddress{Type: byProvider, Address: ip})).To(Succeed())
		if want == corev1.NodeExternalIP {
			Expect(kindnetStep(kindLink, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: ip})).NotTo(Succeed())
		}
	},
		Entry("on a Linux host, which is on Docker's bridge", "172.18.0.1", "172.18.0.1/16", corev1.NodeInternalIP),
		Entry("on a Mac, which is not", "192.168.1.20", "192.168.1.20/24", corev1.NodeExternalIP),
		Entry("in a pod", "10.244.0.7", "10.244.0.7/24", corev1.NodeExternalIP),
		Entry("in a pod on the host's network", "172.18.0.2", "172.18.0.2/16", corev1.NodeExternalIP),
		Entry("at an address of some relay", "192.168.65.254", "172.18.0.1/16", corev1.NodeExternalIP),
	)

	It("is an InternalIP elsewhere, since some API servers dial no other", func() {
		Expect(addressType(netip.MustParseAddr("10.244.0.7"), nil, nodes("aws:///zone/i-1"), false)).To(Equal(corev1.NodeInternalIP))
	})
})
