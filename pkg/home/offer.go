package home

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
)

// UpdateOffer applies change to the named offer, and writes its finalizers and status where they differ.
func (h *Cluster) UpdateOffer(ctx context.Context, name string, change func(*v1alpha1.ResourceOffer)) error {
	offer := h.Offer(name)
	return retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		if offer == nil {
			if offer, err = h.API.Offers.Get(ctx, name, metav1.GetOptions{}); err != nil {
				return err
			}
		}
		old, changed := offer, offer.DeepCopy()
		offer = nil // a retry reads it live
		change(changed)
		if !equality.Semantic.DeepEqual(old.Status, changed.Status) {
			if old, err = h.API.Offers.UpdateStatus(ctx, changed, metav1.UpdateOptions{}); err != nil {
				return err
			}
			changed.ResourceVersion = old.ResourceVersion
			h.Offers().Put(old)
		}
		if !equality.Semantic.DeepEqual(old.Finalizers, changed.Finalizers) {
			if old, err = h.API.Offers.Update(ctx, changed, metav1.UpdateOptions{}); err != nil {
				return err
			}
			h.Offers().Put(old)
		}
		return nil
	})
}

// OfferReference names an offer in an event.
func (h *Cluster) OfferReference(name string, uid types.UID) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: v1alpha1.GroupVersion.String(), Kind: "ResourceOffer", Namespace: h.Namespace, Name: name, UID: uid}
}
