package link

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// protocol marks our routes. No routing daemon has this number.
const protocol = 89

// Route says where a range goes.
type Route struct {
	Link        int
	Via, Source netip.Addr
	// Type is one of the RTN_ constants.
	Type int
}

// Routes keeps our routes in one table.
type Routes struct {
	// Link, unless zero, confines that to the routes through one link.
	Table, Link int

	applied map[netip.Prefix]Route
}

// Apply makes the routes be the wanted ones. It reads the kernel's at the first call only.
func (r *Routes) Apply(want map[netip.Prefix]Route) error {
	if r.applied == nil {
		if err := r.load(); err != nil {
			return err
		}
	}
	for to, route := range r.applied {
		if _, stays := want[to]; !stays {
			if err := netlink.RouteDel(r.message(to, route)); err != nil && !errors.Is(err, unix.ESRCH) {
				return fmt.Errorf("removing the route to %s: %w", to, err)
			}
			delete(r.applied, to)
		}
	}
	for to, route := range want {
		var err error
		if old, present := r.applied[to]; !present {
			err = netlink.RouteAdd(r.message(to, route))
		} else if old != route {
			err = netlink.RouteReplace(r.message(to, route))
		}
		if errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("something else already routes %s here; create the TunnelEndpoint again with another addressPool", to)
		} else if err != nil {
			return fmt.Errorf("adding the route to %s: %w", to, err)
		}
		r.applied[to] = route
	}
	return nil
}

func (r *Routes) load() error {
	filter := netlink.RT_FILTER_TABLE | netlink.RT_FILTER_PROTOCOL
	if r.Link != 0 {
		filter |= netlink.RT_FILTER_OIF
	}
	var found []netlink.Route
	var err error = netlink.ErrDumpInterrupted
	for errors.Is(err, netlink.ErrDumpInterrupted) { // a busy node's table changed meanwhile
		found, err = netlink.RouteListFiltered(unix.AF_INET, &netlink.Route{Table: r.Table, Protocol: protocol, LinkIndex: r.Link}, filter)
	}
	address := func(ip net.IP) netip.Addr {
		parsed, _ := netip.AddrFromSlice(ip.To4())
		return parsed
	}
	r.applied = map[netip.Prefix]Route{}
	for _, route := range found {
		bits, _ := route.Dst.Mask.Size()
		r.applied[netip.PrefixFrom(address(route.Dst.IP), bits)] = Route{route.LinkIndex, address(route.Gw), address(route.Src), route.Type}
	}
	return err
}

func (r *Routes) message(to netip.Prefix, route Route) *netlink.Route {
	message := &netlink.Route{
		Table: r.Table, Protocol: protocol, Dst: &net.IPNet{IP: to.Addr().AsSlice(), Mask: net.CIDRMask(to.Bits(), 32)},
		LinkIndex: route.Link, Gw: route.Via.AsSlice(), Src: route.Source.AsSlice(), Type: route.Type,
	}
	if route.Via.IsValid() {
		message.Flags = int(netlink.FLAG_ONLINK)
	}
	return message
}
