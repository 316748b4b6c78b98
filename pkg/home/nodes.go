package home

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
)

// ProviderID returns the provider id of a peering's virtual node, which is what makes a Node ours.
func ProviderID(namespace, peering, node string) string {
	if node == peering {
		return "peerlet://" + namespace + "/" + peering
	}
	return "peerlet://" + namespace + "/" + peering + "/" + node
}

// Owns reports whether the node is a virtual node of the peering.
func (h *Cluster) Owns(node *corev1.Node, peering string) bool {
	return node.Spec.ProviderID == ProviderID(h.Namespace, peering, node.Name)
}

// CheckOwns is Owns, with an error for a user whose node would take another's name.
func (h *Cluster) CheckOwns(node *corev1.Node, peering string) error {
	if !h.Owns(node, peering) {
		return fmt.Errorf("node %q exists and is not this peering's virtual node; choose another name with --node-name", node.Name)
	}
	return nil
}

// NodesOf returns a peering's virtual nodes from the cache, by name.
func (h *Cluster) NodesOf(peering string) []*corev1.Node {
	nodes := slices.DeleteFunc(h.Nodes().All(), func(node *corev1.Node) bool {
		return node.Labels[v1alpha1.LabelPeering] != peering || !h.Owns(node, peering)
	})
	slices.SortFunc(nodes, func(a, b *corev1.Node) int { return strings.Compare(a.Name, b.Name) })
	return nodes
}

// DeleteNode deletes the named node if it is a virtual node of the peering.
func (h *Cluster) DeleteNode(ctx context.Context, peering, name string) error {
	nodes := h.CoreV1().Nodes()
	node, err := nodes.Get(ctx, name, metav1.GetOptions{})
	if err != nil || !h.Owns(node, peering) {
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
