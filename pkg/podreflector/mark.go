package podreflector

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
)

// mark records that a create may follow, and lets the pod outlast an outage.
func (j *job) mark(ctx context.Context, offer *v1alpha1.ResourceOffer) error {
	part := &corev1.Pod{ObjectMeta: j.home.ObjectMeta, Spec: corev1.PodSpec{Tolerations: j.home.Spec.Tolerations}} // a whole pod is slow to compare
	written, err := patch(ctx, j.Home.CoreV1().Pods(j.key.Namespace), part, marked(part, j.n.Pods.Version()+"/"+j.n.Name, offer.Spec.OutageTolerance))
	if err == nil {
		j.home = written
		j.Pods.Put(written)
	}
	return err
}

// defaultToleration is what the API server gives a pod that says nothing of failing nodes, in seconds.
const defaultToleration = 300

func marked(home *corev1.Pod, place string, tolerance *metav1.Duration) *corev1.Pod {
	pod := *home
	pod.Annotations, pod.Spec.Tolerations = maps.Clone(home.Annotations), slices.Clone(home.Spec.Tolerations)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, v1alpha1.AnnotationAttempt, string(home.UID)+"/"+place)
	var seconds *int64
	if tolerance != nil {
		seconds = new(max(defaultToleration, int64(tolerance.Seconds())))
	}
	for i, t := range pod.Spec.Tolerations {
		if (t.Key == corev1.TaintNodeNotReady || t.Key == corev1.TaintNodeUnreachable) && t.TolerationSeconds != nil && *t.TolerationSeconds == defaultToleration {
			pod.Spec.Tolerations[i].TolerationSeconds = seconds
		}
	}
	return &pod
}

func unmarked(home *corev1.Pod) *corev1.Pod {
	pod := *home
	pod.Annotations = maps.Clone(home.Annotations)
	delete(pod.Annotations, v1alpha1.AnnotationAttempt)
	return &pod
}
