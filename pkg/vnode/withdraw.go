package vnode

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/nodeprovider"
	"peerlet.dev/peerlet/pkg/remote"
)

// Withdraw removes what a drained and stopped node made remotely, and then the Node. It returns the remote namespaces
// that it leaves, and can be called again.
func Withdraw(ctx context.Context, h *home.Cluster, r *remote.Cluster) (left []string, err error) {
	if left, err = r.Purge(ctx); err != nil {
		return nil, err
	}
	return left, DeleteNode(ctx, h, r.Origin.Peering)
}

// DeleteNode deletes the named node if it is a virtual node of ours.
func DeleteNode(ctx context.Context, h *home.Cluster, name string) error {
	nodes := h.CoreV1().Nodes()
	node, err := nodes.Get(ctx, name, metav1.GetOptions{})
	if err != nil || nodeprovider.CheckOurs(node, h.Namespace) != nil {
		return cluster.IgnoreNotFound(err)
	}
	if i := slices.Index(node.Finalizers, v1alpha1.Finalizer); i >= 0 {
		node.Finalizers = slices.Delete(node.Finalizers, i, i+1)
		if _, err := nodes.Update(ctx, node, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	return cluster.IgnoreNotFound(nodes.Delete(ctx, node.Name, *metav1.NewPreconditionDeleteOptions(string(node.UID))))
}
