package gateway

import (
	"context"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/tunnel/part"
)

// The home gateway balances home's Services itself. Through a node's kube-proxy, an offloaded pod's connections would
// arrive from that node's address, and NetworkPolicies would judge them as the node's.

// service is what balancing needs of a Service. A headless one has no address.
type service struct {
	live.Stamp
	ip     netip.Addr
	ports  []port
	sticky bool
}

type port struct {
	name     string
	protocol corev1.Protocol
	number   uint16
}

// slice is what it needs of an EndpointSlice. Draining endpoints still serve, and are used if none is ready.
type slice struct {
	live.Stamp
	service                  string
	ports                    []port
	ready, draining, unready []netip.Addr
}

func summariseService(s *corev1.Service) *service {
	summary := &service{Stamp: live.StampOf(s), ip: cluster.IPv4(s.Spec.ClusterIPs...), sticky: s.Spec.SessionAffinity == corev1.ServiceAffinityClientIP}
	for _, p := range s.Spec.Ports {
		summary.ports = append(summary.ports, port{p.Name, p.Protocol, uint16(p.Port)})
	}
	return summary
}

func summariseSlice(s *discoveryv1.EndpointSlice) *slice {
	summary := &slice{Stamp: live.StampOf(s), service: s.Labels[discoveryv1.LabelServiceName]}
	for _, p := range s.Ports {
		if p.Port != nil {
			summary.ports = append(summary.ports, port{ptr.Deref(p.Name, ""), ptr.Deref(p.Protocol, corev1.ProtocolTCP), uint16(*p.Port)})
		}
	}
	for _, endpoint := range s.Endpoints {
		switch ip, is := cluster.IPv4(endpoint.Addresses...), endpoint.Conditions; {
		case !ip.IsValid():
		case ptr.Deref(is.Ready, true):
			summary.ready = append(summary.ready, ip)
		case ptr.Deref(is.Serving, false) && ptr.Deref(is.Terminating, false):
			summary.draining = append(summary.draining, ip)
		default:
			summary.unready = append(summary.unready, ip)
		}
	}
	return summary
}

// watchServices returns a function that gives home's Services and slices, once they are known.
func watchServices(ctx context.Context, p *part.Part, changed func()) func(context.Context) ([]*service, []*slice, error) {
	services := live.Summarise(ctx, p.CoreV1().Services(""), live.Filter{}, summariseService)
	endpoints := live.Summarise(ctx, p.DiscoveryV1().EndpointSlices(""), live.Filter{}, summariseSlice)
	services.Subscribe(ctx, func(_, _ *service) { changed() })
	endpoints.Subscribe(ctx, func(_, _ *slice) { changed() })
	return func(ctx context.Context) ([]*service, []*slice, error) {
		err := live.Wait(ctx, services, endpoints)
		return services.All(), endpoints.All(), err
	}
}

// frontend is one port of a Service.
type frontend struct {
	address  netip.AddrPort
	protocol corev1.Protocol
	sticky   bool
}

// balance returns the backends of each Service port that has any, in a stable order.
func balance(services []*service, endpoints []*slice) map[frontend][]netip.AddrPort {
	of := map[[2]string][]*slice{}
	for _, s := range endpoints {
		key := [2]string{s.GetNamespace(), s.service}
		of[key] = append(of[key], s)
	}
	backends := map[frontend][]netip.AddrPort{}
	for _, s := range services {
		for _, front := range s.ports {
			var ready, draining []netip.AddrPort
			for _, members := range of[[2]string{s.GetNamespace(), s.GetName()}] {
				if i := slices.IndexFunc(members.ports, func(p port) bool { return p.name == front.name && p.protocol == front.protocol }); i >= 0 {
					ready, draining = withPort(ready, members.ready, members.ports[i]), withPort(draining, members.draining, members.ports[i])
				}
			}
			if len(ready) == 0 {
				ready = draining
			}
			if slices.SortFunc(ready, netip.AddrPort.Compare); len(ready) > 0 && s.ip.IsValid() {
				backends[frontend{netip.AddrPortFrom(s.ip, front.number), front.protocol, s.sticky}] = slices.Compact(ready)
			}
		}
	}
	return backends
}

func withPort(backends []netip.AddrPort, ips []netip.Addr, p port) []netip.AddrPort {
	for _, ip := range ips {
		backends = append(backends, netip.AddrPortFrom(ip, p.number))
	}
	return backends
}
