// Package storage gives home claims remote volumes.
//
// A home volume is only a record of a remote claim. That claim has no owner and is deleted in one place, when the user
// has deleted the home claim under the reclaim policy Delete.
package storage

import (
	"cmp"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/remote"
)

// record is what a home volume says of its remote claim. It is stored, in the volume's CSI source.
type record struct {
	peering, namespace, claim string
	// borrowed is whether the claim is the lender's.
	borrowed bool
}

// recordOf reports false for a volume that is not Peerlet's.
func recordOf(volume *corev1.PersistentVolume) (record, bool) {
	if volume == nil || volume.Spec.CSI == nil || volume.Spec.CSI.Driver != v1alpha1.Provisioner {
		return record{}, false
	}
	stored := volume.Spec.CSI.VolumeAttributes
	return record{stored["peering"], stored["namespace"], stored["claim"], stored["borrowed"] != "false"}, true
}

// Peering returns the peering that holds a volume's data, or nothing if the volume is not Peerlet's.
func Peering(volume *corev1.PersistentVolume) string {
	r, _ := recordOf(volume)
	return r.peering
}

const volumePrefix = "peerlet-"

func volumeName(claim *corev1.PersistentVolumeClaim) string { return volumePrefix + string(claim.UID) }

// firstClaim returns the UID of the claim that a volume was made for. A retained one may since have been bound to another.
func firstClaim(volume *corev1.PersistentVolume) types.UID {
	return types.UID(strings.TrimPrefix(volume.Spec.CSI.VolumeHandle, volumePrefix))
}

// remoteName has the UID in it, so that a new claim never gets the retained data of an earlier namesake.
func remoteName(claim *corev1.PersistentVolumeClaim) string {
	const digest = 8
	name := claim.Name[:min(len(claim.Name), validation.DNS1123LabelMaxLength-digest-1)]
	return strings.TrimRight(name, "-.") + "-" + remote.Digest(string(claim.UID))[:digest]
}

func remoteClaim(claim *corev1.PersistentVolumeClaim, n *remote.Namespace, class string) *corev1.PersistentVolumeClaim {
	twin := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: remoteName(claim), Labels: n.Labels, Annotations: map[string]string{v1alpha1.AnnotationHomeUID: string(claim.UID)}},
		Spec:       corev1.PersistentVolumeClaimSpec{AccessModes: claim.Spec.AccessModes, Resources: claim.Spec.Resources, VolumeMode: claim.Spec.VolumeMode},
	}
	if class != "" {
		twin.Spec.StorageClassName = &class
	}
	return twin
}

// unsupported names what a claim asks for that would otherwise be dropped.
func unsupported(claim *corev1.PersistentVolumeClaim) string {
	switch spec := &claim.Spec; {
	case spec.DataSource != nil || spec.DataSourceRef != nil:
		return "dataSource"
	case spec.Selector != nil:
		return "selector"
	case spec.VolumeAttributesClassName != nil:
		return "volumeAttributesClassName"
	}
	return ""
}

func homeVolume(claim *corev1.PersistentVolumeClaim, r record, node string, policy *corev1.PersistentVolumeReclaimPolicy) *corev1.PersistentVolume {
	in := func(key string, values ...string) corev1.NodeSelectorRequirement {
		return corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}
	}
	where := []corev1.NodeSelectorRequirement{in(v1alpha1.LabelPeering, r.peering)}
	if node != r.peering && !r.borrowed { // where the lender's volume is, only the user knows
		// The remote volume may be tied to the group's zone or host. The ungrouped node covers every group.
		where = append(where, in(corev1.LabelHostname, node, r.peering))
	}
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name: volumeName(claim), Labels: map[string]string{v1alpha1.LabelPeering: r.peering},
			Annotations: map[string]string{volumehelpers.AnnDynamicallyProvisioned: v1alpha1.Provisioner},
		},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:    corev1.ResourceList{corev1.ResourceStorage: *claim.Spec.Resources.Requests.Storage()},
			AccessModes: claim.Spec.AccessModes, VolumeMode: claim.Spec.VolumeMode, StorageClassName: volumehelpers.GetPersistentVolumeClaimClass(claim),
			PersistentVolumeReclaimPolicy: *cmp.Or(policy, new(corev1.PersistentVolumeReclaimDelete)),
			ClaimRef:                      &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			NodeAffinity:                  &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: where}}}},
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{
				Driver: v1alpha1.Provisioner, VolumeHandle: volumeName(claim),
				VolumeAttributes: map[string]string{"peering": r.peering, "namespace": r.namespace, "claim": r.claim, "borrowed": strconv.FormatBool(r.borrowed)},
			}},
		},
	}
}
