package tunnel

import (
	"cmp"
	"context"
	"net/netip"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/tunnel/part"
)

// maxAddresses is how many of its node's addresses a gateway can have the other one try.
const maxAddresses = 8

// site is one side of a tunnel.
type site struct {
	*cluster.Connection
	atHome    bool
	namespace string
	origin    remote.Origin

	pods     *live.Cache[*pod]
	secrets  *live.Cache[*corev1.Secret]
	services *live.Cache[*corev1.Service]
	// deployed is when the objects were last written, in Unix seconds. It is cleared when one may have to be made again.
	deployed atomic.Int64
	// agents is what they were last told to run. Only the loop that deploys uses it.
	agents Program
	// refusal says why the parts cannot be deployed.
	refusal live.Value[string]
}

func (s *site) String() string {
	if s.atHome {
		return "home"
	}
	return "remote"
}

// watch starts the caches, and calls changed whenever one changes.
func (s *site) watch(ctx context.Context, changed func()) {
	core, ours := s.CoreV1(), part.Ours(s.origin.ID())
	s.pods = live.Summarise(ctx, core.Pods(s.namespace), ours, s.summarise)
	s.secrets = live.Watch[*corev1.Secret](ctx, core.Secrets(s.namespace), ours)
	s.services = live.Watch[*corev1.Service](ctx, core.Services(s.namespace), ours)
	follow(ctx, s, s.pods, changed)
	follow(ctx, s, s.secrets, changed)
	follow(ctx, s, s.services, changed)
}

func follow[T live.Object](ctx context.Context, s *site, cache *live.Cache[T], changed func()) {
	var none T
	cache.Subscribe(ctx, func(_, current T) {
		if current == none {
			s.deployed.Store(0)
		}
		changed()
	})
}

func (s *site) synced() bool { return s.pods.Synced() && s.secrets.Synced() && s.services.Synced() }

func (s *site) serviceOf(name string) *corev1.ServiceSpec {
	return &cmp.Or(s.services.Get(s.namespace, s.meta(name).Name), &corev1.Service{}).Spec
}

// endpoints returns where the gateway may be reached, or nil if that is not known now.
func (s *site) endpoints() (endpoints []string) {
	_, report := s.gateway()
	for _, port := range s.serviceOf(v1alpha1.PartGateway).Ports {
		for _, address := range report.Addresses[:min(len(report.Addresses), maxAddresses)] {
			endpoints = append(endpoints, netip.AddrPortFrom(address, uint16(port.NodePort)).String())
		}
	}
	return endpoints
}
