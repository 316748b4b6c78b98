package reflector

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"peerlet.dev/peerlet/pkg/remote"
)

const (
	apiName  = "kubernetes"
	apiSlice = "peerlet-home-api"
	// resolvePeriod is how often an API server's name is looked up again. A cloud's load balancer moves.
	resolvePeriod = time.Minute
)

// These ConfigMaps hold the variables that lead a container to the home API server: straight, or by the tunnel's name
// server, which works behind NAT too. In each container they would cost the remote API server more than the rest of a small pod.
const (
	APIVariables       = "peerlet-api"
	TunnelAPIVariables = "peerlet-api-tunnel"
)

// Address is a host and port.
type Address struct {
	Host string
	Port uint16
}

// ParseAddress reads HOST:PORT.
func ParseAddress(text string) (Address, error) {
	host, port, splitErr := net.SplitHostPort(text)
	number, portErr := strconv.ParseUint(port, 10, 16)
	if splitErr != nil || portErr != nil || number == 0 || net.ParseIP(host) == nil && len(validation.IsDNS1123Subdomain(host)) > 0 {
		return Address{}, fmt.Errorf("%q is not HOST:PORT, such as api.example.com:6443", text)
	}
	return Address{host, uint16(number)}, nil
}

// variables is the source of a ConfigMap that overrides the remote kubelet's links to its own API server.
func variables(api Address) source[*corev1.ConfigMap] {
	return source[*corev1.ConfigMap]{constant, func(context.Context, *corev1.ConfigMap) (*corev1.ConfigMap, time.Time, error) {
		port := strconv.Itoa(int(api.Port))
		url := "tcp://" + net.JoinHostPort(api.Host, port)
		return &corev1.ConfigMap{Data: map[string]string{
			"KUBERNETES_SERVICE_HOST": api.Host, "KUBERNETES_SERVICE_PORT": port, "KUBERNETES_SERVICE_PORT_HTTPS": port,
			"KUBERNETES_PORT": url, "KUBERNETES_PORT_443_TCP": url, "KUBERNETES_PORT_443_TCP_ADDR": api.Host, "KUBERNETES_PORT_443_TCP_PORT": port,
		}}, time.Time{}, nil
	}}
}

func (s *scope) apiService() string { return remote.APIService(s.n.Name) }

// holdAPI holds the way to the home API server. A pinned name cannot change the port, so kubernetes.default needs a Service.
func (s *scope) holdAPI() []key {
	const port = "https"
	service := func(context.Context, *corev1.Service) (*corev1.Service, time.Time, error) {
		return &corev1.Service{Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeClusterIP, SessionAffinity: corev1.ServiceAffinityNone, InternalTrafficPolicy: new(corev1.ServiceInternalTrafficPolicyCluster),
			Ports: []corev1.ServicePort{{Name: port, Protocol: corev1.ProtocolTCP, Port: 443, TargetPort: intstr.FromInt32(int32(s.api.Port))}},
		}}, time.Time{}, nil
	}
	slice := func(ctx context.Context, _ *discoveryv1.EndpointSlice) (want *discoveryv1.EndpointSlice, renew time.Time, err error) {
		ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", s.api.Host)
		if err != nil {
			return nil, renew, err
		}
		if net.ParseIP(s.api.Host) == nil {
			renew = time.Now().Add(resolvePeriod)
		}
		want = &discoveryv1.EndpointSlice{
			ObjectMeta:  metav1.ObjectMeta{Labels: map[string]string{discoveryv1.LabelServiceName: s.apiService(), discoveryv1.LabelManagedBy: remote.SliceManager}},
			AddressType: discoveryv1.AddressTypeIPv6,
			Ports:       []discoveryv1.EndpointPort{{Name: new(port), Protocol: new(corev1.ProtocolTCP), Port: new(int32(s.api.Port))}},
		}
		slices.SortFunc(ips, func(a, b netip.Addr) int { return a.Unmap().Compare(b.Unmap()) }) // IPv4 first
		for _, ip := range ips {
			if ip = ip.Unmap(); ip.Is4() {
				want.AddressType = discoveryv1.AddressTypeIPv4
			}
			if ip.Is4() == (want.AddressType == discoveryv1.AddressTypeIPv4) {
				want.Endpoints = append(want.Endpoints, discoveryv1.Endpoint{Addresses: []string{ip.String()}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}})
			}
		}
		return want, renew, nil
	}
	keys := []key{
		s.configMaps.hold(APIVariables, variables(s.api)),
		s.services.hold(s.apiService(), source[*corev1.Service]{constant, service}),
		s.slices.hold(apiSlice, source[*discoveryv1.EndpointSlice]{constant, slice}),
	}
	if s.tunnel().WireGuard() {
		keys = append(keys, s.configMaps.hold(TunnelAPIVariables, variables(Address{"kubernetes.default.svc", 443})))
	}
	return keys
}

func mergeSlice(into, want *discoveryv1.EndpointSlice) bool {
	into.Endpoints, into.Ports = want.Endpoints, want.Ports
	return into.AddressType == want.AddressType
}
