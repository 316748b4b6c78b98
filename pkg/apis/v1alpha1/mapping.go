package v1alpha1

import "net/netip"

// Range is an IPv4 range, such as 10.244.0.0/16.
// +kubebuilder:validation:MaxLength=43
// +kubebuilder:validation:XValidation:rule="isCIDR(self) && cidr(self).ip().family() == 4 && cidr(self) == cidr(self).masked() && cidr(self).prefixLength() >= 4",message="must be an IPv4 range such as 10.244.0.0/16; the tunnel does not carry IPv6"
type Range string

// Prefix returns the range parsed. One that the API server would have refused holds no address.
func (r Range) Prefix() netip.Prefix {
	prefix, _ := netip.ParsePrefix(string(r))
	return prefix
}

// DefaultPool is reserved address space that Linux routes, so no network of the user's is hidden by a tunnel's routes.
const DefaultPool Range = "240.0.0.0/5"

// Mapping says how the other cluster sees one range.
type Mapping struct {
	// Range is the addresses in their own cluster.
	Range Range `json:"range"`
	// SeenAs is as large, and each address has the same place in it.
	SeenAs Range `json:"seenAs"`
}

// Mappings is the ranges of one cluster. The first that holds an address applies.
// +kubebuilder:validation:MaxItems=256
type Mappings []Mapping

// Seen returns the address under which the other cluster sees one of this cluster's, if there is one.
func (m Mappings) Seen(ip netip.Addr) (netip.Addr, bool) {
	for _, mapping := range m {
		if mapping.Range.Prefix().Contains(ip) {
			return moved(ip, mapping.SeenAs.Prefix()), true
		}
	}
	return netip.Addr{}, false
}

// Real undoes Seen.
func (m Mappings) Real(ip netip.Addr) (netip.Addr, bool) {
	for _, mapping := range m {
		if mapping.SeenAs.Prefix().Contains(ip) {
			return moved(ip, mapping.Range.Prefix()), true
		}
	}
	return netip.Addr{}, false
}

func moved(ip netip.Addr, to netip.Prefix) netip.Addr {
	from, out := ip.As4(), to.Addr().As4()
	for i := range out {
		out[i] |= from[i] & (0xff >> min(max(to.Bits()-8*i, 0), 8))
	}
	return netip.AddrFrom4(out)
}
