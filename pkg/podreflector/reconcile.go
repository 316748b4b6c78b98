package podreflector

import (
	"cmp"
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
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
	// vacant is whether a live read has found no remote pod of this name, ours or not.
	vacant bool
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
	if j.vacant = apierrors.IsNotFound(err); err == nil {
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

func (j *job) view() view {
	return view{nodeIP: j.NodeIP, tunnel: j.Home.Tunnel(j.peering()), now: metav1.Now().Rfc3339Copy()}
}
