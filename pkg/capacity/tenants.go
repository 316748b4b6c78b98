package capacity

import (
	"context"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelpers "k8s.io/component-helpers/resource"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/live"
)

// tenant is what counts of a pod that is not ours. A large cluster has many, so it is small.
type tenant struct {
	live.Stamp
	node     string
	requests []request // sorted by name
}

type request struct {
	name  corev1.ResourceName
	milli int64
}

func summarise(pod *corev1.Pod) *tenant {
	requests := resourcehelpers.PodRequests(pod, resourcehelpers.PodResourcesOptions{UseStatusResources: true})
	t := &tenant{Stamp: live.StampOf(pod), node: pod.Spec.NodeName, requests: make([]request, 0, len(requests)+1)}
	t.requests = append(t.requests, request{corev1.ResourcePods, 1000})
	for name, quantity := range requests {
		t.requests = append(t.requests, request{name, quantity.MilliValue()})
	}
	slices.SortFunc(t.requests, func(a, b request) int { return strings.Compare(string(a.name), string(b.name)) })
	return t
}

// tenants sums the requests of the unfinished pods that are not ours.
type tenants struct {
	pods *live.Cache[*tenant]

	mu   sync.Mutex
	sums map[string]map[corev1.ResourceName]int64 // by node, in thousandths
}

func (w *Watcher) watchTenants(ctx context.Context, namespace string) *tenants {
	t := &tenants{sums: map[string]map[corev1.ResourceName]int64{}}
	t.pods = live.Summarise(ctx, w.remote.CoreV1().Pods(namespace), live.Filter{
		Labels: v1alpha1.LabelOrigin + "!=" + w.remote.Origin.ID(),
		Fields: "status.phase!=Succeeded,status.phase!=Failed",
	}, summarise)
	t.pods.Subscribe(ctx, func(old, current *tenant) {
		if old != nil && current != nil && old.node == current.node && slices.Equal(old.requests, current.requests) {
			return
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		t.count(old, -1)
		t.count(current, +1)
		w.wake(churn)
	})
	return t
}

func (t *tenants) count(pod *tenant, sign int64) {
	if pod == nil {
		return
	}
	if t.sums[pod.node] == nil {
		t.sums[pod.node] = map[corev1.ResourceName]int64{}
	}
	for _, r := range pod.requests {
		t.sums[pod.node][r.name] += sign * r.milli
	}
	if t.sums[pod.node][corev1.ResourcePods] == 0 {
		delete(t.sums, pod.node)
	}
}

func (t *tenants) byNode() map[string]corev1.ResourceList {
	t.mu.Lock()
	defer t.mu.Unlock()
	nodes := make(map[string]corev1.ResourceList, len(t.sums))
	for node, sums := range t.sums {
		nodes[node] = make(corev1.ResourceList, len(sums))
		for name, milli := range sums {
			nodes[node][name] = *resource.NewMilliQuantity(milli, resource.DecimalSI)
		}
	}
	return nodes
}
