package podreflector

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/remote"
)

// The reasons of a pod's status.
const (
	reasonRefused = v1alpha1.ReasonRefused
	reasonWaiting = "OffloadWaiting"
	reasonLost    = "RemotePodLost"
	reasonEvicted = "RemotePodEvicted"
)

// view is what a home status depends on besides the two pods.
type view struct {
	nodeIP string
	// tunnel is nil without a pod network.
	tunnel *v1alpha1.TunnelEndpoint
	// problem is a change that the remote has not taken.
	problem string
	now     metav1.Time
}

// draft returns a pod whose status and annotations can be changed.
func draft(home *corev1.Pod) *corev1.Pod {
	pod := *home
	pod.Annotations, pod.Status.Conditions = maps.Clone(home.Annotations), slices.Clone(home.Status.Conditions)
	return &pod
}

// waiting returns the home pod as one that has no copy yet.
func waiting(home *corev1.Pod, reason, message string) *corev1.Pod {
	pod := draft(home)
	pod.Status.Reason, pod.Status.Message = reason, message
	setCondition(&pod.Status, corev1.PodCondition{Type: v1alpha1.PodOffloaded, Status: corev1.ConditionFalse, Reason: reason, Message: message}, metav1.Now().Rfc3339Copy())
	return pod
}

// mirrored returns the home pod with the state of its copy. It keeps what is home's: the QoS class, generations,
// addresses and other writers' conditions.
func mirrored(home, twin *corev1.Pod, v view) *corev1.Pod {
	from, scheduled := &twin.Status, condition(twin, corev1.PodScheduled)
	unscheduled := scheduled != nil && scheduled.Status == corev1.ConditionFalse
	if from.Phase == corev1.PodPending && from.StartTime == nil && len(from.ContainerStatuses) == 0 && !unscheduled && home.Status.Message == v.problem {
		return home // a copy that no kubelet has spoken for yet is not worth a write
	}
	pod := draft(home)
	status := &pod.Status
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, v1alpha1.AnnotationRemoteNamespace, twin.Namespace)
	if twin.Spec.NodeName != "" {
		pod.Annotations[v1alpha1.AnnotationRemoteNode] = twin.Spec.NodeName
	}
	status.Phase, status.Reason, status.Message = from.Phase, from.Reason, cmp.Or(from.Message, v.problem)
	if unscheduled {
		status.Reason, status.Message = scheduled.Reason, "in the remote cluster: "+scheduled.Message
	}
	status.StartTime = cmp.Or(status.StartTime, from.StartTime)
	status.AllocatedResources, status.Resources = from.AllocatedResources, from.Resources
	if v.problem == "" && from.ObservedGeneration > 0 && from.ObservedGeneration >= twin.Generation {
		status.ObservedGeneration = home.Generation
	}
	if v.nodeIP != "" {
		status.HostIP, status.HostIPs = v.nodeIP, []corev1.HostIP{{IP: v.nodeIP}}
	}
	if status.PodIP, status.PodIPs = "", reachedAt(home, twin, v.tunnel); len(status.PodIPs) > 0 {
		status.PodIP = status.PodIPs[0].IP
	}
	status.InitContainerStatuses = ownStatuses(from.InitContainerStatuses, home.Spec.InitContainers, containerName)
	status.ContainerStatuses = ownStatuses(from.ContainerStatuses, home.Spec.Containers, containerName)
	status.EphemeralContainerStatuses = ownStatuses(from.EphemeralContainerStatuses, home.Spec.EphemeralContainers, func(c *corev1.EphemeralContainer) string { return c.Name })
	mirrorConditions(pod, twin, v)

	if remote.Ended(twin) && disrupted(twin, home) {
		// Whatever its exit code, its work is not known to be done.
		cause := cmp.Or(condition(twin, corev1.DisruptionTarget), &corev1.PodCondition{Message: "it was deleted there"})
		disrupt(status, cmp.Or(from.Reason, reasonEvicted), "the remote cluster stopped the pod: "+cmp.Or(cause.Message, from.Message), v)
	}
	return pod
}

// reachedAt returns the addresses that lead from home to the copy. Any other could lead to some other pod here.
func reachedAt(home, twin *corev1.Pod, tunnel *v1alpha1.TunnelEndpoint) []corev1.PodIP {
	if tunnel != nil && !tunnel.WireGuard() {
		return twin.Status.PodIPs
	}
	if tunnel == nil || home.Spec.HostNetwork {
		return nil
	}
	if seen, mapped := tunnel.Status.RemoteRanges.Seen(cluster.PodIPv4(twin)); mapped {
		return []corev1.PodIP{{IP: seen.String()}}
	}
	return nil
}

// ended returns the home pod's final state, once its copy is gone. The last state seen of that may be nil.
func ended(home, last *corev1.Pod, v view) *corev1.Pod {
	if last != nil {
		home = mirrored(home, last, v)
	}
	pod := draft(home)
	if remote.Ended(pod) {
		return pod
	}
	status := &pod.Status
	status.Phase, status.Reason, status.Message = corev1.PodFailed, "", ""
	if home.DeletionTimestamp == nil {
		disrupt(status, reasonLost, "the pod's copy is gone from the remote cluster, and is not started again because it may have run", v)
	}
	for _, kind := range []corev1.PodConditionType{corev1.PodReady, corev1.ContainersReady} {
		setCondition(status, corev1.PodCondition{Type: kind, Status: corev1.ConditionFalse, Reason: "PodFailed"}, v.now)
	}
	if holds(pod, corev1.PodReadyToStartContainers) {
		setCondition(status, corev1.PodCondition{Type: corev1.PodReadyToStartContainers, Status: corev1.ConditionFalse}, v.now)
	}
	for _, statuses := range []*[]corev1.ContainerStatus{&status.InitContainerStatuses, &status.ContainerStatuses, &status.EphemeralContainerStatuses} {
		*statuses = slices.Clone(*statuses)
		for i := range *statuses {
			if c := &(*statuses)[i]; c.State.Terminated == nil {
				c.Ready, c.Started = false, new(false)
				c.State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
					ExitCode: 137, Reason: "ContainerStatusUnknown", Message: "the remote pod went before this container's end was reported", FinishedAt: v.now,
				}}
			}
		}
	}
	return pod
}

func disrupt(status *corev1.PodStatus, reason, message string, v view) {
	status.Phase, status.Reason, status.Message = corev1.PodFailed, reason, message
	setCondition(status, corev1.PodCondition{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: reason, Message: message}, v.now)
}

func containerName(c *corev1.Container) string { return c.Name }

// ownStatuses leaves out the containers that the remote's webhooks have added.
func ownStatuses[C any](statuses []corev1.ContainerStatus, containers []C, name func(*C) string) []corev1.ContainerStatus {
	added := func(status corev1.ContainerStatus) bool {
		for i := range containers {
			if name(&containers[i]) == status.Name {
				return false
			}
		}
		return true
	}
	if slices.ContainsFunc(statuses, added) {
		return slices.DeleteFunc(slices.Clone(statuses), added)
	}
	return statuses
}
