package vnode

import (
	"context"

	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/remote"
)

// Withdraw removes what drained and stopped nodes made remotely, and then the Nodes. It returns the remote namespaces
// that it leaves, and can be called again.
func Withdraw(ctx context.Context, h *home.Cluster, r *remote.Cluster) (left []string, err error) {
	if left, err = r.Purge(ctx); err != nil {
		return nil, err
	}
	for _, node := range h.NodesOf(r.Origin.Peering) {
		if err := h.DeleteNode(ctx, r.Origin.Peering, node.Name); err != nil {
			return nil, err
		}
	}
	return left, nil
}
