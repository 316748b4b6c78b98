package link

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// port is no CNI's.
const port = 4889

// GatewayHop stands for the gateway on the overlay, as a node's address does for the node. No packet carries it.
func GatewayHop() netip.Addr { return netip.AddrFrom4([4]byte{169, 254, 48, 89}) }

// Overlay is one end of the VXLAN network between a gateway and the nodes of its cluster.
//
// Any pod can send to the VXLAN port, and under many CNIs it then looks like a node. So the network's id and its MAC
// addresses come from a secret key, and a frame is dropped unless it has all their 70 bits right.
type Overlay struct {
	netlink.Link
	key []byte
}

// Name names the link and the nftables table of a peering's tunnel.
func Name(origin string) string { return fmt.Sprintf("peerlet%.8s", origin) }

func (o Overlay) derive(from netip.Addr) []byte {
	mac := hmac.New(sha256.New, o.key)
	mac.Write(from.AsSlice())
	return mac.Sum(nil)
}

func (o Overlay) mac(hop netip.Addr) net.HardwareAddr {
	mac := o.derive(hop)[:6]
	mac[0] = mac[0]&^1 | 2 // unicast, and locally administered
	return mac
}

// Join makes the link, or keeps one that is right, as the given hop.
func Join(name string, key []byte, self netip.Addr, mtu int) (o Overlay, err error) {
	o.key = key
	want := &netlink.Vxlan{
		LinkAttrs: netlink.LinkAttrs{Name: name, HardwareAddr: o.mac(self), TxQLen: -1},
		VxlanId:   int(binary.BigEndian.Uint32(o.derive(netip.Addr{})) >> 8), Port: port, UDPCSum: true,
	}
	o.Link, _ = netlink.LinkByName(name) // adding it says what is wrong
	if present, ok := o.Link.(*netlink.Vxlan); !ok || present.VxlanId != want.VxlanId || !slices.Equal(present.HardwareAddr, want.HardwareAddr) {
		if err := Leave(name); err != nil {
			return o, err
		}
		if err := netlink.LinkAdd(want); err != nil {
			return o, fmt.Errorf("adding the VXLAN link %s: %w", name, err)
		}
		o.Link = want
	}
	return o, errors.Join(netlink.LinkSetARPOff(o.Link), netlink.LinkSetMTU(o.Link, mtu), netlink.LinkSetUp(o.Link))
}

// Leave removes the link, if it is there, and with it its routes.
func Leave(name string) error {
	present, err := netlink.LinkByName(name)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return nil
	} else if err != nil {
		return err
	}
	return netlink.LinkDel(present)
}

// Reach sends what is routed through a hop to an address of the cluster's own network.
func (o Overlay) Reach(hop, at netip.Addr) error {
	entry := netlink.Neigh{LinkIndex: o.Attrs().Index, State: netlink.NUD_PERMANENT, HardwareAddr: o.mac(hop), IP: hop.AsSlice()}
	forward := entry
	forward.Family, forward.Flags, forward.IP = unix.AF_BRIDGE, netlink.NTF_SELF, at.AsSlice()
	return errors.Join(netlink.NeighSet(&entry), netlink.NeighSet(&forward))
}

// Guard is the chain that drops broadcasts, which would need no MAC address.
func (o Overlay) Guard() Chain {
	unaddressed := Rule{&expr.Meta{Key: expr.MetaKeyPKTTYPE, Register: Register}, &expr.Cmp{Op: expr.CmpOpNeq, Register: Register, Data: []byte{unix.PACKET_HOST}}}
	return Chain{nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityRaw, []Rule{All(From(o.Attrs().Name), unaddressed, Verdict(expr.VerdictDrop))}}
}
