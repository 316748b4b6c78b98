package link

import (
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Rule is an nftables rule, or a piece of one.
type Rule []expr.Any

// Register is the first of the 32-bit registers. A key or value of several fields takes those after it too.
const Register = unix.NFT_REG32_00

// All joins pieces.
func All(pieces ...Rule) Rule { return slices.Concat(pieces...) }

// Verdict ends a rule.
func Verdict(kind expr.VerdictKind) Rule { return Rule{&expr.Verdict{Kind: kind}} }

// Dispatch goes on in the chain that a Map has for the key in the registers, if it has one.
func Dispatch(name string) Rule {
	return Rule{&expr.Lookup{SourceRegister: Register, SetName: name, IsDestRegSet: true}}
}

// Is compares a piece of a packet's metadata.
func Is(key expr.MetaKey, value ...byte) Rule {
	return Rule{&expr.Meta{Key: key, Register: Register}, &expr.Cmp{Register: Register, Data: value}}
}

// From matches the packets that arrive on a link.
func From(link string) Rule { return Is(expr.MetaKeyIIFNAME, []byte(link+"\x00")...) }

// To matches the packets that leave on a link.
func To(link string) Rule { return Is(expr.MetaKeyOIFNAME, []byte(link+"\x00")...) }

// Mask keeps some bits of the register, and then flips some.
func Mask(keep, flip []byte) Rule {
	return Rule{&expr.Bitwise{SourceRegister: Register, DestRegister: Register, Len: uint32(len(keep)), Mask: keep, Xor: flip}}
}

// HasAny matches if the register has one of the bits set.
func HasAny(bits ...byte) Rule {
	none := make([]byte, len(bits))
	return append(Mask(bits, none), &expr.Cmp{Op: expr.CmpOpNeq, Register: Register, Data: none})
}

// Field is the source or the destination of an IPv4 packet.
type Field struct {
	address, port uint32
	nat           expr.NATType
}

// Source is where a packet comes from.
func Source() Field { return Field{12, 0, expr.NATTypeSourceNAT} }

// Destination is where it goes.
func Destination() Field { return Field{16, 2, expr.NATTypeDestNAT} }

// IPv4 must come before the pieces that read a Field.
func IPv4() Rule { return Is(expr.MetaKeyNFPROTO, unix.NFPROTO_IPV4) }

// Address loads the address into a register.
func (f Field) Address(register uint32) Rule {
	return Rule{&expr.Payload{DestRegister: register, Base: expr.PayloadBaseNetworkHeader, Offset: f.address, Len: 4}}
}

// Port loads the port into a register.
func (f Field) Port(register uint32) Rule {
	return Rule{&expr.Payload{DestRegister: register, Base: expr.PayloadBaseTransportHeader, Offset: f.port, Len: 2}}
}

// In matches the addresses of a range.
func (f Field) In(prefix netip.Prefix) Rule {
	return All(IPv4(), f.Address(Register), Mask(net.CIDRMask(prefix.Bits(), 32), make([]byte, 4)), Rule{&expr.Cmp{Register: Register, Data: prefix.Addr().AsSlice()}})
}

// Into translates a connection's address to the same place in a range.
func (f Field) Into(prefix netip.Prefix) Rule {
	host := net.CIDRMask(prefix.Bits(), 32)
	for i := range host {
		host[i] = ^host[i]
	}
	return All(IPv4(), f.Address(Register), Mask(host, prefix.Addr().AsSlice()), Rule{&expr.NAT{Type: f.nat, Family: unix.NFPROTO_IPV4, RegAddrMin: Register}})
}

// Only returns the range of one address.
func Only(ip netip.Addr) netip.Prefix { return netip.PrefixFrom(ip, 32) }

// Everything returns the range of all addresses.
func Everything() netip.Prefix { return netip.PrefixFrom(netip.IPv4Unspecified(), 0) }
