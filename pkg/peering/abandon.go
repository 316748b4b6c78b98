package peering

import (
	"cmp"
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/util/retry"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/tunnel"
	"peerlet.dev/peerlet/pkg/work"
)

// Abandon removes a peering at home and does nothing remotely, where its pods may run on. The offer must be deleted
// already, or gone. It can be called again.
func Abandon(ctx context.Context, h *home.Cluster, name string) error {
	err := h.UpdateOffer(ctx, name, func(offer *v1alpha1.ResourceOffer) { v1alpha1.Hold(offer, false) })
	if cluster.IgnoreNotFound(err) != nil {
		return err
	}
	// A leader would create the node again, until it has seen the offer go.
	leases := h.CoordinationV1().Leases(h.Namespace)
	for deadline := time.Now().Add(3 * time.Second); time.Now().Before(deadline) && work.Sleep(ctx, 100*time.Millisecond); {
		if lease, err := leases.Get(ctx, name, metav1.GetOptions{}); err != nil || ptr.Deref(lease.Spec.HolderIdentity, "") == "" {
			break
		}
	}
	if err := h.Nodes().Wait(ctx); err != nil {
		return err
	}
	for _, node := range h.NodesOf(name) {
		if err := removeNode(ctx, h, name, node.Name); err != nil {
			return err
		}
	}
	return errors.Join(h.Unpublish(ctx, name),
		cluster.IgnoreNotFound(h.API.Tunnels.Delete(ctx, name, metav1.DeleteOptions{})),
		tunnel.Abandon(ctx, h, name),
		cluster.IgnoreNotFound(leases.Delete(ctx, name, metav1.DeleteOptions{})))
}

// removeNode cordons first, so that the replacements of the pods do not land here.
func removeNode(ctx context.Context, h *home.Cluster, peering, name string) error {
	nodes, ours := h.CoreV1().Nodes(), false
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := nodes.Get(ctx, name, metav1.GetOptions{})
		if ours = err == nil && h.Owns(node, peering); ours {
			node.Spec.Unschedulable = true
			_, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
		}
		return cluster.IgnoreNotFound(err)
	})
	if err != nil || !ours {
		return err
	}
	pods, err := h.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", name).String()})
	if err != nil {
		return err
	}
	errs := make([]error, len(pods.Items))
	workqueue.ParallelizeUntil(ctx, 16, len(errs), func(i int) { errs[i] = h.ForceDelete(ctx, &pods.Items[i]) })
	if err := cmp.Or(append(errs, ctx.Err())...); err != nil {
		return err
	}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error { return h.DeleteNode(ctx, peering, name) })
}
