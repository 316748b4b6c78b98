package part

import (
	"cmp"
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
	// Part and Ready are set only for the pods of this tunnel.
	Part                string
	Ready               bool
	HostNetwork, Ending bool
	Created             int64
}

// Summarise returns what matters of a pod to the tunnel of an origin whose parts are in the namespace.
func Summarise(pod *corev1.Pod, namespace, origin string) *Pod {
	place := Place{Node: pod.Spec.NodeName, HostNetwork: pod.Spec.HostNetwork, Ending: pod.DeletionTimestamp != nil, Created: pod.CreationTimestamp.Unix()}
	if !remote.Ended(pod) {
		place.IP = cluster.PodIPv4(pod)
	}
	if pod.Namespace == namespace && pod.Labels[v1alpha1.LabelOrigin] == origin {
		place.Part = pod.Labels[v1alpha1.LabelTunnelPart]
		place.Ready = slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
	}
	return &Pod{live.StampOf(pod), place}
}

// Compare puts first the pod that has an address or a role that both claim: one that serves, and then the newer. So the
// operator and the agents take the same pod for the gateway.
func (p *Pod) Compare(other *Pod) int {
	return cmp.Or(cmp.Compare(p.standing(), other.standing()), cmp.Compare(other.Created, p.Created), cmp.Compare(other.GetName(), p.GetName()))
}

func (p *Pod) standing() int {
	const serves, yields = 0, 1
	if p.Ending || p.Part == v1alpha1.PartGateway && !p.Ready {
		return yields
	}
	return serves
}

// Supersedes reports whether p comes before the other, which may be nil.
func (p *Pod) Supersedes(other *Pod) bool { return other == nil || p.Compare(other) < 0 }

// Ours selects what carries an origin's label. Any tenant can copy that, so the namespace must be checked too.
func Ours(origin string) live.Filter { return live.Filter{Labels: v1alpha1.LabelOrigin + "=" + origin} }

// WatchPods caches the pods that match in a namespace, or in all, and calls changed when the Place of one does.
func (p *Part) WatchPods(ctx context.Context, namespace string, filter live.Filter, changed func()) *live.Cache[*Pod] {
	pods := live.Summarise(ctx, p.CoreV1().Pods(namespace), filter, func(pod *corev1.Pod) *Pod { return Summarise(pod, p.Namespace, p.Origin) })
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
		allowed := c.Home && !offloaded || !c.Home && !pod.HostNetwork && (c.Namespaces[pod.GetNamespace()] != "" || pod.Part == v1alpha1.PartDNS)
		if allowed && pod.IP.IsValid() && pod.Supersedes(members[pod.IP]) {
			members[pod.IP] = pod
		}
	}
	return members
}
