package podreflector

import (
	"context"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/remote"
)

const (
	changeRefused = "the remote cluster has not taken a change: "
	// overdue is how long after its grace period a copy is taken to be on a dead node.
	overdue = 15 * time.Second
)

// mirror sends changes to the copy, and brings its status home.
func (j *job) mirror(ctx context.Context) error {
	view := j.view()
	var refused error
	if !remote.Ended(j.twin) {
		j.Dependencies.Hold(j.home)
		// A refusal whose text differs each time would queue the pod again with each write of it.
		if strings.HasPrefix(j.home.Status.Message, changeRefused) && !j.due() {
			view.problem = j.home.Status.Message
		} else if refused = j.update(ctx); apierrors.IsConflict(refused) {
			return refused
		} else if refused != nil {
			view.problem = changeRefused + cluster.OneLine(refused)
			j.postpone(refused)
		}
	}
	state := j.twin
	if j.last != nil && remote.Ended(j.last) {
		state = j.last
	}
	if j.home.DeletionTimestamp != nil && remote.Ended(state) && len(j.home.Finalizers) == 0 {
		return refused // about to go, and nothing waits for its last status
	}
	stranded := j.stranded()
	if stranded {
		view.problem = "the remote cluster has evicted the pod, but its node there does not answer"
	}
	if err := j.write(ctx, mirrored(j.home, state, view)); err != nil {
		return err
	}
	// As on a dead node at home, the pod is deleted, so that a ReplicaSet replaces it, and stays Terminating while its
	// copy may run. One that runs to completion is left to wait, rather than be doubled.
	if stranded && j.home.Spec.RestartPolicy == corev1.RestartPolicyAlways {
		return cluster.IgnoreNotFound(j.Home.CoreV1().Pods(j.key.Namespace).Delete(ctx, j.key.Name, metav1.DeleteOptions{
			GracePeriodSeconds: new(grace(j.home)), Preconditions: metav1.NewUIDPreconditions(string(j.home.UID)),
		}))
	}
	return errors.Join(refused, j.handBackTwin(ctx))
}

// stranded reports whether the remote has deleted the copy and no kubelet has stopped it in time.
func (j *job) stranded() bool {
	if j.twin.DeletionTimestamp == nil || j.home.DeletionTimestamp != nil || remote.Ended(j.twin) {
		return false
	}
	wait := time.Until(j.twin.DeletionTimestamp.Add(overdue))
	if wait > 0 {
		j.queue.AddAfter(j.key, wait)
	}
	return wait <= 0
}
