package podreflector

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
)

// A kubelet cuts a pod's resolver down to these, and an API server refuses more.
const maxNameservers, maxSearches, maxSearchLength = 3, 32, 2048

// nameServer returns the tunnel's name server if a new pod is to use it, or an error while the pod must wait for that.
func nameServer(home *corev1.Pod, tunnel *v1alpha1.TunnelEndpoint) (*v1alpha1.DNS, error) {
	if !tunnel.WireGuard() || home.Spec.HostNetwork || home.Spec.DNSPolicy != corev1.DNSClusterFirst && home.Spec.DNSPolicy != corev1.DNSClusterFirstWithHostNet {
		return nil, nil
	}
	if dns := &tunnel.Status.DNS; dns.Address != "" && dns.Domain != "" {
		return dns, nil
	}
	return nil, errors.New("the tunnel's name server is not there yet; see `kubectl describe tunnelendpoint -n " + tunnel.Namespace + " " + tunnel.Name + "`")
}

// resolver returns what a home kubelet would put into the pod's resolv.conf, but with the tunnel's name server.
func resolver(home *corev1.Pod, dns *v1alpha1.DNS) *corev1.PodDNSConfig {
	own := cmp.Or(home.Spec.DNSConfig.DeepCopy(), &corev1.PodDNSConfig{})
	config := &corev1.PodDNSConfig{
		Nameservers: extended([]string{dns.Address}, own.Nameservers, maxNameservers),
		Searches:    extended([]string{home.Namespace + ".svc." + dns.Domain, "svc." + dns.Domain, dns.Domain}, own.Searches, maxSearches),
		Options:     own.Options,
	}
	for len(strings.Join(config.Searches, " ")) > maxSearchLength {
		config.Searches = config.Searches[:len(config.Searches)-1]
	}
	if !slices.ContainsFunc(own.Options, func(option corev1.PodDNSConfigOption) bool { return option.Name == "ndots" }) {
		config.Options = append(config.Options, corev1.PodDNSConfigOption{Name: "ndots", Value: new("5")})
	}
	return config
}

func extended(list, more []string, limit int) []string {
	for _, item := range more {
		if len(list) < limit && !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
