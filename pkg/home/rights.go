package home

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/cluster"
)

// Rights lists what a running process needs at home, with its offers in the namespace. One that has its peer on
// the command line also creates the offer and tunnel.
func Rights(namespace string, creates bool) []cluster.Right {
	const read = "get list watch"
	own := read
	if creates {
		own += " create"
	}
	return []cluster.Right{
		{Verbs: read + " create update delete", Resource: "nodes"},
		{Verbs: "patch", Resource: "nodes/status"},
		{Verbs: read + " patch delete", Resource: "pods"},
		{Verbs: "update", Resource: "pods/status"},
		{Verbs: "create", Resource: "pods/eviction"},
		{Verbs: read, Resource: "namespaces"},
		{Verbs: read, Resource: "configmaps"},
		{Verbs: read, Resource: "secrets"},
		{Verbs: read, Resource: "services"},
		{Verbs: "update", Resource: "services/status"},
		{Verbs: read, Group: "networking.k8s.io", Resource: "networkpolicies"},
		{Verbs: "list watch", Group: "networking.k8s.io", Resource: "ingresses"},
		{Verbs: "update", Group: "networking.k8s.io", Resource: "ingresses/status"},
		{Verbs: read + " update", Resource: "persistentvolumeclaims"},
		{Verbs: "update", Resource: "persistentvolumeclaims/status"},
		{Verbs: read + " create update delete", Resource: "persistentvolumes"},
		{Verbs: read, Group: "storage.k8s.io", Resource: "storageclasses"},
		{Verbs: "get", Group: "batch", Resource: "jobs"},
		{Verbs: "list watch update", Group: "admissionregistration.k8s.io", Resource: "mutatingwebhookconfigurations", Name: WebhookName(namespace)},
		{Verbs: "create", Resource: "serviceaccounts/token"},
		{Verbs: "create patch", Resource: "events"},
		{Verbs: read, Group: "discovery.k8s.io", Resource: "endpointslices"},
		{Verbs: "get", Group: "apps", Resource: "daemonsets", Namespace: metav1.NamespaceSystem, Name: "kindnet"},
		{Verbs: "get", Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions", Name: "resourceoffers.peerlet.dev"},
		{Verbs: "create", Group: "authentication.k8s.io", Resource: "tokenreviews"},
		{Verbs: "create", Group: "authorization.k8s.io", Resource: "subjectaccessreviews"},
		{Verbs: "get create update", Group: "coordination.k8s.io", Resource: "leases", Namespace: "kube-node-lease"},
		{Verbs: read + " create update delete", Group: "coordination.k8s.io", Resource: "leases", Namespace: namespace},
		{Verbs: own + " update", Group: "peerlet.dev", Resource: "resourceoffers", Namespace: namespace},
		{Verbs: "update", Group: "peerlet.dev", Resource: "resourceoffers/status", Namespace: namespace},
		{Verbs: own + " delete", Group: "peerlet.dev", Resource: "tunnelendpoints", Namespace: namespace},
		{Verbs: "update", Group: "peerlet.dev", Resource: "tunnelendpoints/status", Namespace: namespace},
	}
}

// WebhookName names the MutatingWebhookConfiguration of the processes whose offers are in the namespace.
func WebhookName(namespace string) string { return namespace + ".peerlet.dev" }
