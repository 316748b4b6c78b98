package storage

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/cluster"
)

func condemned(volume *corev1.PersistentVolume) bool {
	return volume != nil && volume.Status.Phase == corev1.VolumeReleased && volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}

// reclaim is the only place where remote data is deleted, and it believes no cache.
func (p *provisioner) reclaim(ctx context.Context, volume *corev1.PersistentVolume) error {
	if !condemned(volume) {
		return nil
	}
	if err := p.remote.Usable(); err != nil {
		return err
	}
	volumes := p.home.CoreV1().PersistentVolumes()
	volume, err := volumes.Get(ctx, volume.Name, metav1.GetOptions{})
	if err != nil || !condemned(volume) {
		return cluster.IgnoreNotFound(err)
	}
	if stored, _ := recordOf(volume); !stored.borrowed {
		twin, err := p.own(ctx, stored, firstClaim(volume))
		if err == nil {
			err = p.remote.CoreV1().PersistentVolumeClaims(stored.namespace).Delete(ctx, stored.claim, *metav1.NewPreconditionDeleteOptions(string(twin.UID)))
		}
		if cluster.IgnoreNotFound(err) != nil && !errors.Is(err, errNotOurs) {
			p.home.Events().Event(volume, corev1.EventTypeWarning, "VolumeFailedDelete", cluster.OneLine(err))
			return err
		}
	}
	return cluster.IgnoreNotFound(volumes.Delete(ctx, volume.Name, *metav1.NewPreconditionDeleteOptions(string(volume.UID))))
}
