package remote

import "peerlet.dev/peerlet/pkg/cluster"

// Rights lists what Peerlet cannot do without in a remote namespace, or with an empty name in all that it will create.
func Rights(namespace string) []cluster.Right {
	const all = "get list watch create delete deletecollection"
	return []cluster.Right{
		{Verbs: all + " patch", Resource: "pods", Namespace: namespace},
		{Verbs: all + " update", Resource: "configmaps", Namespace: namespace},
		{Verbs: all + " update", Resource: "secrets", Namespace: namespace},
		{Verbs: all + " update", Resource: "services", Namespace: namespace},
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
		{"offloading of pods that a NetworkPolicy selects", in("get list watch create update delete deletecollection", "networking.k8s.io", "networkpolicies")},
		{"capacity from quotas", in("get list watch", "", "resourcequotas")},
		{"the name kubernetes.default in pods", in("get list watch create update deletecollection", "discovery.k8s.io", "endpointslices")},
		{"Services that lead through a tunnel to home's pods", in("get list watch create update delete deletecollection", "discovery.k8s.io", "endpointslices")},
	}
}

// IngressFeature is publishing Ingresses. A grant gives it only if asked, since an Ingress can claim any host name.
func IngressFeature(namespace string) Feature {
	return Feature{"publishing of Ingresses", []cluster.Right{{Verbs: "get list watch create update delete deletecollection", Group: "networking.k8s.io", Resource: "ingresses", Namespace: namespace}}}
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
