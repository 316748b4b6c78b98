package peering

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/work"
)

// collectStrays deletes the orphans of virtual nodes that no longer exist, and so have no reflector. Only a forced
// removal leaves such, so one look at the start of a session is enough.
func (s *session) collectStrays(ctx context.Context) {
	if !s.remote.Discovered.Await(ctx, func(discovered bool) bool { return discovered }) {
		return
	}
	h, queue := s.Node.Home, work.NewQueue[*remote.Namespace](ctx, "strays")
	for _, n := range s.remote.Namespaces() {
		queue.Add(n)
	}
	queue.Run(ctx, 2, func(ctx context.Context, n *remote.Namespace) error {
		if s.remote.Lookup(n.Home) != n {
			return nil
		}
		err := live.Wait(ctx, n.Pods, h.Nodes())
		for _, twin := range n.Pods.All() {
			if err == nil && twin.DeletionTimestamp == nil && h.Nodes().Get("", remote.NodeOf(twin)) == nil {
				err = s.collect(ctx, n, twin)
			}
		}
		return err
	})
}

func (s *session) collect(ctx context.Context, n *remote.Namespace, twin *corev1.Pod) error {
	pod, err := s.Node.Home.CoreV1().Pods(n.Home).Get(ctx, twin.Name, metav1.GetOptions{})
	if cluster.IgnoreNotFound(err) != nil || err == nil && pod.UID == remote.HomeUID(twin) {
		return err
	}
	return cluster.IgnoreNotFound(s.remote.CoreV1().Pods(n.Name).Delete(ctx, twin.Name, *metav1.NewPreconditionDeleteOptions(string(twin.UID))))
}
