package podreflector

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/remote"
)

// job is one reconcile.
type job struct {
	*Reflector
	facts
	key types.NamespacedName
	n   *remote.Namespace // nil while the home namespace has none
}

func (r *Reflector) reconcile(ctx context.Context, key types.NamespacedName) error {
	j := &job{Reflector: r, key: key, facts: facts{home: r.Pods.Get(key.Namespace, key.Name)}}
	if j.home != nil {
		// The pod may go, and let go of its dependencies, just before this reconcile holds them.
		defer func(uid types.UID) {
			if j.home != nil && remote.Ended(j.home) || !r.present(key, uid) {
				r.Dependencies.Release(key.Namespace, uid)
			}
		}(j.home.UID)
	}
	if err := r.Remote.Usable(); errors.Is(err, remote.ErrStarting) {
		return nil // every pod is queued again when that changes, as for a fault
	} else if err != nil {
		if j.home != nil && j.home.DeletionTimestamp != nil && !accepted(j.home) && r.Remote.ID.Get() == "" {
			return j.release(ctx) // this peering has never reached its cluster
		}
		return j.explain(ctx, err)
	}
	err := j.run(ctx)
	if err != nil && !apierrors.IsConflict(err) && !errors.Is(err, cluster.ErrFenced) && ctx.Err() == nil {
		return errors.Join(err, j.explain(ctx, err))
	}
	return err
}

func (j *job) run(ctx context.Context) (err error) {
	if err := j.observe(ctx); err != nil {
		return err
	}
	for err == nil {
		switch decide(j.facts) {
		case rest:
			return nil
		case checkHome:
			err = j.checkHome(ctx)
		case checkRemote:
			err = j.checkRemote(ctx)
		case checkPast:
			if !j.due() {
				return nil
			}
			err = j.checkPast(ctx)
		case collect:
			return j.collect(ctx)
		case create:
			if !j.due() {
				return nil
			}
			return j.create(ctx)
		case mirror:
			return j.mirror(ctx)
		case stop:
			return j.deleteTwin(ctx, new(grace(j.home)))
		case fail:
			if j.handBack.cause != "" {
				return j.write(ctx, handedBack(j.home, j.handBack.cause, j.view()))
			}
			return j.write(ctx, ended(j.home, j.last, j.view()))
		case release:
			return j.release(ctx)
		}
	}
	return err
}

// observe reads the caches.
func (j *job) observe(ctx context.Context) (err error) {
	j.n = j.Remote.Lookup(j.key.Namespace)
	if j.n == nil && j.home != nil && !remote.Ended(j.home) && accepted(j.home) {
		// The record of its namespace is lost, and the pod may well be running there.
		if j.n, err = j.Remote.Ensure(ctx, j.key.Namespace); err != nil {
			return err
		}
	}
	if j.n != nil {
		if err := j.n.Pods.Wait(ctx); err != nil {
			return err
		}
		j.setTwin(j.n.Pods.Get(j.n.Name, j.key.Name))
	}
	if j.home != nil {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.trace = j.traces[j.home.UID]
	}
	return nil
}

func (j *job) setTwin(pod *corev1.Pod) {
	j.twin = nil
	if pod != nil && (j.home != nil && remote.HomeUID(pod) == j.home.UID || remote.NodeOf(pod) == j.Node && j.Remote.Origin.Owns(pod, j.key.Namespace)) {
		j.twin = pod
	}
}

func (j *job) checkHome(ctx context.Context) error {
	pod, err := j.Home.CoreV1().Pods(j.key.Namespace).Get(ctx, j.key.Name, metav1.GetOptions{})
	if err == nil && pod.UID == remote.HomeUID(j.twin) {
		j.home, j.twin = nil, nil // the cache is behind, and its event will queue the pod again
	}
	j.homeChecked = true
	return cluster.IgnoreNotFound(err)
}

func (j *job) checkRemote(ctx context.Context) error {
	j.remoteChecked = true
	if j.n == nil {
		return nil
	}
	pod, err := j.Remote.CoreV1().Pods(j.n.Name).Get(ctx, j.key.Name, metav1.GetOptions{})
	if err == nil {
		if j.setTwin(pod); j.twin != nil && j.Remote.Origin.Owns(pod, j.key.Namespace) {
			j.remember(pod)
		}
	}
	return cluster.IgnoreNotFound(err)
}

// remember takes in a twin that the watch may never report, since a new list can pass over its whole life.
func (j *job) remember(twin *corev1.Pod) {
	j.n.Pods.Put(twin)
	j.note(j.key, remote.HomeUID(twin), func(t trace) trace { t.last = cmp.Or(t.last, twin); return t })
	j.queue.Add(j.key)
}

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

func (j *job) view() view {
	return view{nodeIP: j.NodeIP, tunnel: j.Home.Tunnel(j.peering()), now: metav1.Now().Rfc3339Copy()}
}
