package home

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
)

// APIAddress returns the host and port at which offloaded pods should reach the API server: the kubeconfig's, unless
// that means something only on this machine or in this cluster, and then the one that the server advertises.
func (h *Cluster) APIAddress(ctx context.Context) (string, error) {
	server, _, err := rest.DefaultServerUrlFor(h.Config)
	if err != nil {
		return "", err
	}
	inCluster := server.Hostname() == os.Getenv("KUBERNETES_SERVICE_HOST") || strings.HasPrefix(server.Hostname(), "kubernetes.default")
	proxied := strings.Trim(server.Path, "/") != "" || h.Config.ServerName != ""
	if !h.Loopback() && !inCluster && !proxied {
		return net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), "443")), nil
	}
	return h.Advertised(ctx)
}

// LocalIP returns this machine's address on its route to the API server. It sends no packet.
func (h *Cluster) LocalIP(ctx context.Context) (string, error) {
	address, err := h.APIAddress(ctx)
	if err != nil {
		return "", err
	}
	route, err := new(net.Dialer).DialContext(ctx, "udp", address)
	if err != nil {
		return "", err
	}
	return route.LocalAddr().(*net.UDPAddr).IP.String(), route.Close()
}

// AddressType says under which type a virtual node can publish the address without harm to this cluster.
func (h *Cluster) AddressType(ctx context.Context, ip netip.Addr) (corev1.NodeAddressType, error) {
	nodes, err := h.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: "!" + v1alpha1.LabelPeering, Limit: 100})
	if err != nil {
		return "", err
	}
	_, err = h.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(ctx, "kindnet", metav1.GetOptions{})
	if cluster.IgnoreNotFound(err) != nil {
		return "", err
	}
	kindnet := err == nil
	local, err := net.InterfaceAddrs()
	if err != nil {
		return "", err
	}
	var links []netip.Prefix
	for _, address := range local {
		if link, err := netip.ParsePrefix(address.String()); err == nil {
			links = append(links, link)
		}
	}
	return addressType(ip, links, nodes.Items, kindnet), nil
}

// addressType prefers InternalIP, which every API server dials. kind's network daemon routes a node's pod range
// through its InternalIP: it panics if that is not on its own link, and takes a node that has its address for itself.
func addressType(ip netip.Addr, links []netip.Prefix, nodes []corev1.Node, kindnet bool) corev1.NodeAddressType {
	for _, node := range nodes {
		if !kindnet && !strings.HasPrefix(node.Spec.ProviderID, "kind://") {
			continue
		}
		for _, address := range node.Status.Addresses {
			peer, err := netip.ParseAddr(address.Address)
			if err != nil || address.Type != corev1.NodeInternalIP || peer.Is4() != ip.Is4() {
				continue
			}
			onLink := slices.ContainsFunc(links, func(link netip.Prefix) bool { return link.Addr() == ip && link.Contains(peer) })
			if !onLink || peer == ip {
				return corev1.NodeExternalIP
			}
		}
	}
	return corev1.NodeInternalIP
}
