package home

import (
	"context"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/live"
)

// Pod is what a NetworkPolicy can tell of a pod.
type Pod struct {
	live.Stamp
	Labels labels.Set
	// IP is its IPv4 address, and invalid without one.
	IP          netip.Addr
	Node        string
	HostNetwork bool
}

func summarise(pod *corev1.Pod) *Pod {
	return &Pod{Stamp: live.StampOf(pod), Labels: pod.Labels, Node: pod.Spec.NodeName, HostNetwork: pod.Spec.HostNetwork, IP: cluster.PodIPv4(pod)}
}

// WatchPods caches the pods of one node until ctx ends. The API server indexes this watch, as it does a kubelet's, so
// the rest of the cluster's pods cost nothing.
func (h *Cluster) WatchPods(ctx context.Context, node string) *live.Cache[*corev1.Pod] {
	return live.Watch[*corev1.Pod](ctx, h.CoreV1().Pods(""), live.Filter{Fields: fields.OneTermEqualSelector("spec.nodeName", node).String()})
}

// ForceDelete removes a pod without waiting for its node. It spares a later pod of the same name.
func (h *Cluster) ForceDelete(ctx context.Context, pod *corev1.Pod) error {
	return cluster.IgnoreNotFound(h.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID)),
	}))
}
