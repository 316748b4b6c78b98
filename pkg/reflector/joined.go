package reflector

import (
	"context"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
)

// joinedAs names the remote Service that leads to a Service's pods on both sides, if any; the Service may be nil. The
// copy of a published one must not, since outside traffic may not enter the tunnel, so it has a twin that does.
func (s *scope) joinedAs(home *corev1.Service) string {
	switch {
	// A namespace without an anchor has not been used yet, or is going.
	case home == nil || !s.tunnel().WireGuard() || s.n.Owner() == nil,
		headless(home) || home.Spec.Type == corev1.ServiceTypeExternalName || len(home.Spec.Selector) == 0:
		return ""
	case exposed(home) || s.backends.Has(home.Name):
		return remote.Twin(home.Name)
	}
	return home.Name
}

func serviceOf(slice *discoveryv1.EndpointSlice) string {
	return slice.Labels[discoveryv1.LabelServiceName]
}

// holdSlices is holdSlice for those of one Service, or with no name for all.
func (s *scope) holdSlices(service string) {
	if !s.tunnel().WireGuard() {
		for name := range s.homeSlices {
			replace(s, s.homeSlices, name, nil)
		}
		return
	}
	for _, slice := range s.home.Slices().In(s.n.Home) {
		if service == "" || serviceOf(slice) == service {
			s.holdSlice(slice.Name, slice)
		}
	}
}

// holdSlice decides whether a home slice, which is nil once gone, has a copy, under the scope's lock.
func (s *scope) holdSlice(name string, home *discoveryv1.EndpointSlice) {
	tunnel, service := s.tunnel(), ""
	if home != nil && home.AddressType == discoveryv1.AddressTypeIPv4 && !tunnel.Down() {
		service = s.joinedAs(s.homeServices[serviceOf(home)].object)
	}
	if service == "" || tunnel == nil {
		replace(s, s.homeSlices, name, nil)
		return
	}
	// The name changes with the Service, since kube-proxy does not expect a slice to.
	replace(s, s.homeSlices, name, home, s.slices.hold(remote.JoinedSlicePrefix+remote.Digest(service, name), source[*discoveryv1.EndpointSlice]{
		version: func() string { return home.ResourceVersion + " " + tunnel.ResourceVersion },
		fetch: func(ctx context.Context, _ *discoveryv1.EndpointSlice) (*discoveryv1.EndpointSlice, time.Time, error) {
			err := s.home.Nodes().Wait(ctx)
			return joinedSlice(home, service, tunnel.Status.HomeRanges, s.ownNode), time.Time{}, err
		},
	}))
}

func (s *scope) sliceChanged(old, current *discoveryv1.EndpointSlice) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holdSlice(live.Either(old, current).Name, current)
}

// slicesAccounted does not wait for pods, which hold no slice that can go.
func (s *scope) slicesAccounted() bool {
	return s.informed() && (!s.tunnel().WireGuard() || s.home.Slices().Synced())
}

// joinedSlice returns a home slice as offloaded pods reach it, or nil if that leaves nothing. The remote's own
// controller lists the pods of our nodes.
func joinedSlice(home *discoveryv1.EndpointSlice, service string, ranges v1alpha1.Mappings, ownNode func(string) bool) *discoveryv1.EndpointSlice {
	var endpoints []discoveryv1.Endpoint
	for _, endpoint := range home.Endpoints {
		if len(endpoint.Addresses) == 0 || endpoint.NodeName != nil && ownNode(*endpoint.NodeName) {
			continue
		}
		ip, _ := netip.ParseAddr(endpoint.Addresses[0]) // only the first has a meaning; an invalid one is in no range
		if seen, mapped := ranges.Seen(ip); mapped {
			endpoints = append(endpoints, discoveryv1.Endpoint{Addresses: []string{seen.String()}, Conditions: endpoint.Conditions})
		}
	}
	if endpoints == nil {
		return nil
	}
	return &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{
			discoveryv1.LabelServiceName: service, discoveryv1.LabelManagedBy: remote.SliceManager, v1alpha1.LabelJoined: "true",
		}},
		AddressType: discoveryv1.AddressTypeIPv4, Ports: home.Ports, Endpoints: endpoints,
	}
}
