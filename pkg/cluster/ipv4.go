package cluster

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"
)

// IPv4 returns the first IPv4 address among the texts, or the zero address.
func IPv4(texts ...string) netip.Addr {
	for _, text := range texts {
		if ip, _ := netip.ParseAddr(text); ip.Is4() {
			return ip
		}
	}
	return netip.Addr{}
}

// PodIPv4 returns a pod's IPv4 address, or the zero address.
func PodIPv4(pod *corev1.Pod) netip.Addr {
	for _, address := range pod.Status.PodIPs {
		if ip := IPv4(address.IP); ip.IsValid() {
			return ip
		}
	}
	return netip.Addr{}
}
