package remote

import (
	"context"
	"strings"

	"k8s.io/klog/v2"

	"peerlet.dev/peerlet/pkg/cluster"
)

// copying is the verbs that it takes to keep copies of a kind, and to remove them all at the end.
const copying = "get list watch create update delete deletecollection"

// Rights lists what Peerlet cannot do without in a remote namespace, or with an empty name in all that it will create.
func Rights(namespace string) []cluster.Right {
	return []cluster.Right{
		{Verbs: "get list watch create patch delete deletecollection", Resource: "pods", Namespace: namespace},
		{Verbs: copying, Resource: "configmaps", Namespace: namespace},
		{Verbs: copying, Resource: "secrets", Namespace: namespace},
		{Verbs: copying, Resource: "services", Namespace: namespace},
	}
}

// Feature is something that works only with more rights.
type Feature struct {
	Name   string
	Rights []cluster.Right
}

// Features lists what more rights in a namespace would allow.
func Features(namespace string) []Feature {
	in := func(verbs, group string, resources ...string) (rights []cluster.Right) {
		for _, resource := range resources {
			rights = append(rights, cluster.Right{Verbs: verbs, Group: group, Resource: resource, Namespace: namespace})
		}
		return rights
	}
	return []Feature{
		{"kubectl logs", in("get", "", "pods/log")},
		{"kubectl exec, attach, cp and port-forward", in("get create", "", "pods/exec", "pods/attach", "pods/portforward")},
		{"kubectl debug", in("patch", "", "pods/ephemeralcontainers")},
		{"resizing in place", in("patch", "", "pods/resize")},
		{"readiness gates", in("patch", "", "pods/status")},
		{"remote warnings in kubectl describe", in("list watch", "", "events")},
		{"storage", in("get list watch create update delete", "", "persistentvolumeclaims")},
		{"offloading of pods that a NetworkPolicy selects", in(copying, "networking.k8s.io", "networkpolicies")},
		{"capacity from quotas", in("get list watch", "", "resourcequotas")},
		{"the name kubernetes.default in pods, or Services that lead through a tunnel to home's pods", in(copying, "discovery.k8s.io", "endpointslices")},
	}
}

// IngressFeature is publishing Ingresses. A grant gives it only if asked, since an Ingress can claim any host name.
func IngressFeature(namespace string) Feature {
	return Feature{"publishing of Ingresses", []cluster.Right{{Verbs: copying, Group: "networking.k8s.io", Resource: "ingresses", Namespace: namespace}}}
}

// NodeFeature is capacity from the remote's nodes and other tenants' pods.
func NodeFeature() Feature {
	return Feature{"capacity from nodes", []cluster.Right{{Verbs: "list watch", Resource: "nodes"}, {Verbs: "list watch", Resource: "pods"}}}
}

// StatsFeature is usage from the remote's kubelets, which a grant reads through its StatsAccount.
func StatsFeature(homeID string, granted bool) Feature {
	right := cluster.Right{Verbs: "get", Resource: "nodes/proxy"}
	if granted {
		right = cluster.Right{Verbs: "impersonate", Resource: "serviceaccounts", Namespace: GrantNamespace, Name: StatsAccount(homeID)}
	}
	return Feature{"kubectl top and autoscaling on usage", []cluster.Right{right}}
}

// reportLimits says once which features the credentials are too narrow for, going by the first namespace in use.
func (c *Cluster) reportLimits(ctx context.Context, namespace string, granted bool) {
	var off []string
	for _, feature := range append(Features(namespace), StatsFeature(c.Origin.HomeID, granted)) {
		if missing, err := c.Missing(ctx, feature.Rights...); err == nil && len(missing) > 0 {
			off = append(off, feature.Name)
		}
	}
	if len(off) > 0 {
		klog.FromContext(ctx).Info("The remote credentials are too narrow for some features; `virtual-kubelet check` names the rights", "off", strings.Join(off, "; "))
	}
}
