package main

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/test/kit"
	"peerlet.dev/peerlet/test/probe"
)

// changes works on a node with 1,000 pods that share a ConfigMap, the first of which is behind a Service.
func (l *lab) changes() {
	const pods, here = 1000, metav1.NamespaceDefault
	l.standIns()
	l.serve("--network", "routed")
	core, b := l.home.CoreV1(), l.batch("changes", virtualNode)
	_, first := b.key(0)
	settings := create(core.ConfigMaps(here), &corev1.ConfigMap{ObjectMeta: named("settings")})
	create(core.Services(here), &corev1.Service{ObjectMeta: named("web"), Spec: corev1.ServiceSpec{Selector: map[string]string{"app": first}, Ports: []corev1.ServicePort{{Port: 80}}}})
	b.change = func(pod *corev1.Pod) {
		pod.Labels["app"] = pod.Name
		pod.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: settings.Name}}}}
	}
	b.add(pods)
	there := kit.Must(core.Pods(here).Get(ctx, first, metav1.GetOptions{})).Annotations[v1alpha1.AnnotationRemoteNamespace]

	repeat := func(measure string, change func(i int)) {
		const times = 20
		var samples []float64
		before := l.settled()
		for i := range times {
			samples = append(samples, timed(func() { change(i) })*1000)
			time.Sleep(50 * time.Millisecond)
		}
		l.report(measure, probe.Median(samples), "ms", target{}, fmt.Sprintf("%.1f writes, the change itself included", l.settled().since(before).writes("")/times))
	}
	copies := live.Watch[*corev1.ConfigMap](ctx, l.remote.CoreV1().ConfigMaps(there), live.Named(settings.Name))
	repeat("a ConfigMap change reaches the remote", func(i int) {
		settings.Data = map[string]string{"version": fmt.Sprint(i)}
		settings = kit.Must(core.ConfigMaps(here).Update(ctx, settings, metav1.UpdateOptions{}))
		until("the copy", func() bool { return copies.Get(there, settings.Name).Data["version"] == fmt.Sprint(i) })
	})
	endpoints := live.Watch[*discoveryv1.EndpointSlice](ctx, l.home.DiscoveryV1().EndpointSlices(here), live.Filter{Labels: discoveryv1.LabelServiceName + "=web"})
	repeat("a pod's readiness reaches home's endpoints", func(i int) {
		status := []corev1.ConditionStatus{corev1.ConditionFalse, corev1.ConditionTrue}[i%2]
		kit.Must(l.remote.CoreV1().Pods(there).Patch(ctx, first, types.StrategicMergePatchType,
			fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","status":%q}]}}`, status), metav1.PatchOptions{}, "status"))
		until("the endpoint", func() bool {
			return slices.ContainsFunc(endpoints.All(), func(slice *discoveryv1.EndpointSlice) bool {
				return len(slice.Endpoints) == 1 && *slice.Endpoints[0].Conditions.Ready == (status == corev1.ConditionTrue)
			})
		})
	})

	// This is what `kubectl drain` does, without its limit on requests.
	before := l.settled()
	seconds := timed(func() {
		kit.Must(core.Nodes().Patch(ctx, virtualNode, types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{}))
		b.remove(func(namespace, name string) error {
			return core.Pods(namespace).EvictV1(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}})
		})
		until("the drain", func() bool {
			return slices.ContainsFunc(l.nodes.Get("", virtualNode).Status.Conditions, func(c corev1.NodeCondition) bool { return c.Reason == "Drained" })
		})
	})
	l.report("a drain of 1,000 pods", seconds, "s", target{}, fmt.Sprintf("%.1f writes for each pod", l.settled().since(before).writes("")/pods))
}
