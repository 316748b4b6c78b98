package cli

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
)

// ensurePeering creates the offer if it is missing, and makes the tunnel match the network, if one is given.
func ensurePeering(ctx context.Context, h *home.Cluster, name, network string) error {
	offer, err := h.API.Offers.Create(ctx, &v1alpha1.ResourceOffer{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		offer, err = h.API.Offers.Get(ctx, name, metav1.GetOptions{})
	}
	if err != nil || network == "" || offer.Withdrawing(metav1.Now().Time) {
		return err
	}
	if network == "none" {
		return cluster.IgnoreNotFound(h.API.Tunnels.Delete(ctx, name, metav1.DeleteOptions{}))
	}
	tunnel := &v1alpha1.TunnelEndpoint{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.TunnelEndpointSpec{Backend: v1alpha1.BackendRouted}}
	if tunnel, err = h.API.Tunnels.Create(ctx, tunnel, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
		tunnel, err = h.API.Tunnels.Get(ctx, name, metav1.GetOptions{})
	}
	switch {
	case err != nil:
		return err
	case tunnel.Spec.Backend != v1alpha1.BackendRouted:
		return fmt.Errorf("TunnelEndpoint %s has backend %s; delete it, or leave out --network", name, tunnel.Spec.Backend)
	case tunnel.Status.Connection.Status != "":
		return nil // whoever wrote it knows better
	}
	tunnel.Status.Connection = v1alpha1.Connection{Status: v1alpha1.Connected, Message: "declared by --network routed"}
	if _, err = h.API.Tunnels.UpdateStatus(ctx, tunnel, metav1.UpdateOptions{}); apierrors.IsConflict(err) {
		return nil // another replica was quicker
	}
	return err
}
