package podreflector

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
)

// mark records that a create may follow, and lets the pod outlast an outage.
func (j *job) mark(ctx context.Context, offer *v1alpha1.ResourceOffer) error {
	part := &corev1.Pod{ObjectMeta: j.home.ObjectMeta, Spec: corev1.PodSpec{Tolerations: j.home.Spec.Tolerations}} // a whole pod is slow to compare
	written, err := patch(ctx, j.Home.CoreV1().Pods(j.key.Namespace), part, marked(part, j.n.Pods.Version(), offer.Spec.OutageTolerance))
	if err == nil {
		j.home = written
		j.Pods.Put(written)
	}
	return err
}

// defaultToleration is what the API server gives a pod that says nothing of failing nodes, in seconds.
const defaultToleration = 300

func marked(home *corev1.Pod, version string, tolerance *metav1.Duration) *corev1.Pod {
	pod := *home
	pod.Annotations, pod.Spec.Tolerations = maps.Clone(home.Annotations), slices.Clone(home.Spec.Tolerations)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, v1alpha1.AnnotationAttempt, string(home.UID)+"/"+version)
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

// checkPast replays the remote's changes to this pod name since the mark. Only a whole and empty replay shows that
// the create did not land: the copy may have run and been deleted since.
func (j *job) checkPast(ctx context.Context) error {
	version, _ := attempt(j.home)
	if j.past = mayHaveLanded; j.n == nil || version == "" {
		return nil
	}
	const window = time.Second
	started := time.Now()
	replay, err := j.Remote.CoreV1().Pods(j.n.Name).Watch(ctx, metav1.ListOptions{
		FieldSelector: live.Named(j.key.Name).Fields, ResourceVersion: version, TimeoutSeconds: new(int64(window.Seconds())),
	})
	if err == nil {
		defer replay.Stop()
		for event := range replay.ResultChan() {
			if twin, ok := event.Object.(*corev1.Pod); !ok {
				err = apierrors.FromObject(event.Object)
			} else if remote.HomeUID(twin) == j.home.UID {
				j.trace = j.saw(twin, event.Type == watch.Deleted)
			}
		}
	}
	switch {
	case j.last != nil:
		j.remoteChecked = false // it may have landed since the last read
		return nil
	case apierrors.IsResourceExpired(err), apierrors.IsGone(err), apierrors.IsBadRequest(err), apierrors.IsInvalid(err):
		return nil
	case err != nil:
		return err
	case time.Since(started) < window || ctx.Err() != nil:
		return fmt.Errorf("the remote cluster's history of pod %s broke off", j.key.Name)
	}
	j.past = notLanded
	return nil
}
