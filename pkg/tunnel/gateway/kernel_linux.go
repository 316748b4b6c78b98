package gateway

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"peerlet.dev/peerlet/pkg/tunnel/link"
	"peerlet.dev/peerlet/pkg/tunnel/part"
)

// arrivals is the routing table of what comes out of the tunnel.
const arrivals = 100

// kernel is the state of the gateway's network namespace.
type kernel struct {
	self   netip.Addr
	tunnel netlink.Link
	table  link.Table
	// out leads into the tunnel. in leads from it, and through the reverse path filter decides who may enter it.
	out, in link.Routes

	config   *part.Config // as of the last join
	overlay  link.Overlay
	reached  sets.Set[netip.Addr]
	backends map[frontend][]netip.AddrPort
}

func newKernel(self netip.Addr) (k *kernel, err error) {
	k = &kernel{self: self, table: link.Table{Name: "peerlet"}, out: link.Routes{Table: unix.RT_TABLE_MAIN}, config: &part.Config{}}
	if k.tunnel, err = netlink.LinkByName(tunnelLink); err != nil {
		return nil, err
	}
	rule := netlink.NewRule()
	rule.IifName, rule.Table, rule.Priority = tunnelLink, arrivals, arrivals
	if err := netlink.RuleAdd(rule); err != nil && !errors.Is(err, unix.EEXIST) { // a restarted container has the same namespace
		return nil, fmt.Errorf("adding a routing rule: %w", err)
	}
	return k, errors.Join(netlink.LinkSetUp(k.tunnel), enable("ipv4/conf/all/rp_filter", "ipv4/ip_forward"))
}

func enable(settings ...string) (err error) {
	for _, name := range settings {
		err = errors.Join(err, os.WriteFile("/proc/sys/net/"+name, []byte("1"), 0))
	}
	return err
}

// join sets up both links. A new overlay has lost the routes and neighbours of the old.
func (k *kernel) join(config *part.Config) (err error) {
	if k.overlay, err = link.Join(overlayLink, config.LinkKey, link.GatewayHop(), config.MTU); err != nil {
		return err
	}
	k.config, k.reached, k.in = config, sets.Set[netip.Addr]{}, link.Routes{Table: arrivals}
	return netlink.LinkSetMTU(k.tunnel, config.MTU)
}

// apply writes the rules before the routes, since a connection that passed untranslated would stay so.
func (k *kernel) apply(config *part.Config, p plan) error {
	fresh := config.MTU != k.config.MTU || !bytes.Equal(config.LinkKey, k.config.LinkKey)
	if fresh {
		if err := k.join(config); err != nil {
			return err
		}
	}
	rules := chains(config, k.self)
	rules["guard"] = k.overlay.Guard()
	if err := k.table.Apply(rules, balancing(p.backends, rules)); err != nil {
		return err
	}
	// A gateway meets connections that began before it did. The setting exists only once a rule tracks connections.
	if fresh {
		if err := enable("netfilter/nf_conntrack_tcp_be_liberal"); err != nil {
			return err
		}
	}
	out, in := map[netip.Prefix]link.Route{}, map[netip.Prefix]link.Route{link.Everything(): {Type: unix.RTN_UNREACHABLE}}
	for _, peer := range config.Peer {
		route := link.Route{Link: k.tunnel.Attrs().Index, Type: unix.RTN_UNICAST}
		out[peer.SeenAs.Prefix()], in[peer.SeenAs.Prefix()] = route, route
	}
	for ip := range p.beyond {
		in[link.Only(ip)] = link.Route{Type: unix.RTN_THROW}
	}
	for ip, node := range p.hops {
		in[link.Only(ip)] = link.Route{Link: k.overlay.Attrs().Index, Via: node, Type: unix.RTN_UNICAST}
		if !k.reached.Has(node) {
			if err := k.overlay.Reach(node, node); err != nil {
				return err
			}
			k.reached.Insert(node)
		}
	}
	defer k.forget(p.backends)
	return errors.Join(k.in.Apply(in), k.out.Apply(out))
}

// forget ends the UDP flows to backends that have gone. A client that keeps sending would otherwise keep its flow for ever.
func (k *kernel) forget(backends map[frontend][]netip.AddrPort) {
	stale := staleFlows{}
	for front, old := range k.backends {
		for _, backend := range old {
			if _, stays := slices.BinarySearchFunc(backends[front], backend, netip.AddrPort.Compare); !stays && front.protocol == corev1.ProtocolUDP {
				stale[[2]netip.AddrPort{front.address, backend}] = true
			}
		}
	}
	if k.backends = backends; len(stale) > 0 {
		_, _ = netlink.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET, stale) // flows may end while they are listed
	}
}

// staleFlows holds pairs of a frontend and a backend.
type staleFlows map[[2]netip.AddrPort]bool

func (s staleFlows) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	front, _ := netip.AddrFromSlice(flow.Forward.DstIP.To4())
	back, _ := netip.AddrFromSlice(flow.Reverse.SrcIP.To4())
	return flow.Forward.Protocol == unix.IPPROTO_UDP && s[[2]netip.AddrPort{netip.AddrPortFrom(front, flow.Forward.DstPort), netip.AddrPortFrom(back, flow.Reverse.SrcPort)}]
}
