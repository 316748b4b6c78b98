package capacity

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
)

func isEligible(spec *v1alpha1.ResourceOfferSpec, node *corev1.Node) bool {
	virtual := node.Labels["type"] == "virtual-kubelet" || node.Labels["liqo.io/type"] == "virtual-node" || node.Labels[v1alpha1.LabelPeering] != ""
	_, repelled := corev1helpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, spec.PodDefaults.Tolerations, func(taint *corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !passing(taint)
	}, false)
	return !virtual && !repelled && labels.SelectorFromValidatedSet(spec.NodeSelector.Strings()).Matches(labels.Set(node.Labels))
}

// passing reports whether a taint only repeats a node's condition, or what an autoscaler is doing with it.
func passing(taint *corev1.Taint) bool {
	return strings.HasPrefix(taint.Key, "node.kubernetes.io/") || taint.Key == "DeletionCandidateOfClusterAutoscaler"
}

func sharedLabels(nodes []*corev1.Node) map[string]string {
	if len(nodes) == 0 {
		return map[string]string{corev1.LabelOSStable: "linux"} // so that the commonest node selector still matches
	}
	shared := map[string]string{}
	for _, key := range []string{corev1.LabelTopologyZone, corev1.LabelTopologyRegion, corev1.LabelInstanceTypeStable, corev1.LabelArchStable, corev1.LabelOSStable} {
		value := nodes[0].Labels[key]
		if value != "" && !slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return node.Labels[key] != value }) {
			shared[key] = value
		}
	}
	return shared
}

// sharedTaints never returns NoExecute: the remote's own taint already evicts what must go.
func sharedTaints(nodes []*corev1.Node) (shared []v1alpha1.Taint) {
	for _, taint := range nodes[0].Spec.Taints {
		lacks := func(node *corev1.Node) bool {
			return !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) && t.Value == taint.Value })
		}
		if taint.Effect != corev1.TaintEffectNoExecute && !passing(&taint) && !slices.ContainsFunc(nodes, lacks) {
			shared = append(shared, v1alpha1.Taint{Key: taint.Key, Value: v1alpha1.LabelValue(taint.Value), Effect: taint.Effect})
		}
	}
	return shared
}
