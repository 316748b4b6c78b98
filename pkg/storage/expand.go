package storage

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// expand asks the remote for more, and reports the new size at home once the remote has it.
func (p *provisioner) expand(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	volume, wanted := p.home.Volumes().Get("", claim.Spec.VolumeName), claim.Spec.Resources.Requests.Storage()
	stored, _ := recordOf(volume)
	if stored.peering != p.remote.Origin.Peering || claim.Status.Phase != corev1.ClaimBound || wanted.Cmp(*claim.Status.Capacity.Storage()) <= 0 {
		return nil
	}
	if stored.borrowed {
		return errors.New("the remote claim is the lender's, so Peerlet does not resize it")
	}
	p.follow(claim.Namespace)
	twin, err := p.own(ctx, stored, firstClaim(volume))
	if err == nil && wanted.Cmp(*twin.Spec.Resources.Requests.Storage()) > 0 {
		twin.Spec.Resources.Requests[corev1.ResourceStorage] = *wanted
		twin, err = p.remote.CoreV1().PersistentVolumeClaims(stored.namespace).Update(ctx, twin, metav1.UpdateOptions{})
	}
	if err != nil || wanted.Cmp(*twin.Status.Capacity.Storage()) > 0 {
		return err
	}
	volume, claim = volume.DeepCopy(), claim.DeepCopy()
	volume.Spec.Capacity, claim.Status.Capacity = twin.Status.Capacity, twin.Status.Capacity
	if _, err := p.home.CoreV1().PersistentVolumes().Update(ctx, volume, metav1.UpdateOptions{}); err != nil {
		return err
	}
	_, err = p.home.CoreV1().PersistentVolumeClaims(claim.Namespace).UpdateStatus(ctx, claim, metav1.UpdateOptions{})
	return err
}

// follow has a namespace's claims looked at again when their remote ones change.
func (p *provisioner) follow(namespace string) {
	n := p.remote.Lookup(namespace)
	if _, known := p.followed.LoadOrStore(n, true); known || n == nil {
		return
	}
	n.Claims().Subscribe(p.lifetime, func(_, twin *corev1.PersistentVolumeClaim) {
		for _, claim := range p.home.Claims().In(namespace) {
			if stored, _ := recordOf(p.home.Volumes().Get("", claim.Spec.VolumeName)); twin != nil && stored.claim == twin.Name {
				p.queue.Add(types.NamespacedName{Namespace: namespace, Name: claim.Name})
			}
		}
	})
}
