package cli

import (
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/home"
)

// onceReady calls ready whenever the node is seen Ready.
func onceReady(ctx context.Context, h *home.Cluster, name string, ready func()) {
	h.Nodes().Follow(ctx, name, func(_, node *corev1.Node) {
		if node != nil && slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}) {
			ready()
		}
	})
}

// welcome prints what to try next, as lines for a shell.
func (o *options) welcome(context string) {
	kubectl := "kubectl"
	if path, err := filepath.Abs(o.home); o.home != "" && err == nil {
		kubectl += " --kubeconfig " + quote(path)
	}
	if context != "" {
		kubectl += " --context " + quote(context)
	}
	patch := fmt.Sprintf(`{"spec":{"template":{"spec":{"nodeSelector":{%q:%q},"tolerations":[{"key":%q,"operator":"Exists"}]}}}}`,
		corev1.LabelHostname, o.nodeName, v1alpha1.TaintKey)
	fmt.Fprintf(o.stdout, `Node %[2]s is Ready.

Offload the Deployment NAME (this replaces its tolerations):
  %[1]s patch deployment NAME --patch '%[3]s'
Bring it home again:
  %[1]s rollout undo deployment NAME
Drain the node:
  %[1]s drain %[2]s --ignore-daemonsets --delete-emptydir-data
End the peering:
  %[1]s --namespace %[4]s delete resourceoffer %[2]s

`, kubectl, o.nodeName, patch, o.namespace)
}

func quote(word string) string {
	if regexp.MustCompile(`^[-\w./:@]+$`).MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
