package podreflector

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelpers "k8s.io/component-helpers/resource"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
)

const reasonHandedBack = "HandedBack"

// handBack is the state of a pod that may not fit.
type handBack struct {
	// unschedulable is since when its copy has been.
	unschedulable time.Time
	// patient is whether it must wait however long that takes.
	patient bool
	// due is when it is to be handed back, once that is decided.
	due time.Time
	// cause is set once its copy has been deleted for that.
	cause string
}

// misfit says why the pod can never run behind this node, if that is so. A pod with a volume there has nowhere else to go.
func (j *job) misfit(offer *v1alpha1.ResourceOffer) string {
	if retiring(offer, j.Node) && !hasClaims(j.home) {
		return "the remote nodes behind this node are gone"
	}
	if offer.Spec.Autoscaled {
		return ""
	}
	return j.Ledger.TooLarge(j.Node, resourcehelpers.PodRequests(j.home, resourcehelpers.PodResourcesOptions{ExcludeOverhead: true}))
}

func retiring(offer *v1alpha1.ResourceOffer, node string) bool {
	group := offer.Group(node)
	return group != nil && group.Retiring
}

func hasClaims(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil })
}

func (j *job) track(change func(*handBack)) {
	change(&j.handBack)
	j.note(j.key, j.home.UID, func(t trace) trace { t.handBack = j.handBack; return t })
}

// turn reports whether the time to hand the pod back has come, and otherwise has the pod queued for then.
func (j *job) turn() bool {
	if j.handBack.due.IsZero() {
		owner := cmp.Or(metav1.GetControllerOfNoCopy(j.home), &metav1.OwnerReference{UID: j.home.UID})
		j.track(func(h *handBack) { h.due = j.Ledger.Plan(j.Node, owner.UID, j.arrived, time.Now()) })
	}
	wait := time.Until(j.handBack.due)
	if wait > 0 {
		j.queue.AddAfter(j.key, wait)
	}
	return wait <= 0
}

// handBackUnsent fails a pod that is known to have no copy.
func (j *job) handBackUnsent(ctx context.Context, cause string) error {
	if !j.turn() {
		if time.Until(j.handBack.due) < 3*time.Second {
			return nil
		}
		return j.write(ctx, unmarked(waiting(j.home, reasonWaiting, "it will be handed back, since "+cause)))
	}
	return j.write(ctx, handedBack(j.home, cause, j.view()))
}

// handBackTwin deletes a copy that has waited for a node too long. The pod fails once that is gone.
func (j *job) handBackTwin(ctx context.Context) error {
	offer, scheduled := j.Home.Offer(j.peering()), condition(j.twin, corev1.PodScheduled)
	if offer == nil || j.home.DeletionTimestamp != nil || j.twin.DeletionTimestamp != nil || j.twin.Spec.NodeName != "" ||
		scheduled == nil || scheduled.Reason != corev1.PodReasonUnschedulable {
		return nil
	}
	cause := j.misfit(offer)
	if cause == "" {
		if j.handBack.unschedulable.IsZero() {
			j.track(func(h *handBack) { h.unschedulable = time.Now() })
		}
		// A nominated pod is about to have the room of those that it preempts.
		if offer.Spec.Autoscaled || offer.Spec.HandBackAfter == nil || j.handBack.patient || hasClaims(j.home) || j.twin.Status.NominatedNodeName != "" {
			return nil
		}
		timeout := offer.Spec.HandBackAfter.Duration
		if wait := timeout - time.Since(j.handBack.unschedulable); wait > 0 {
			j.queue.AddAfter(j.key, wait)
			return nil
		}
		if patient, err := j.failureWouldCount(ctx); err != nil || patient {
			j.track(func(h *handBack) { h.patient = patient })
			return err
		}
		cause = fmt.Sprintf("no remote node has had room for it in %s: %s", timeout, scheduled.Message)
	}
	if !j.turn() {
		return nil
	}
	// The version makes sure that it has not just been given a node.
	err := j.Remote.CoreV1().Pods(j.n.Name).Delete(ctx, j.key.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &j.twin.UID, ResourceVersion: &j.twin.ResourceVersion},
	})
	if err == nil {
		j.track(func(h *handBack) { h.cause = cause })
	}
	return cluster.IgnoreNotFound(err)
}

// failureWouldCount reports whether the pod is a Job's that would take a hand-back for a failure of its work.
func (j *job) failureWouldCount(ctx context.Context) (bool, error) {
	owner := metav1.GetControllerOfNoCopy(j.home)
	if owner == nil || owner.Kind != "Job" || owner.APIVersion != batchv1.SchemeGroupVersion.String() {
		return false, nil
	}
	owning, err := j.Home.BatchV1().Jobs(j.key.Namespace).Get(ctx, owner.Name, metav1.GetOptions{})
	if err != nil {
		return false, cluster.IgnoreNotFound(err)
	}
	return !ignoresDisruptions(owning.Spec.PodFailurePolicy), nil
}

// ignoresDisruptions goes by the first rule that matches a disrupted pod whose containers never ran.
func ignoresDisruptions(policy *batchv1.PodFailurePolicy) bool {
	for _, rule := range cmp.Or(policy, &batchv1.PodFailurePolicy{}).Rules {
		if slices.Contains(rule.OnPodConditions, batchv1.PodFailurePolicyOnPodConditionsPattern{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}) {
			return rule.Action == batchv1.PodFailurePolicyActionIgnore
		}
	}
	return false
}

func handedBack(home *corev1.Pod, cause string, v view) *corev1.Pod {
	pod := draft(home)
	disrupt(&pod.Status, reasonHandedBack, "handed back unstarted, for its controller to try elsewhere, since "+cause, v)
	return pod
}
