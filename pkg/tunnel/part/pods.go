package part

import (
	"context"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
)

// Pod is what routing needs of a pod.
type Pod struct {
	live.Stamp
	Place
}

// Place is the part of a Pod that matters when it changes.
type Place struct {
	// IP is zero before the pod has one, and once it may have gone to another pod.
	IP   netip.Addr
	Node string
	// Part is set for the pods of this tunnel.
	Part        string
	HostNetwork bool
	// Yields is set for a pod that is ending, and for a gateway that is not running.
	Yields  bool
	Created int64
}

// Supersedes reports whether p rather than the other, which may be nil, has an address or a role that both claim.
func (p *Pod) Supersedes(other *Pod) bool {
	if other == nil || p.Yields != other.Yields {
		return other == nil || other.Yields
	}
	return p.Created > other.Created || p.Created == other.Created && p.GetName() > other.GetName()
}

// Ours selects what carries the peering's label. Any tenant can copy that, so the namespace must be checked too.
func (p *Part) Ours() live.Filter { return live.Filter{Labels: v1alpha1.LabelOrigin + "=" + p.Origin} }

// WatchPods caches the pods that match in a namespace, or in all, and calls changed when the Place of one does.
func (p *Part) WatchPods(ctx context.Context, namespace string, filter live.Filter, changed func()) *live.Cache[*Pod] {
	pods := live.Summarise(ctx, p.CoreV1().Pods(namespace), filter, func(pod *corev1.Pod) *Pod {
		place := Place{Node: pod.Spec.NodeName, HostNetwork: pod.Spec.HostNetwork, Yields: pod.DeletionTimestamp != nil, Created: pod.CreationTimestamp.Unix()}
		if !remote.Ended(pod) {
			place.IP = cluster.PodIPv4(pod)
		}
		if pod.Namespace == p.Namespace && pod.Labels[v1alpha1.LabelOrigin] == p.Origin {
			place.Part = pod.Labels[v1alpha1.LabelTunnelPart]
			running := slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.Name == Gateway && c.Ready })
			place.Yields = place.Yields || place.Part == Gateway && !running
		}
		return &Pod{live.StampOf(pod), place}
	})
	pods.Subscribe(ctx, func(old, current *Pod) {
		if old == nil || current == nil || old.Place != current.Place {
			changed()
		}
	})
	return pods
}

// Members returns, by address, those of the pods that may use the tunnel on this side. Remotely they are the offloaded
// pods and the name servers, but none with its node's address, which other tenants share.
func (c *Config) Members(pods []*Pod) map[netip.Addr]*Pod {
	members := make(map[netip.Addr]*Pod, len(pods))
	for _, pod := range pods {
		_, offloaded := c.Peer.Real(pod.IP)
		allowed := c.Home && !offloaded || !c.Home && !pod.HostNetwork && (c.Namespaces[pod.GetNamespace()] != "" || pod.Part == DNS)
		if allowed && pod.IP.IsValid() && pod.Supersedes(members[pod.IP]) {
			members[pod.IP] = pod
		}
	}
	return members
}
