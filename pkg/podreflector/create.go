package podreflector

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/storage"
)

func (j *job) refusal() string {
	offer, namespace := j.Home.Offer(j.peering()), j.Home.Namespaces().Get("", j.key.Namespace)
	if offer == nil || namespace == nil {
		return ""
	}
	return Refusal(j.home, namespace, &offer.Spec)
}

// due holds back a failing create or change. The queue's backoff cannot, because the writes of each attempt queue the pod again.
func (j *job) due() bool {
	wait := time.Until(j.retry)
	if wait > 0 {
		j.queue.AddAfter(j.key, wait)
	}
	return wait <= 0
}

func (j *job) postpone(failure error) {
	seconds, _ := apierrors.SuggestsClientDelay(failure)
	delay := max(time.Duration(seconds)*time.Second, 10*time.Millisecond<<min(j.tries, 9))
	j.note(j.key, j.home.UID, func(t trace) trace { t.tries, t.retry = t.tries+1, time.Now().Add(delay); return t })
}

// create offloads a pod that is known to have no copy.
func (j *job) create(ctx context.Context) (failure error) {
	defer func() {
		if failure != nil {
			j.postpone(failure)
		}
	}()
	offer := j.Home.Offer(j.peering())
	if offer == nil || j.Home.Namespaces().Get("", j.key.Namespace) == nil {
		return nil // the event of either queues the pod again
	}
	if cause := j.misfit(offer); cause != "" && j.refusal() == "" {
		return j.handBackUnsent(ctx, cause)
	}
	_, inDoubt := attempt(j.home) // an earlier create may yet land
	twin, refusal, err := j.prepare(ctx, offer)
	if refusal != "" {
		j.Dependencies.Release(j.key.Namespace, j.home.UID)
		return j.write(ctx, unmarked(waiting(j.home, reasonRefused, refusal)))
	}
	if err == nil && j.home.Spec.RestartPolicy != corev1.RestartPolicyAlways {
		if err := j.mark(ctx, offer); err != nil {
			return cluster.IgnoreNotFound(err)
		}
	}
	if err == nil {
		twin, err = j.send(ctx, twin, nil)
		if j.doubtful.Store(err != nil && !rejected(err)); err == nil {
			j.remember(twin)
			if !j.arrived.IsZero() {
				j.metrics.Offload.Observe(time.Since(j.arrived).Seconds())
			}
			return nil
		}
		if !rejected(err) {
			return err // the mark stays until the remote's history has been asked
		}
	}
	// What is in the way, of the name or in the quota, may be the pod's own copy.
	if taken := apierrors.IsAlreadyExists(err); taken || inDoubt {
		if err := j.checkRemote(ctx); err != nil {
			return err
		} else if j.own() != nil {
			return j.mirror(ctx)
		}
		if taken && inDoubt && j.vacant {
			return err // it may have gone since, so the mark stays
		}
	}
	// No create has landed. A mark left on a pod that waits for long would outlast the history that clears it.
	if apierrors.IsConflict(err) || errors.Is(err, cluster.ErrFenced) {
		return errors.Join(err, j.write(ctx, unmarked(j.home)))
	}
	return errors.Join(err, j.write(ctx, unmarked(waiting(j.home, reasonWaiting, cluster.OneLine(err)))))
}

// prepare returns the remote pod once all is in place for it, or why the pod is refused.
func (j *job) prepare(ctx context.Context, offer *v1alpha1.ResourceOffer) (twin *corev1.Pod, refusal string, err error) {
	if refusal := j.refusal(); refusal != "" {
		return nil, refusal, nil
	}
	if j.twin != nil {
		return nil, "", errors.New("an earlier pod of this name is still stopping in the remote cluster")
	}
	if j.n, err = j.Remote.Ensure(ctx, j.key.Namespace); err != nil {
		return nil, "", err
	}
	if refusal := refusalIn(j.home, j.n); refusal != "" {
		return nil, refusal, nil
	}
	_ = j.n.Warnings.Wait(ctx) // pods run without the right to read events, too
	to := j.destination(&offer.Spec)
	if group := offer.Group(j.Node); group != nil {
		to.group = group.Selector
	} else if len(offer.Spec.GroupBy) > 0 {
		return nil, "", errors.New("the offer's groups are not worked out yet")
	}
	if to.dns, err = nameServer(j.home, j.Home.Tunnel(j.peering())); err != nil {
		return nil, "", err
	}
	if to.claims, refusal, err = storage.Resolve(ctx, j.Home, j.Remote, j.n, j.home); err != nil || refusal != "" {
		return nil, refusal, err
	}
	if to.pins, err = j.Dependencies.Prepare(ctx, j.home); err != nil {
		return nil, "", err
	}
	if twin = translate(j.home, to); twin.OwnerReferences == nil {
		return nil, "", errors.New("the remote namespace is being deleted")
	}

	// A dry run shows whether the remote keeps fields that it has not been sent before, and keeps a pod from being
	// marked while its create would likely be refused or left in doubt.
	untried := j.kept.untried(&twin.Spec)
	if len(untried) > 0 || (j.home.Status.Reason == reasonWaiting || j.doubtful.Load()) && j.home.Spec.RestartPolicy != corev1.RestartPolicyAlways {
		stored, err := j.send(ctx, twin, []string{metav1.DryRunAll})
		if err != nil {
			return nil, "", err
		}
		if dropped := j.kept.learn(untried, &stored.Spec); dropped != "" {
			return nil, "the remote cluster would drop " + dropped + " from the pod, probably because a feature gate is off there", nil
		}
	}
	return twin, "", nil
}

func (j *job) destination(offer *v1alpha1.ResourceOfferSpec) destination {
	return destination{
		node: j.Node, nodeIP: j.NodeIP, namespace: j.n.Name, labels: j.n.Labels, owner: j.n.Owner(), offer: offer,
		homeNamespaces: func(selector labels.Selector) (names []string) {
			for _, namespace := range j.Home.Namespaces().All() {
				if selector.Matches(labels.Set(namespace.Labels)) {
					names = append(names, namespace.Name)
				}
			}
			return names
		},
	}
}
