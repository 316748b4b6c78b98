// Package webhook lets a namespace's label offload unmodified workloads, and keeps other pods off virtual nodes.
package webhook

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/pod-security-admission/policy"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/podreflector"
	"peerlet.dev/peerlet/pkg/remote"
)

// facts is what the placement of a new pod depends on.
type facts struct {
	namespace *corev1.Namespace
	peers     []peer
	// services are the namespace's, and service finds one of any namespace.
	services []*corev1.Service
	service  func(namespace, name string) *corev1.Service
	// remoteClaim reports whether the named claim's data is, or will be, in a remote cluster.
	remoteClaim func(name string) bool
	remoteClass func(name string) bool
	security    policy.Evaluator
}

type peer struct {
	offer *v1alpha1.ResourceOffer
	// tunnel is nil without a pod network.
	tunnel *v1alpha1.TunnelEndpoint
}

// place changes the pod's tolerations and affinity, and nothing else.
func place(pod *corev1.Pod, f facts) {
	offload := f.namespace.Labels[v1alpha1.LabelOffload]
	asked := podreflector.Asked(pod)
	virtual := func(operator corev1.NodeSelectorOperator, peerings ...string) corev1.NodeSelectorRequirement {
		return corev1.NodeSelectorRequirement{Key: v1alpha1.LabelPeering, Operator: operator, Values: peerings}
	}
	keepHome := func() {
		if !asked && slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.Key == "" }) {
			Require(pod, virtual(corev1.NodeSelectorOpDoesNotExist))
		}
	}
	if pod.Spec.NodeName != "" || remote.NodeBound(pod) {
		return
	}
	if !slices.Contains(v1alpha1.OffloadPolicies(), offload) {
		keepHome()
		return
	}
	toleration := corev1.Toleration{Key: v1alpha1.TaintKey, Operator: corev1.TolerationOpExists}
	switch barred := f.barred(pod); {
	case offload == v1alpha1.OffloadAlways:
		Require(pod, virtual(corev1.NodeSelectorOpExists))
	case asked, slices.ContainsFunc(pod.Spec.Volumes, f.remoteVolume): // with such a volume it could not run at home
	case len(barred) > 0 && len(barred) == len(f.peers), !f.portable(pod):
		keepHome()
		return
	case len(barred) > 0:
		Require(pod, virtual(corev1.NodeSelectorOpNotIn, barred...))
	}
	if offload == v1alpha1.OffloadBurst {
		// The preference alone loses to the scheduler's wish to spread, so virtual nodes then also have a
		// PreferNoSchedule taint, which this toleration leaves in force.
		toleration.Effect = corev1.TaintEffectNoSchedule
		affinity := nodeAffinity(pod)
		affinity.PreferredDuringSchedulingIgnoredDuringExecution = append(affinity.PreferredDuringSchedulingIgnoredDuringExecution, corev1.PreferredSchedulingTerm{
			Weight: 100, Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{virtual(corev1.NodeSelectorOpDoesNotExist)}},
		})
	}
	if !asked {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, toleration)
	}
}

func (f facts) remoteVolume(volume corev1.Volume) bool {
	return volume.PersistentVolumeClaim != nil && f.remoteClaim(volume.PersistentVolumeClaim.ClaimName) ||
		volume.Ephemeral != nil && volume.Ephemeral.VolumeClaimTemplate != nil && f.remoteClass(*cmp.Or(volume.Ephemeral.VolumeClaimTemplate.Spec.StorageClassName, new("")))
}

func nodeAffinity(pod *corev1.Pod) *corev1.NodeAffinity {
	pod.Spec.Affinity = cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
	pod.Spec.Affinity.NodeAffinity = cmp.Or(pod.Spec.Affinity.NodeAffinity, &corev1.NodeAffinity{})
	return pod.Spec.Affinity.NodeAffinity
}

// Require adds a requirement to each of a pod's required node selector terms, which are alternatives.
func Require(pod *corev1.Pod, requirement corev1.NodeSelectorRequirement) {
	affinity := nodeAffinity(pod)
	required := cmp.Or(affinity.RequiredDuringSchedulingIgnoredDuringExecution, &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{}}})
	for i := range required.NodeSelectorTerms {
		required.NodeSelectorTerms[i].MatchExpressions = append(required.NodeSelectorTerms[i].MatchExpressions, requirement)
	}
	affinity.RequiredDuringSchedulingIgnoredDuringExecution = required
}
