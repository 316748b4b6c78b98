package reflector

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/remote"
)

// remoteService returns the copy of a Service. It selects only our pods, and is closed to the outside unless annotated.
func remoteService(home *corev1.Service, n *remote.Namespace, class string) *corev1.Service {
	service := &corev1.Service{Spec: *home.Spec.DeepCopy()}
	spec := &service.Spec
	if spec.Type == corev1.ServiceTypeExternalName {
		if name, local := strings.CutSuffix(strings.TrimSuffix(spec.ExternalName, "."), "."+n.Home+".svc."+clusterDomain); local {
			spec.ExternalName = name + "." + n.Name + ".svc." + clusterDomain
		}
		spec.ExternalIPs = nil
		return service
	}
	if !headless(home) {
		spec.ClusterIP, spec.ClusterIPs = "", nil
	}
	spec.IPFamilies, spec.IPFamilyPolicy, spec.ExternalIPs, spec.LoadBalancerIP, spec.HealthCheckNodePort = nil, nil, nil, "", 0
	for i := range spec.Ports {
		spec.Ports[i].NodePort = 0
	}
	// At home, all offloaded pods are on one node.
	spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyCluster)
	if len(spec.Selector) > 0 {
		spec.Selector[v1alpha1.LabelOrigin] = n.Labels[v1alpha1.LabelOrigin]
	}
	if spec.LoadBalancerClass = nil; exposed(home) {
		if service.Annotations = published(home.Annotations, class); class != "" && spec.Type == corev1.ServiceTypeLoadBalancer {
			spec.LoadBalancerClass = &class
		}
		return service
	}
	spec.Type, spec.ExternalTrafficPolicy = corev1.ServiceTypeClusterIP, ""
	spec.LoadBalancerSourceRanges, spec.AllocateLoadBalancerNodePorts = nil, nil
	return service
}

// addressedTwin gives a headless Service the one address that a pinned name needs.
func addressedTwin(home *corev1.Service, n *remote.Namespace, class string) *corev1.Service {
	twin := remoteService(home, n, class)
	twin.Spec.ClusterIP, twin.Spec.ClusterIPs = "", nil
	if len(twin.Spec.Ports) == 0 {
		const discard = 9
		twin.Spec.Ports = []corev1.ServicePort{{Port: discard}}
	}
	return twin
}

// unpublishedTwin is the copy that a Service would have if it were not published.
func unpublishedTwin(home *corev1.Service, n *remote.Namespace, _ string) *corev1.Service {
	return remoteService(&corev1.Service{Spec: home.Spec}, n, "")
}

func mergeService(into, want *corev1.Service) bool {
	if want.Labels[v1alpha1.LabelJoined] == "" {
		delete(into.Labels, v1alpha1.LabelJoined)
	}
	had := into.Spec
	into.Spec = *want.Spec.DeepCopy()
	if want.Spec.Type != corev1.ServiceTypeExternalName {
		into.Spec.ClusterIP, into.Spec.ClusterIPs, into.Spec.IPFamilies, into.Spec.IPFamilyPolicy = had.ClusterIP, had.ClusterIPs, had.IPFamilies, had.IPFamilyPolicy
	}
	if had.Type == corev1.ServiceTypeLoadBalancer && want.Spec.Type == had.Type {
		into.Spec.LoadBalancerClass = had.LoadBalancerClass
		return sameClass(into, want)
	}
	return (had.ClusterIP == corev1.ClusterIPNone) == headless(want)
}
