package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/webhook"
)

// checkDaemonSets names those whose pods land on a virtual node, where they stay Pending and hold up rollouts.
func (c *checker) checkDaemonSets(ctx context.Context) {
	sets, err := c.h.AppsV1().DaemonSets("").List(ctx, metav1.ListOptions{})
	if err == nil {
		err = c.h.Nodes().Wait(ctx)
	}
	if err != nil {
		c.say(finding{warned, "DaemonSets are not checked: " + err.Error(), "allow listing DaemonSets and nodes"})
		return
	}
	nodes := c.h.Nodes().All()
	if len(nodes) == 0 { // as the first will be
		nodes = append(nodes, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"type": "virtual-kubelet", corev1.LabelOSStable: "linux"}},
			Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: v1alpha1.TaintKey, Value: v1alpha1.TaintValue, Effect: corev1.TaintEffectNoSchedule}}},
		})
	}
	clean := true
	for _, set := range sets.Items {
		if spec := &set.Spec.Template.Spec; slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return lands(spec, node) }) {
			clean = false
			c.say(finding{warned, fmt.Sprintf("DaemonSet %s/%s lands on virtual nodes, where its pods stay Pending and hold up its rollouts", set.Namespace, set.Name),
				fmt.Sprintf("%s --namespace %s patch daemonset %s --patch %s", c.kubectl(), set.Namespace, set.Name, quote(keepOff(spec)))})
		}
	}
	if clean {
		c.say(finding{text: "no DaemonSet lands on virtual nodes"})
	}
}

func lands(spec *corev1.PodSpec, node *corev1.Node) bool {
	// The DaemonSet controller adds tolerations for Kubernetes' own taints.
	_, repelled := corev1helpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, spec.Tolerations, func(taint *corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !strings.HasPrefix(taint.Key, "node.kubernetes.io/")
	}, false)
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: *spec}).Match(node) // an invalid term matches nothing
	return matches && !repelled
}

// keepOff returns the patch that adds the exclusion to each of the pod's own node selector terms.
func keepOff(spec *corev1.PodSpec) string {
	pod := &corev1.Pod{Spec: *spec.DeepCopy()}
	webhook.Require(pod, corev1.NodeSelectorRequirement{Key: "type", Operator: corev1.NodeSelectorOpNotIn, Values: []string{"virtual-kubelet"}})
	text, _ := json.Marshal(pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution) // plain data
	return fmt.Sprintf(`{"spec":{"template":{"spec":{"affinity":{"nodeAffinity":{"requiredDuringSchedulingIgnoredDuringExecution":%s}}}}}}`, text)
}
