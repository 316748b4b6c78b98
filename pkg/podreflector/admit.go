package podreflector

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/remote"
)

// Asked reports whether a pod tolerates the virtual nodes' taint by its key. Tolerating everything is not consent.
func Asked(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.Key == v1alpha1.TaintKey })
}

// Refusal says why a pod may not leave home, or cannot run faithfully elsewhere. It is empty if the pod can go.
func Refusal(pod *corev1.Pod, namespace *corev1.Namespace, offer *v1alpha1.ResourceOfferSpec) string {
	asked := slices.Contains(v1alpha1.OffloadPolicies(), namespace.Labels[v1alpha1.LabelOffload]) || Asked(pod)
	switch class, lenders := ptr.Deref(pod.Spec.RuntimeClassName, ""), offer.PodDefaults.RuntimeClassName; {
	case remote.NodeBound(pod):
		return "DaemonSet and static pods are never offloaded; keep this one off virtual nodes with a node affinity for `type NotIn [virtual-kubelet]`"
	case !asked:
		return fmt.Sprintf("the pod has not asked to leave this cluster; give it a toleration with the key %s, or run `kubectl label namespace %s %s=allow`",
			v1alpha1.TaintKey, namespace.Name, v1alpha1.LabelOffload)
	case len(pod.Spec.ResourceClaims) > 0:
		return "resourceClaims name devices of this cluster, and cannot be offloaded"
	case class != "" && lenders != "" && class != lenders:
		return fmt.Sprintf("the pod asks for runtime class %q, but the offer's podDefaults require %q", class, lenders)
	}
	if excluded := offer.Excludes(namespace); excluded != "" {
		return excluded
	}
	for _, volume := range pod.Spec.Volumes {
		if kind := homeOnly(volume.VolumeSource); kind != "" {
			return fmt.Sprintf("volume %q (%s) is storage or an identity of this cluster, which the remote cluster cannot mount", volume.Name, kind)
		}
	}
	return ""
}

// homeOnly names the kind of a volume that would mean something else, or nothing, in another cluster.
func homeOnly(volume corev1.VolumeSource) string {
	if volume.Projected != nil {
		for _, source := range volume.Projected.Sources {
			source.ConfigMap, source.Secret, source.DownwardAPI, source.ServiceAccountToken = nil, nil, nil, nil
			if kind := firstSet(reflect.ValueOf(source)); kind != "" {
				return kind
			}
		}
	}
	// A host path is a path on whichever node runs the pod, and the remote's Pod Security level judges it.
	volume.EmptyDir, volume.ConfigMap, volume.Secret, volume.DownwardAPI, volume.Projected, volume.Image, volume.HostPath = nil, nil, nil, nil, nil, nil, nil
	volume.PersistentVolumeClaim, volume.Ephemeral = nil, nil // judged by their class
	return firstSet(reflect.ValueOf(volume))
}

func firstSet(union reflect.Value) string {
	for i := range union.NumField() {
		if !union.Field(i).IsZero() {
			return jsonName(union.Type().Field(i))
		}
	}
	return ""
}

func jsonName(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return name
}

// refusalIn is refusal for what depends on the remote namespace.
func refusalIn(pod *corev1.Pod, n *remote.Namespace) string {
	if n.Name != n.Home && pod.Spec.Subdomain != "" && ptr.Deref(pod.Spec.SetHostnameAsFQDN, false) {
		return fmt.Sprintf("setHostnameAsFQDN would put the remote namespace %s into the hostname; use a namespace whose name is free remotely", n.Name)
	}
	return ""
}
