package tunnel

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"net/netip"
	"slices"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/tunnel/part"
)

// maxRanges is the schema's limit for each side.
const maxRanges = 256

// mapRanges returns the tunnel's mappings, with one for each range that is needed at home and remotely. Those that it
// has stay, unless an older tunnel has come to the same choice. The seed spreads the homes that share a remote over the pool.
func mapRanges(tunnel *v1alpha1.TunnelEndpoint, all []*v1alpha1.TunnelEndpoint, seed string, needed [2][]netip.Prefix) (sides [2]v1alpha1.Mappings, err error) {
	// The remote's word is checked, since it could otherwise use up the pool that all peers share.
	for side := range needed {
		needed[side] = slices.DeleteFunc(slices.Clone(needed[side]), func(p netip.Prefix) bool {
			return (p.Bits() != part.RangeBits || !p.Addr().Is4() || p != p.Masked()) && !slices.Contains(tunnel.Spec.Unmapped, v1alpha1.Range(p.String()))
		})
	}
	taken, lost := slices.Concat(needed[:]...), map[v1alpha1.Range]bool{}
	for _, other := range all {
		older := cmp.Or(other.CreationTimestamp.Compare(tunnel.CreationTimestamp.Time), cmp.Compare(other.Name, tunnel.Name)) < 0
		for _, mapping := range slices.Concat(other.Status.HomeRanges, other.Status.RemoteRanges) {
			taken = append(taken, mapping.SeenAs.Prefix())
			lost[mapping.SeenAs] = lost[mapping.SeenAs] || older && mapping.SeenAs != mapping.Range
		}
	}
	for side, present := range []v1alpha1.Mappings{tunnel.Status.HomeRanges, tunnel.Status.RemoteRanges} {
		sides[side] = slices.DeleteFunc(slices.Clone(present), func(m v1alpha1.Mapping) bool { return lost[m.SeenAs] })
	}
	pool := cmp.Or(tunnel.Spec.AddressPool, v1alpha1.DefaultPool).Prefix()
	for side, ranges := range needed {
		for _, prefix := range ranges {
			text := v1alpha1.Range(prefix.String())
			unmapped := slices.Contains(tunnel.Spec.Unmapped, text)
			switch {
			case unmapped && slices.Contains(needed[1-side], prefix):
				err = fmt.Errorf("both clusters use %s, so it cannot be unmapped", prefix)
			case slices.ContainsFunc(sides[side], func(m v1alpha1.Mapping) bool { return m.Range == text }):
			case slices.ContainsFunc(sides[1-side], func(m v1alpha1.Mapping) bool { return m.SeenAs == text }):
				// These are our own pods, which the gateway has seen before it heard of their range.
			case len(sides[side]) == maxRanges:
				err = fmt.Errorf("a cluster's addresses lie in more than %d ranges, which is the limit", maxRanges)
			case unmapped: // first, since it may lie inside a mapped range
				sides[side] = slices.Insert(sides[side], 0, v1alpha1.Mapping{Range: text, SeenAs: text})
			default:
				free, found := freeIn(pool, crc32.ChecksumIEEE([]byte(seed)), taken)
				if !found {
					err = fmt.Errorf("the addressPool %s has no room for %s; create the TunnelEndpoint again with a larger one", pool, prefix)
					continue
				}
				taken, sides[side] = append(taken, free), append(sides[side], v1alpha1.Mapping{Range: text, SeenAs: v1alpha1.Range(free.String())})
			}
		}
	}
	return sides, err
}

// freeIn returns the first range in the pool, counting round from start, that overlaps none that is taken.
func freeIn(pool netip.Prefix, start uint32, taken []netip.Prefix) (netip.Prefix, bool) {
	const bits = part.RangeBits
	count, base := uint32(1)<<(bits-pool.Bits()), binary.BigEndian.Uint32(pool.Addr().AsSlice())
	for i := range count {
		address, _ := netip.AddrFromSlice(binary.BigEndian.AppendUint32(nil, base+(start+i)%count<<(32-bits)))
		if free := netip.PrefixFrom(address, bits); !slices.ContainsFunc(taken, free.Overlaps) {
			return free, true
		}
	}
	return netip.Prefix{}, false
}

// aliases lets offloaded pods use the addresses that kubectl shows at home: each other's, and those of home's pods and
// Services, unless offloaded pods have such addresses too.
func aliases(status *v1alpha1.TunnelEndpointStatus, inner []netip.Prefix) (all v1alpha1.Mappings) {
	for _, offloaded := range status.RemoteRanges {
		all = append(all, v1alpha1.Mapping{Range: offloaded.SeenAs, SeenAs: offloaded.Range})
	}
	for _, home := range status.HomeRanges {
		shared := slices.ContainsFunc(status.RemoteRanges, func(m v1alpha1.Mapping) bool { return m.Range.Prefix().Overlaps(home.Range.Prefix()) })
		if !shared && slices.Contains(inner, home.Range.Prefix()) {
			all = append(all, home)
		}
	}
	return all
}
