package podreflector

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/reflector"
)

// translatePlacement drops what the home scheduler has already answered, and keeps what still means something among
// the remote nodes.
func translatePlacement(spec *corev1.PodSpec, home *corev1.Pod, to destination) {
	defaults := &to.offer.PodDefaults
	spec.NodeName, spec.SchedulingGates, spec.SchedulingGroup, spec.EvictionResponders = "", nil, nil, nil
	spec.SchedulerName, spec.PriorityClassName = defaults.SchedulerName, defaults.PriorityClassName
	spec.Priority, spec.PreemptionPolicy, spec.Overhead = nil, nil, nil

	spec.NodeSelector = to.offer.NodeSelector.Strings()
	for _, key := range []string{corev1.LabelOSStable, corev1.LabelArchStable} {
		if value, ok := home.Spec.NodeSelector[key]; ok && spec.NodeSelector[key] == "" {
			spec.NodeSelector[key] = value
		}
	}
	spec.Tolerations = append(slices.DeleteFunc(spec.Tolerations, func(t corev1.Toleration) bool {
		return t.Key == "" || t.Key == v1alpha1.TaintKey || strings.HasPrefix(t.Key, "node.kubernetes.io/") || strings.HasPrefix(t.Key, "node-role.kubernetes.io/")
	}), defaults.Tolerations...)

	for i := range spec.TopologySpreadConstraints {
		spread := &spec.TopologySpreadConstraints[i]
		// Only the hostname is sure to be on every remote node, and a tainted node must not count as an empty domain.
		if spread.TopologyKey != corev1.LabelHostname {
			spread.WhenUnsatisfiable = corev1.ScheduleAnyway
		}
		spread.MinDomains, spread.NodeAffinityPolicy, spread.NodeTaintsPolicy = nil, nil, new(corev1.NodeInclusionPolicyHonor)
		spread.MatchLabelKeys = unmerged(spread.MatchLabelKeys, spread.LabelSelector)
		reflector.Narrow(spread.LabelSelector, v1alpha1.LabelOrigin, to.labels[v1alpha1.LabelOrigin])
	}
	// The API server refuses two constraints with the same key and strictness.
	var spreads []corev1.TopologySpreadConstraint
	for _, spread := range spec.TopologySpreadConstraints {
		if !slices.ContainsFunc(spreads, func(s corev1.TopologySpreadConstraint) bool {
			return s.TopologyKey == spread.TopologyKey && s.WhenUnsatisfiable == spread.WhenUnsatisfiable
		}) {
			spreads = append(spreads, spread)
		}
	}
	spec.TopologySpreadConstraints = spreads

	if spec.Affinity != nil {
		translateAffinity(spec.Affinity, home, to)
	}
	keepInGroup(spec, to.group)
}

// keepInGroup selects the remote nodes with the group's labels. An empty value is a label that is missing or empty.
func keepInGroup(spec *corev1.PodSpec, group map[string]string) {
	terms := []corev1.NodeSelectorTerm{{}}
	for _, key := range slices.Sorted(maps.Keys(group)) {
		if group[key] != "" {
			spec.NodeSelector[key] = group[key]
			continue
		}
		var either []corev1.NodeSelectorTerm
		for _, term := range terms {
			for _, blank := range []corev1.NodeSelectorRequirement{
				{Key: key, Operator: corev1.NodeSelectorOpDoesNotExist}, {Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{""}},
			} {
				either = append(either, corev1.NodeSelectorTerm{MatchExpressions: append(slices.Clone(term.MatchExpressions), blank)})
			}
		}
		terms = either
	}
	if len(terms) > 1 {
		spec.Affinity = cmp.Or(spec.Affinity, &corev1.Affinity{})
		spec.Affinity.NodeAffinity = &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: terms}}
	}
}

func translateAffinity(affinity *corev1.Affinity, home *corev1.Pod, to destination) {
	affinity.NodeAffinity = nil
	if near := affinity.PodAffinity; near != nil {
		// The pods that it must be near may all be at home.
		for _, term := range near.RequiredDuringSchedulingIgnoredDuringExecution {
			near.PreferredDuringSchedulingIgnoredDuringExecution = append(near.PreferredDuringSchedulingIgnoredDuringExecution,
				corev1.WeightedPodAffinityTerm{Weight: 100, PodAffinityTerm: term})
		}
		near.RequiredDuringSchedulingIgnoredDuringExecution = nil
		for i := range near.PreferredDuringSchedulingIgnoredDuringExecution {
			translateTerm(&near.PreferredDuringSchedulingIgnoredDuringExecution[i].PodAffinityTerm, home, to)
		}
	}
	if apart := affinity.PodAntiAffinity; apart != nil {
		for i := range apart.RequiredDuringSchedulingIgnoredDuringExecution {
			translateTerm(&apart.RequiredDuringSchedulingIgnoredDuringExecution[i], home, to)
		}
		for i := range apart.PreferredDuringSchedulingIgnoredDuringExecution {
			translateTerm(&apart.PreferredDuringSchedulingIgnoredDuringExecution[i].PodAffinityTerm, home, to)
		}
	}
}

// translateTerm makes a term match the copies of the pods that it matches at home, and none of the lender's.
func translateTerm(term *corev1.PodAffinityTerm, home *corev1.Pod, to destination) {
	term.MatchLabelKeys, term.MismatchLabelKeys = unmerged(term.MatchLabelKeys, term.LabelSelector), unmerged(term.MismatchLabelKeys, term.LabelSelector)
	reflector.Narrow(term.LabelSelector, v1alpha1.LabelOrigin, to.labels[v1alpha1.LabelOrigin])
	if term.NamespaceSelector == nil && (len(term.Namespaces) == 0 || slices.Equal(term.Namespaces, []string{home.Namespace})) {
		term.Namespaces = nil
		return
	}
	// The home API server has validated the selector.
	if selector, err := metav1.LabelSelectorAsSelector(term.NamespaceSelector); err == nil && !selector.Empty() {
		if names := append(term.Namespaces, to.homeNamespaces(selector)...); len(names) > 0 {
			reflector.Narrow(term.LabelSelector, v1alpha1.LabelHomeNamespace, names...)
		} else {
			term.LabelSelector, term.MatchLabelKeys, term.MismatchLabelKeys = nil, nil, nil // matches nothing
		}
	}
	term.Namespaces, term.NamespaceSelector = nil, &metav1.LabelSelector{}
}

// unmerged drops the keys that the home API server has merged into the selector. The remote would refuse them twice.
func unmerged(keys []string, selector *metav1.LabelSelector) []string {
	return slices.DeleteFunc(keys, func(key string) bool {
		return selector != nil && slices.ContainsFunc(selector.MatchExpressions, func(r metav1.LabelSelectorRequirement) bool { return r.Key == key })
	})
}
