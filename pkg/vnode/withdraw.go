package vnode

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/nodeprovider"
	"peerlet.dev/peerlet/pkg/remote"
)

// Withdraw removes what drained and stopped nodes made remotely, and then the Nodes. It returns the remote namespaces
// that it leaves, and can be called again.
func Withdraw(ctx context.Context, h *home.Cluster, r *remote.Cluster) (left []string, err error) {
	if left, err = r.Purge(ctx); err != nil {
		return nil, err
	}
	for _, node := range h.NodesOf(r.Origin.Peering) {
		if err := DeleteNode(ctx, h, r.Origin.Peering, node.Name); err != nil {
			return nil, err
		}
	}
	return left, nil
}

// DeleteNode deletes the named node if it is a virtual node of the peering.
func DeleteNode(ctx context.Context, h *home.Cluster, peering, name string) error {
	nodes := h.CoreV1().Nodes()
	node, err := nodes.Get(ctx, name, metav1.GetOptions{})
	if err != nil || nodeprovider.CheckOurs(node, h.Namespace, peering) != nil {
		return cluster.IgnoreNotFound(err)
	}
	if v1alpha1.Held(node) {
		v1alpha1.Hold(node, false)
		if _, err := nodes.Update(ctx, node, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	if err := cluster.IgnoreNotFound(nodes.Delete(ctx, node.Name, *metav1.NewPreconditionDeleteOptions(string(node.UID)))); err != nil {
		return err
	}
	if cached := h.Nodes().Get("", name); cached != nil && cached.UID == node.UID {
		h.Nodes().Drop(cached) // or it would be served again
	}
	return nil
}
