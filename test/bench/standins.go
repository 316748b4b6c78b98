package main

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/apimachinery/lease"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/work"
	"peerlet.dev/peerlet/test/kit"
)

// lentNodes have room for 20,000 pods.
const lentNodes = 20

func lent(i int) string { return fmt.Sprint("lent-", i) }

// addNodes registers Ready nodes that no kubelet serves, and keeps their leases.
func addNodes(c *kit.Cluster, from, to int) {
	parallel(to-from, func(i int) {
		create(c.CoreV1().Nodes(), kit.StandInNode(lent(from+i), 512))
		go heartbeat(c, lent(from+i))
	})
}

func heartbeat(c *kit.Cluster, node string) {
	lease.NewController(clock.RealClock{}, c, node, 40, nil, 10*time.Second, node, corev1.NamespaceNodeLease, nil).Run(work.Quiet(ctx))
}

// standIns gives the remote cluster nodes, on which the measured pods start and stop at once.
func (l *lab) standIns() {
	addNodes(l.remote, 0, lentNodes)
	queue := work.NewQueue[types.NamespacedName](ctx, "kubelets")
	pods := live.Watch[*corev1.Pod](ctx, l.remote.CoreV1().Pods(""), live.Filter{Labels: labelRun, Fields: "spec.nodeName!="})
	pods.Subscribe(ctx, func(_, pod *corev1.Pod) {
		if pod != nil {
			queue.Add(types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name})
		}
	})
	go queue.Run(ctx, clients, func(ctx context.Context, key types.NamespacedName) (err error) {
		switch pod, client := pods.Get(key.Namespace, key.Name).DeepCopy(), l.remote.CoreV1().Pods(key.Namespace); {
		case pod == nil:
		case ptr.Deref(pod.DeletionGracePeriodSeconds, 0) > 0:
			err = client.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))
		case pod.Status.Phase == corev1.PodPending && pod.DeletionTimestamp == nil:
			kit.Run(pod)
			_, err = client.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
		}
		return cluster.IgnoreNotFound(err)
	})
}
