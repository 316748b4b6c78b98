package nodeprovider

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/work"
)

// settled reports whether a pod needs nothing more of the node: it never runs, or only its finalizers hold it.
func settled(pod *corev1.Pod) bool {
	return remote.NodeBound(pod) || remote.Ended(pod) && ptr.Deref(pod.DeletionGracePeriodSeconds, 1) == 0
}

// weight is 1 for a pod that is, or may become, offloaded.
func weight(pod *corev1.Pod) int64 {
	if pod == nil || settled(pod) || pod.Status.Reason == v1alpha1.ReasonRefused {
		return 0
	}
	return 1
}

// evict empties the cordoned node within its pods' disruption budgets, and then reports it drained. It runs once.
func (p *LiqoNodeProvider) evict(ctx context.Context) {
	log, reported := klog.FromContext(ctx), map[types.UID]bool{}
	log.Info("Draining a node that is to go", "node", p.config.NodeName)
	for {
		pods := slices.DeleteFunc(p.config.Pods.All(), settled)
		if len(pods) == 0 && p.empty() {
			if p.gone.Store(true); p.config.PodProviderStopper != nil {
				close(p.config.PodProviderStopper)
			}
			return
		}
		pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
		errs := make([]error, len(pods))
		workqueue.ParallelizeUntil(ctx, 16, len(pods), func(i int) {
			errs[i] = p.evictPod(ctx, pods[i])
			work.Sleep(ctx, work.Overload(errs[i], 0))
		})
		for i, err := range errs {
			if err != nil && !reported[pods[i].UID] && ctx.Err() == nil {
				reported[pods[i].UID] = true
				log.Info("Withdrawal waits for a pod", "pod", klog.KObj(pods[i]), "cause", err)
			}
		}
		// Pods that a budget holds are tried less often, the more there are.
		if !work.Sleep(ctx, recheck+time.Duration(min(len(pods), 250))*20*time.Millisecond) {
			return
		}
	}
}

func (p *LiqoNodeProvider) evictPod(ctx context.Context, pod *corev1.Pod) error {
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: metav1.NewPreconditionDeleteOptions(string(pod.UID)),
	}
	// The typed client would sleep through a budget's refusals, and hold up the other pods.
	return cluster.IgnoreNotFound(p.config.Home.PolicyV1().RESTClient().Post().AbsPath("/api/v1").
		Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").Body(eviction).MaxRetries(0).Do(ctx).Error())
}
