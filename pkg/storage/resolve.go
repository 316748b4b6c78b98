package storage

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
)

// Ours reports whether Peerlet provisions the named class.
func Ours(h *home.Cluster, class string) bool {
	found := h.Classes().Get("", class)
	return found != nil && found.Provisioner == v1alpha1.Provisioner
}

// Resolve returns the remote claim behind each of a pod's claims, by the volume's name, or why the pod is refused.
func Resolve(ctx context.Context, h *home.Cluster, r *remote.Cluster, n *remote.Namespace, pod *corev1.Pod) (claims map[string]string, refusal string, err error) {
	for _, volume := range pod.Spec.Volumes {
		var name string
		switch {
		case volume.PersistentVolumeClaim != nil:
			name = volume.PersistentVolumeClaim.ClaimName
		case volume.Ephemeral != nil:
			name = ephemeral.VolumeClaimName(pod, &volume)
		default:
			continue
		}
		if err := live.Wait(ctx, h.Claims(), h.Volumes(), h.Classes()); err != nil {
			return nil, "", err
		}
		claim := h.Claims().Get(pod.Namespace, name)
		if claim == nil {
			return nil, "", fmt.Errorf("there is no claim %s yet", name)
		}
		if err := ephemeral.VolumeIsForPod(pod, claim); volume.Ephemeral != nil && err != nil {
			return nil, "", err
		}
		bound, ours := h.Volumes().Get("", claim.Spec.VolumeName), Ours(h, volumehelpers.GetPersistentVolumeClaimClass(claim))
		stored, recorded := recordOf(bound)
		switch {
		case !recorded && !ours:
			return nil, fmt.Sprintf("volume %q is claim %s, whose storage is in this cluster; give offloaded pods claims of the class %s", volume.Name, name, v1alpha1.StorageClass), nil
		case !recorded || bound.Spec.ClaimRef == nil || bound.Spec.ClaimRef.UID != claim.UID:
			return nil, "", fmt.Errorf("claim %s is not bound yet; it binds when the scheduler places its first pod, so not for a pod with nodeName", name)
		case stored.peering != r.Origin.Peering:
			return nil, fmt.Sprintf("the data of claim %s is with peer %s", name, stored.peering), nil
		case stored.namespace != n.Name:
			return nil, fmt.Sprintf("the data of claim %s is in remote namespace %s; name that in the offer's namespaceMap", name, stored.namespace), nil
		}
		// A missing claim is never made again: the pod would start on an empty volume as if it were its own.
		if n.Claims().Get(n.Name, stored.claim) == nil {
			if _, err := r.CoreV1().PersistentVolumeClaims(n.Name).Get(ctx, stored.claim, metav1.GetOptions{}); err != nil {
				return nil, "", fmt.Errorf("the remote claim behind %s: %w", name, err)
			}
		}
		if claims == nil {
			claims = map[string]string{}
		}
		claims[volume.Name] = stored.claim
	}
	return claims, "", nil
}
