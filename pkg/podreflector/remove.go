package podreflector

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/remote"
)

func (j *job) collect(ctx context.Context) error {
	var seconds *int64
	j.mu.Lock()
	if j.forced[j.twin.UID] {
		seconds = new(int64(1)) // as a kubelet gives a pod that is deleted by force
	}
	j.mu.Unlock()
	return j.deleteTwin(ctx, seconds)
}

// deleteTwin starts a graceful deletion. The twin's events bring the pod back here.
func (j *job) deleteTwin(ctx context.Context, seconds *int64) error {
	options := &metav1.DeleteOptions{GracePeriodSeconds: seconds, Preconditions: metav1.NewUIDPreconditions(string(j.twin.UID))}
	// The reply goes into the cache, so that the next reconcile does not delete it again.
	twin := new(corev1.Pod)
	err := j.Remote.CoreV1().RESTClient().Delete().Namespace(j.n.Name).Resource("pods").Name(j.key.Name).Body(options).Do(ctx).Into(twin)
	if err == nil && twin.UID == j.twin.UID {
		j.n.Pods.Put(twin)
	}
	if !j.Remote.Origin.Owns(j.twin, j.key.Namespace) {
		j.queue.AddRateLimited(j.key) // without our labels it sends no events
	}
	return cluster.IgnoreNotFound(err)
}

func (j *job) release(ctx context.Context) error {
	if len(j.home.Finalizers) > 0 && !remote.Ended(j.home) {
		if err := j.write(ctx, ended(j.home, j.last, j.view())); err != nil {
			return err
		}
	}
	err := j.Home.ForceDelete(ctx, j.home)
	if err == nil {
		j.note(j.key, j.home.UID, func(t trace) trace { t.released = true; return t })
	}
	return err
}
