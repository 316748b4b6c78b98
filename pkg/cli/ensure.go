package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
)

// withFlags returns the offer as the command line would have it. Without one to start from, it is a new one.
func (o *options) withFlags(offer *v1alpha1.ResourceOffer) *v1alpha1.ResourceOffer {
	offer = cmp.Or(offer.DeepCopy(), &v1alpha1.ResourceOffer{ObjectMeta: metav1.ObjectMeta{Namespace: o.namespace, Name: o.nodeName}})
	for _, pair := range o.remoteNamespaces {
		if offer.Spec.NamespaceMap == nil {
			offer.Spec.NamespaceMap = map[string]v1alpha1.NamespaceName{}
		}
		homeName, remoteName, _ := strings.Cut(pair, "=")
		// A remote namespace serves one home namespace, so this replaces any other, such as a typing mistake.
		maps.DeleteFunc(offer.Spec.NamespaceMap, func(_ string, name v1alpha1.NamespaceName) bool { return string(name) == remoteName })
		offer.Spec.NamespaceMap[homeName] = v1alpha1.NamespaceName(remoteName)
	}
	return offer
}

// ensurePeering makes the offer and its tunnel exist with what the flags say, and leaves the rest of them alone. The
// Secret may be nil.
func (o *options) ensurePeering(ctx context.Context, h *home.Cluster, secret *v1alpha1.SecretKey) (offer *v1alpha1.ResourceOffer, err error) {
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	err = retry.OnError(retry.DefaultRetry, raced, func() error {
		existing, err := findOffer(ctx, h, o.nodeName)
		if err != nil {
			return err
		}
		offer = o.withFlags(existing)
		offer.Spec.KubeconfigSecret = cmp.Or(secret, offer.Spec.KubeconfigSecret)
		if existing == nil {
			offer, err = h.API.Offers.Create(ctx, offer, metav1.CreateOptions{})
		} else if !equality.Semantic.DeepEqual(existing.Spec, offer.Spec) {
			offer, err = h.API.Offers.Update(ctx, offer, metav1.UpdateOptions{})
		}
		return err
	})
	if err != nil || o.network == "" || offer.Withdrawing(time.Now()) {
		return offer, err
	}
	return offer, o.ensureTunnel(ctx, h)
}

// newTunnel returns the tunnel that --network asks for, with no backend if that is none.
func (o *options) newTunnel() *v1alpha1.TunnelEndpoint {
	backend := map[string]v1alpha1.Backend{"routed": v1alpha1.BackendRouted, "wireguard": v1alpha1.BackendWireGuard}[o.network]
	return &v1alpha1.TunnelEndpoint{ObjectMeta: metav1.ObjectMeta{Namespace: o.namespace, Name: o.nodeName}, Spec: v1alpha1.TunnelEndpointSpec{Backend: backend}}
}

func (o *options) ensureTunnel(ctx context.Context, h *home.Cluster) error {
	want := o.newTunnel()
	if o.network == "none" {
		return cluster.IgnoreNotFound(h.API.Tunnels.Delete(ctx, want.Name, metav1.DeleteOptions{}))
	}
	tunnel, err := h.API.Tunnels.Create(ctx, want, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		tunnel, err = h.API.Tunnels.Get(ctx, want.Name, metav1.GetOptions{})
	}
	switch {
	case err != nil:
		return err
	case tunnel.Spec.Backend != want.Spec.Backend:
		return fmt.Errorf("TunnelEndpoint %s has backend %s; delete it, or leave out --network", want.Name, tunnel.Spec.Backend)
	case tunnel.WireGuard() || tunnel.Status.Connection.Status != "":
		return nil // whoever wrote it knows better
	}
	tunnel.Status.Connection = v1alpha1.Connection{Status: v1alpha1.Connected, Message: "declared by --network routed"}
	if _, err = h.API.Tunnels.UpdateStatus(ctx, tunnel, metav1.UpdateOptions{}); apierrors.IsConflict(err) {
		return nil // another replica was quicker
	}
	return err
}
