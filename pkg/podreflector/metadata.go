package podreflector

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/reflector"
	"peerlet.dev/peerlet/pkg/remote"
)

// downwardPrefix starts the remote annotations that hold home's answers to the downward API.
const downwardPrefix = "downward." + v1alpha1.Prefix

// applyMetadata gives the twin new maps of labels and annotations: home's, the lender's defaults and ours, and those
// that others have put on it.
func applyMetadata(twin, home *corev1.Pod, to destination) {
	defaults := &to.offer.PodDefaults
	labels, labelKeys := reflector.Overlay(twin.Labels, twin.Annotations[v1alpha1.AnnotationCopiedLabels], home.Labels, defaults.Labels.Strings())
	annotations, annotationKeys := reflector.Overlay(twin.Annotations, twin.Annotations[v1alpha1.AnnotationCopiedAnnotations], home.Annotations, defaults.Annotations)
	maps.Copy(labels, to.labels)
	for key, keys := range map[string]string{v1alpha1.AnnotationCopiedLabels: labelKeys, v1alpha1.AnnotationCopiedAnnotations: annotationKeys} {
		if annotations[key] = keys; keys == "" {
			delete(annotations, key)
		}
	}
	annotations[v1alpha1.AnnotationHomeUID], annotations[v1alpha1.AnnotationNode] = string(home.UID), to.node
	reflector.Visitor{Field: func(selector *corev1.ObjectFieldSelector) {
		if value, differs := homeValue(home, to, selector.FieldPath); differs {
			annotations[downwardKey(selector.FieldPath)] = value
		}
	}}.Visit(&home.Spec)
	twin.Labels, twin.Annotations = labels, annotations
}

func downwardKey(path string) string {
	if strings.Contains(path, "[") {
		return downwardPrefix + remote.Digest(path)
	}
	return downwardPrefix + path
}

// homeValue answers the downward API as a home kubelet would, and reports whether the remote's might differ.
func homeValue(home *corev1.Pod, to destination, path string) (value string, differs bool) {
	path, key, subscripted := strings.Cut(strings.TrimSuffix(path, "']"), "['")
	fromMap := func(values map[string]string) string {
		if subscripted {
			return values[key]
		}
		var lines []string
		for _, key := range slices.Sorted(maps.Keys(values)) {
			if !reflector.Reserved(key) {
				lines = append(lines, fmt.Sprintf("%s=%q", key, values[key]))
			}
		}
		return strings.Join(lines, "\n")
	}
	switch path {
	case "metadata.labels":
		return fromMap(home.Labels), true
	case "metadata.annotations":
		return fromMap(home.Annotations), true
	case "metadata.namespace":
		return home.Namespace, true
	case "metadata.uid":
		return string(home.UID), true
	case "spec.nodeName":
		return home.Spec.NodeName, true
	case "spec.serviceAccountName":
		return home.Spec.ServiceAccountName, true
	case "status.hostIP", "status.hostIPs":
		return to.nodeIP, true
	}
	return "", false
}
