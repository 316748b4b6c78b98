package agent

import (
	"context"
	"encoding/binary"
	"errors"
	"net/netip"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/tunnel/link"
	"peerlet.dev/peerlet/pkg/tunnel/part"
	"peerlet.dev/peerlet/pkg/work"
)

const (
	// repairPeriod is how soon the agent notices that something else on the node has undone its work.
	repairPeriod = 5 * time.Second
	// masquerade is the mark by which kube-proxy says that replies must come back through this node.
	masquerade = 0x4000
)

// Run keeps the node's link, routes and rules until ctx ends or the kernel refuses. It then removes them, unless
// another agent is about to take them over.
func Run(ctx context.Context, p *part.Part) (failure error) {
	running, stop := context.WithCancel(ctx)
	defer stop()
	loop, table := work.NewLoop(running, "node"), &link.Table{Name: link.Name(p.Origin)}
	filter := part.Ours(p.Origin)
	filter.Labels += "," + v1alpha1.LabelTunnelPart + "=" + v1alpha1.PartGateway
	gateways := p.WatchPods(running, p.Namespace, filter, loop.Wake)
	p.Config.Follow(running, loop.Wake)
	offloaded := watchOffloaded(running, p, loop.Wake)
	loop.Run(running, func(ctx context.Context) error {
		if err := gateways.Wait(ctx); err != nil {
			return err
		}
		chains, maps, err := offloaded.aliases(ctx, p.Config.Get(), p.IP)
		if err != nil {
			return err
		}
		loop.WakeAfter(repairPeriod)
		if failure = apply(p, table, chains, maps, gateways.All()); failure != nil {
			stop()
		}
		return nil
	})
	if failure == nil && succeeded(ctx, p) {
		return nil
	}
	return errors.Join(failure, link.Leave(table.Name), table.Remove())
}

// succeeded reports whether the DaemonSet is known to stay. Without an answer it is safer to leave nothing behind.
func succeeded(ctx context.Context, p *part.Part) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	set, err := p.AppsV1().DaemonSets(p.Namespace).Get(ctx, part.Name(v1alpha1.PartAgent, p.Origin), metav1.GetOptions{})
	return err == nil && set.DeletionTimestamp == nil
}

func apply(p *part.Part, table *link.Table, chains map[string]link.Chain, maps map[string]link.Map, gateways []*part.Pod) error {
	config := p.Config.Get()
	overlay, err := link.Join(table.Name, config.LinkKey, p.IP, config.MTU)
	if err != nil {
		return err
	}
	table.Check()
	chains["guard"], chains["sources"] = overlay.Guard(), sources(table.Name, p.IP)
	if err := table.Apply(chains, maps); err != nil {
		return err
	}
	var gateway *part.Pod
	for _, pod := range gateways {
		if pod.IP.IsValid() && pod.Supersedes(gateway) {
			gateway = pod
		}
	}
	// Without a gateway, packets go to an address where nothing takes them, and not to a pod that has inherited its address.
	at := p.IP
	if gateway != nil {
		at = gateway.IP
	}
	if err := overlay.Reach(link.GatewayHop(), at); err != nil {
		return err
	}
	routes := map[netip.Prefix]link.Route{}
	for _, mapping := range config.Peer {
		routes[mapping.SeenAs.Prefix()] = link.Route{Link: overlay.Attrs().Index, Via: link.GatewayHop(), Source: p.IP, Type: unix.RTN_UNICAST}
	}
	return (&link.Routes{Table: unix.RT_TABLE_MAIN, Link: overlay.Attrs().Index}).Apply(routes)
}

// sources decides the source address of what enters the overlay. A connection's first translation is final, so by
// coming just before the CNI's rules, one that changes nothing keeps them from masquerading a pod.
func sources(name string, node netip.Addr) link.Chain {
	bytes := func(mark uint32) []byte { return binary.NativeEndian.AppendUint32(nil, mark) }
	mark := link.Rule{&expr.Meta{Key: expr.MetaKeyMARK, Register: link.Register}}
	// The packet that wraps this one inherits its mark.
	unmark := link.All(mark, link.Mask(bytes(^uint32(masquerade)), bytes(0)), link.Rule{&expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: link.Register}})
	return link.Chain{Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityRef(*nftables.ChainPriorityNATSource - 10), Rules: []link.Rule{
		link.All(link.To(name), mark, link.HasAny(bytes(masquerade)...), unmark, link.Source().Into(link.Only(node))),
		link.All(link.To(name), link.Source().Into(link.Everything())),
	}}
}
