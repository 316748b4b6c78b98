package cli

import (
	"context"
	"fmt"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/conditions"
	"peerlet.dev/peerlet/pkg/home"
)

// onceReady calls ready whenever a node of the peering is seen Ready.
func onceReady(ctx context.Context, h *home.Cluster, peering string, ready func()) {
	h.Nodes().Subscribe(ctx, func(_, node *corev1.Node) {
		if node != nil && node.Labels[v1alpha1.LabelPeering] == peering && conditions.Holds(node, corev1.NodeReady) {
			ready()
		}
	})
}

// homeFlags returns the flags that lead another command, which has these names for them, to the home cluster.
func (o *options) homeFlags(file, context string) (flags string) {
	if path, err := filepath.Abs(o.home); o.home != "" && err == nil {
		flags += " " + file + " " + quote(path)
	}
	if o.homeContext != "" {
		flags += " " + context + " " + quote(o.homeContext)
	}
	return flags
}

func (o *options) kubectl() string { return "kubectl" + o.homeFlags("--kubeconfig", "--context") }

// welcome prints what to try next, as lines for a shell. The last is the given one, which ends the peering.
func (o *options) welcome(h *home.Cluster, leave string) {
	nodes, subject := o.nodeName, "Node "+o.nodeName
	if h.Nodes().Get("", o.nodeName) == nil { // it has groups
		nodes, subject = "--selector "+v1alpha1.LabelPeering+"="+o.nodeName, "Peer "+o.nodeName
	}
	patch := fmt.Sprintf(`{"spec":{"template":{"spec":{"nodeSelector":{%q:%q},"tolerations":[{"key":%q,"operator":"Exists"}]}}}}`,
		v1alpha1.LabelPeering, o.nodeName, v1alpha1.TaintKey)
	fmt.Fprintf(o.stdout, `%[6]s is Ready.

Offload the Deployment NAME (this replaces its tolerations):
  %[1]s patch deployment NAME --patch '%[3]s'
Bring it home again:
  %[1]s rollout undo deployment NAME
Drain the node:
  %[1]s drain %[5]s --ignore-daemonsets --delete-emptydir-data
End the peering:
  %[4]s

`, o.kubectl(), o.nodeName, patch, leave, nodes, subject)
}
