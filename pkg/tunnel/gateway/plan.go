package gateway

import (
	"maps"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/tunnel/part"
)

// world is what a gateway knows of its cluster. Remotely it has no Services or name server.
type world struct {
	self, nameServer netip.Addr
	pods             []*part.Pod
	services         []*service
	slices           []*slice
}

// plan is where the packets from the other cluster may go.
type plan struct {
	// hops has the node of each pod whose address is mapped.
	hops map[netip.Addr]netip.Addr
	// beyond has the addresses that home's Services name and no pod has. The gateway reaches them as a pod does.
	beyond sets.Set[netip.Addr]
	// backends is by the address that the other cluster sees.
	backends map[frontend][]netip.AddrPort
	// ranges is what must be mapped.
	ranges part.Ranges
}

func (w world) plan(config *part.Config) plan {
	p, ranges := plan{map[netip.Addr]netip.Addr{}, sets.Set[netip.Addr]{}, map[frontend][]netip.AddrPort{}, part.Ranges{}}, sets.Set[netip.Prefix]{}
	hosts := sets.Set[netip.Prefix]{}
	need := func(ip netip.Addr) (seen netip.Addr, mapped bool) {
		if ip.IsValid() {
			ranges.Insert(rangeOf(ip, config))
		}
		return config.Own.Seen(ip)
	}
	need(w.self)
	agents, first := map[string]netip.Addr{}, netip.Addr{}
	for _, pod := range w.pods {
		if pod.Part == v1alpha1.PartAgent && pod.IP.IsValid() {
			if agents[pod.Node] = pod.IP; !first.IsValid() || pod.IP.Less(first) {
				first = pod.IP
			}
		}
	}
	members := config.Members(w.pods)
	for ip, pod := range members {
		if pod.HostNetwork {
			hosts.Insert(rangeOf(ip, config))
		}
		// Another peer's pods have no agent on their node. Both gateways pick the same one, so that it sees both directions.
		hop, found := agents[pod.Node]
		if !found {
			hop = first
		}
		if _, mapped := need(ip); mapped && hop.IsValid() && ip != w.self {
			p.hops[ip] = hop
		}
	}
	named := []netip.Addr{w.nameServer}
	for _, s := range w.slices {
		named = append(append(append(named, s.ready...), s.draining...), s.unready...)
	}
	for _, ip := range named {
		if _, offloaded := config.Peer.Real(ip); ip.IsValid() && !offloaded && members[ip] == nil {
			p.beyond.Insert(ip)
		}
	}
	for _, s := range w.services {
		need(s.ip)
	}
	for front, backends := range balance(w.services, w.slices) {
		if seen, mapped := need(front.address.Addr()); mapped {
			front.address = netip.AddrPortFrom(seen, front.address.Port())
			p.backends[front] = backends
		}
	}
	p.ranges.Inner = slices.SortedFunc(maps.Keys(ranges.Difference(hosts)), netip.Prefix.Compare)
	need(w.nameServer)
	p.ranges.All = slices.SortedFunc(maps.Keys(ranges), netip.Prefix.Compare)
	return p
}

func rangeOf(ip netip.Addr, config *part.Config) netip.Prefix {
	for _, unmapped := range config.Unmapped {
		if unmapped.Prefix().Contains(ip) {
			return unmapped.Prefix()
		}
	}
	return netip.PrefixFrom(ip, part.RangeBits).Masked()
}
