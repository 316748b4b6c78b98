package remote

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
)

// HomeUID returns the UID of the home pod that a remote pod is the copy of.
func HomeUID(pod *corev1.Pod) types.UID {
	return types.UID(pod.Annotations[v1alpha1.AnnotationHomeUID])
}

// NodeOf returns the virtual node of a remote pod.
func NodeOf(pod *corev1.Pod) string { return pod.Annotations[v1alpha1.AnnotationNode] }

// TunnelDNS reports whether a remote pod resolves names through the tunnel's name server.
func TunnelDNS(pod *corev1.Pod) bool { return pod.Annotations[v1alpha1.AnnotationTunnelDNS] != "" }

// Ended reports whether a pod's phase is terminal.
func Ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// NodeBound reports whether a pod is a DaemonSet's or a static one. Those are never offloaded, and not evicted.
func NodeBound(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == "DaemonSet" || metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey)
}
