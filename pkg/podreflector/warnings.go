package podreflector

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
)

// forwardWarnings repeats the remote's new warning events at home, where the recorder limits their rate for each pod.
func (r *Reflector) forwardWarnings(ctx context.Context, n *remote.Namespace) {
	var subscribed live.Value[bool]
	n.Warnings.Subscribe(ctx, func(_, warning *remote.Warning) {
		if warning == nil || !subscribed.Get() || !n.Warnings.Synced() {
			return
		}
		pod, twin := r.Pods.Get(n.Home, warning.Pod), n.Pods.Get(n.Name, warning.Pod)
		// The twin may not be cached yet, when its first event overtakes the reply to its create.
		if pod != nil && (twin == nil && !accepted(pod) || twin != nil && twin.UID == warning.PodUID && remote.HomeUID(twin) == pod.UID) {
			r.Events.Event(pod, corev1.EventTypeWarning, warning.Reason, "Remote cluster: "+warning.Message)
		}
	})
	subscribed.Set(true)
}
