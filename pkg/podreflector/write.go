package podreflector

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/remote"
)

// write stores a pod's status and annotations if they have changed, and sends an event for a new message.
func (j *job) write(ctx context.Context, pod *corev1.Pod) error {
	old := j.home
	if equality.Semantic.DeepEqual(&pod.Status, &old.Status) && equality.Semantic.DeepEqual(pod.Annotations, old.Annotations) {
		return nil
	}
	written, err := j.Home.CoreV1().Pods(old.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	if err != nil {
		if apierrors.IsNotFound(err) {
			return nil
		}
		return fmt.Errorf("writing the status at home: %w", err)
	}
	j.home = written
	j.Pods.Put(written)
	if status := &pod.Status; status.Message != "" && status.Message != old.Status.Message && status.Reason != corev1.PodReasonUnschedulable {
		j.Events.Event(written, corev1.EventTypeWarning, eventReason(status), status.Message)
	}
	return nil
}

// explain shows why a pod cannot go on. A running pod needs nothing, and is left as it is.
func (j *job) explain(ctx context.Context, cause error) error {
	switch message := cluster.OneLine(cause); {
	case j.home == nil || remote.Ended(j.home):
		return nil
	case j.home.DeletionTimestamp != nil:
		pod := *j.home
		pod.Status.Message = "cannot go until its remote copy has: " + message
		return j.write(ctx, &pod)
	case !accepted(j.home) && j.own() == nil:
		if refusal := j.refusal(); refusal != "" {
			return j.write(ctx, waiting(j.home, reasonRefused, refusal))
		}
		return j.write(ctx, waiting(j.home, reasonWaiting, message))
	}
	return nil
}

func eventReason(status *corev1.PodStatus) string { return cmp.Or(status.Reason, "RemoteError") }

// patch sends the difference between two states of a pod, on condition that it is still in the first.
func patch(ctx context.Context, pods typedcorev1.PodInterface, old, changed *corev1.Pod, subresource ...string) (*corev1.Pod, error) {
	base := *old
	base.UID, base.ResourceVersion = "", "" // which puts them into the patch
	before, err := json.Marshal(&base)
	if err != nil {
		return nil, err
	}
	after, err := json.Marshal(changed)
	if err != nil {
		return nil, err
	}
	difference, err := strategicpatch.CreateTwoWayMergePatch(before, after, corev1.Pod{})
	if err != nil {
		return nil, err
	}
	return pods.Patch(ctx, old.Name, types.StrategicMergePatchType, difference, metav1.PatchOptions{}, subresource...)
}
