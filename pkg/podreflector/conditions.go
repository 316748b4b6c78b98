package podreflector

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/remote"
)

// kubeletConditions are those that a kubelet owns, and so follow the remote's.
var kubeletConditions = []corev1.PodConditionType{
	corev1.PodReadyToStartContainers, corev1.PodInitialized, corev1.PodReady, corev1.ContainersReady,
	corev1.PodResizePending, corev1.PodResizeInProgress, corev1.AllContainersRestarting,
}

func mirrorConditions(pod, twin *corev1.Pod, v view) {
	status := &pod.Status
	for _, kind := range kubeletConditions {
		found := condition(twin, kind)
		if found == nil {
			if kind != corev1.PodReady {
				status.Conditions = slices.DeleteFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
			}
			continue
		}
		state := *found
		// A kubelet may report the end before the sandbox's, and an ended pod's status is not written again.
		if kind == corev1.PodReadyToStartContainers && remote.Ended(twin) {
			state.Status = corev1.ConditionFalse
		}
		if state.ObservedGeneration = status.ObservedGeneration; kind == corev1.PodReady && state.Status == corev1.ConditionTrue {
			if reason, message := notReady(pod, twin, v); reason != "" {
				state.Status, state.Reason, state.Message = corev1.ConditionFalse, reason, message
			}
		}
		setCondition(status, state, v.now)
	}
	setCondition(status, corev1.PodCondition{Type: v1alpha1.PodOffloaded, Status: corev1.ConditionTrue}, v.now)
	if !holds(pod, corev1.PodScheduled) {
		setCondition(status, corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionTrue}, v.now)
	}
}

// notReady says why a pod that is Ready remotely should get no traffic from home.
func notReady(home, twin *corev1.Pod, v view) (reason, message string) {
	switch {
	case slices.ContainsFunc(home.Spec.ReadinessGates, func(gate corev1.PodReadinessGate) bool { return !holds(home, gate.ConditionType) }):
		return "ReadinessGatesNotReady", "a readiness gate is not True"
	case v.tunnel.Down():
		return "NetworkUnavailable", "the pod network to the remote cluster is down"
	case v.tunnel.WireGuard() && !home.Spec.HostNetwork && home.Status.PodIP == "":
		return "AddressUnmapped", "the tunnel has no range for the remote address " + twin.Status.PodIP + " yet; it carries only IPv4"
	case twin.DeletionTimestamp != nil && home.DeletionTimestamp == nil:
		return reasonEvicted, "the remote cluster is stopping the pod"
	}
	return "", ""
}

func condition(pod *corev1.Pod, kind corev1.PodConditionType) *corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return &pod.Status.Conditions[i]
	}
	return nil
}

func holds(pod *corev1.Pod, kind corev1.PodConditionType) bool {
	found := condition(pod, kind)
	return found != nil && found.Status == corev1.ConditionTrue
}

// setCondition dates a transition by our clock, since home's controllers compare it with theirs.
func setCondition(status *corev1.PodStatus, state corev1.PodCondition, now metav1.Time) {
	i := slices.IndexFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == state.Type })
	if state.LastTransitionTime = now; i < 0 {
		status.Conditions = append(status.Conditions, state)
		return
	}
	if status.Conditions[i].Status == state.Status {
		state.LastTransitionTime = status.Conditions[i].LastTransitionTime
	}
	status.Conditions[i] = state
}
