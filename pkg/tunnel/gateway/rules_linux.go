package gateway

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"peerlet.dev/peerlet/pkg/tunnel/link"
	"peerlet.dev/peerlet/pkg/tunnel/part"
)

const (
	tunnelLink, overlayLink   = "tunnel", "overlay"
	frontendsMap, backendsMap = "frontends", "backends"
)

// chains translates addresses, and forwards nothing but the tunnel's traffic.
func chains(config *part.Config, self netip.Addr) map[string]link.Chain {
	source, destination, accept := link.Source(), link.Destination(), link.Verdict(expr.VerdictAccept)
	arriving := []link.Rule{link.All(link.From(tunnelLink), loadFrontend(), link.Dispatch(frontendsMap))}
	leaving := []link.Rule{link.All(link.To(overlayLink), accept)}
	for _, own := range config.Own {
		arriving = append(arriving, link.All(link.From(tunnelLink), destination.In(own.SeenAs.Prefix()), destination.Into(own.Range.Prefix())))
	}
	for _, peer := range config.Peer {
		// A Service can lead an offloaded pod back to another, whose reply must come this way too.
		if seen, mapped := config.Own.Seen(self); mapped {
			leaving = append(leaving, link.All(source.In(peer.SeenAs.Prefix()), link.To(tunnelLink), source.Into(link.Only(seen))))
		}
		leaving = append(leaving, link.All(source.In(peer.SeenAs.Prefix()), link.Rule{&expr.Masq{}}))
	}
	for _, own := range config.Own {
		leaving = append(leaving, link.All(link.To(tunnelLink), source.In(own.Range.Prefix()), source.Into(own.SeenAs.Prefix())))
	}
	replies := link.All(link.Rule{&expr.Ct{Key: expr.CtKeySTATE, Register: link.Register}},
		link.HasAny(binary.NativeEndian.AppendUint32(nil, expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED)...))
	return map[string]link.Chain{
		"arriving": {Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityNATDest, Rules: arriving},
		"leaving":  {Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource, Rules: leaving},
		"forward": {Type: nftables.ChainTypeFilter, Hook: nftables.ChainHookForward, Priority: nftables.ChainPriorityFilter, Rules: []link.Rule{
			clampSegments(config.MTU),
			link.All(link.From(tunnelLink), accept),
			link.All(link.From(overlayLink), link.To(tunnelLink), accept),
			link.All(replies, link.To(tunnelLink), accept),
			link.Verdict(expr.VerdictDrop),
		}},
	}
}

// clampSegments lowers the segment size that a TCP connection offers, so that none depends on ICMP to find the MTU.
func clampSegments(mtu int) link.Rule {
	const flagsAt, syn, maxSegmentOption, headers = 13, 0x02, 2, 40
	return link.All(link.Is(expr.MetaKeyL4PROTO, unix.IPPROTO_TCP),
		link.Rule{&expr.Payload{DestRegister: link.Register, Base: expr.PayloadBaseTransportHeader, Offset: flagsAt, Len: 1}}, link.HasAny(syn),
		link.Rule{
			&expr.Immediate{Register: link.Register, Data: binary.BigEndian.AppendUint16(nil, uint16(mtu-headers))},
			&expr.Exthdr{Op: expr.ExthdrOpTcpopt, Type: maxSegmentOption, Offset: 2, Len: 2, SourceRegister: link.Register},
		})
}

func loadFrontend() link.Rule {
	return link.All(link.IPv4(), link.Destination().Address(link.Register), link.Rule{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: link.Register + 1}}, link.Destination().Port(link.Register+2))
}

// balancing adds a chain for each number of backends, and returns two maps: from a frontend to its chain, and from a
// frontend and the number that the chain picks to a backend. So a change costs elements, and seldom rules.
func balancing(backends map[frontend][]netip.AddrPort, chains map[string]link.Chain) map[string]link.Map {
	address, protocol, port := nftables.TypeIPAddr, nftables.TypeInetProto, nftables.TypeInetService
	fronts := link.Map{Key: nftables.MustConcatSetType(address, protocol, port), Value: nftables.TypeVerdict, Elements: map[string]string{}}
	backs := link.Map{Key: nftables.MustConcatSetType(address, protocol, port, nftables.TypeMark), Value: nftables.MustConcatSetType(address, port), Elements: map[string]string{}}
	// Each field fills a register.
	portField := func(at netip.AddrPort) string { return string([]byte{byte(at.Port() >> 8), byte(at.Port()), 0, 0}) }
	for front, all := range backends {
		key := string(append(front.address.Addr().AsSlice(), protocolNumber(front.protocol), 0, 0, 0)) + portField(front.address)
		name := fmt.Sprintf("pick-%d-%t", len(all), front.sticky)
		if fronts.Elements[key] = name; chains[name].Rules == nil {
			chains[name] = link.Chain{Rules: []link.Rule{pick(len(all), front.sticky)}}
		}
		for i, backend := range all {
			backs.Elements[string(binary.NativeEndian.AppendUint32([]byte(key), uint32(i)))] = string(backend.Addr().AsSlice()) + portField(backend)
		}
	}
	return map[string]link.Map{frontendsMap: fronts, backendsMap: backs}
}

// pick chooses by a hash of the client, so that a gateway that has restarted chooses the same again.
func pick(among int, sticky bool) link.Rule {
	const number, client, seed = link.Register + 3, link.Register + 4, 0x7065
	hash := &expr.Hash{SourceRegister: client, DestRegister: number, Length: 8, Modulus: uint32(among), Seed: seed}
	if sticky {
		hash.Length = 4
	}
	return link.All(loadFrontend(), link.Source().Address(client), link.Source().Port(client+1), link.Rule{
		hash,
		&expr.Lookup{SourceRegister: link.Register, SetName: backendsMap, DestRegister: link.Register, IsDestRegSet: true},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: link.Register, RegProtoMin: link.Register + 1, Specified: true},
	})
}

func protocolNumber(protocol corev1.Protocol) uint8 {
	switch protocol {
	case corev1.ProtocolUDP:
		return unix.IPPROTO_UDP
	case corev1.ProtocolSCTP:
		return unix.IPPROTO_SCTP
	}
	return unix.IPPROTO_TCP
}
