// Package webhook lets a namespace's label offload unmodified workloads, and keeps other pods off virtual nodes.
package webhook

import (
	"cmp"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/podreflector"
	"peerlet.dev/peerlet/pkg/reflector"
	"peerlet.dev/peerlet/pkg/remote"
)

// facts is what the placement of a new pod depends on.
type facts struct {
	namespace *corev1.Namespace
	peers     []peer
	services  []*corev1.Service
	// remoteClaim reports whether the named claim's data is, or will be, in a remote cluster.
	remoteClaim func(name string) bool
	remoteClass func(name string) bool
}

type peer struct {
	offer   *v1alpha1.ResourceOffer
	network bool
}

// place changes the pod's tolerations and affinity, and nothing else.
func place(pod *corev1.Pod, f facts) {
	policy := f.namespace.Labels[v1alpha1.LabelOffload]
	asked := slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.Key == v1alpha1.TaintKey })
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
	if !slices.Contains(v1alpha1.OffloadPolicies(), policy) {
		keepHome()
		return
	}
	toleration := corev1.Toleration{Key: v1alpha1.TaintKey, Operator: corev1.TolerationOpExists}
	switch barred := f.barred(pod); {
	case policy == v1alpha1.OffloadAlways:
		Require(pod, virtual(corev1.NodeSelectorOpExists))
	case asked, slices.ContainsFunc(pod.Spec.Volumes, f.remoteVolume): // with such a volume it could not run at home
	case len(barred) > 0 && len(barred) == len(f.peers), !f.portable(pod):
		keepHome()
		return
	case len(barred) > 0:
		Require(pod, virtual(corev1.NodeSelectorOpNotIn, barred...))
	}
	if policy == v1alpha1.OffloadBurst {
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

// portable reports whether a pod without remote volumes would be the same pod on some virtual node.
func (f facts) portable(pod *corev1.Pod) bool {
	spec := &pod.Spec
	if slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool {
		return v.HostPath != nil || v.PersistentVolumeClaim != nil || v.Ephemeral != nil
	}) {
		return false
	}
	return !spec.HostNetwork && !spec.HostPID && !spec.HostIPC && podreflector.Refusal(pod, f.namespace, &v1alpha1.ResourceOfferSpec{}) == "" &&
		(len(f.peers) > 0 || !f.needsNetwork(pod))
}

// barred names the peerings that would refuse the pod or cut it off.
func (f facts) barred(pod *corev1.Pod) (names []string) {
	needsNetwork, privileged := f.needsNetwork(pod), needsPrivileges(pod)
	for _, p := range f.peers {
		if needsNetwork && !p.network || privileged && p.offer.Spec.PodSecurity != "privileged" || podreflector.Refusal(pod, f.namespace, &p.offer.Spec) != "" {
			names = append(names, p.offer.Name)
		}
	}
	slices.Sort(names)
	return names
}

var word = regexp.MustCompile(`[a-z][-a-z0-9]*`)

// needsNetwork reports whether a Service of the namespace selects the pod, or the pod's spec seems to name one.
func (f facts) needsNetwork(pod *corev1.Pod) bool {
	words := map[string]bool{}
	for c := range reflector.Containers(&pod.Spec) {
		texts := slices.Concat(c.Command, c.Args)
		for _, env := range c.Env {
			texts = append(texts, env.Value)
		}
		for _, text := range texts {
			for _, found := range word.FindAllString(text, -1) {
				words[found] = true
			}
		}
	}
	return slices.ContainsFunc(f.services, func(service *corev1.Service) bool {
		selector := service.Spec.Selector
		return len(selector) > 0 && (words[service.Name] || labels.ValidatedSetSelector(selector).Matches(labels.Set(pod.Labels)))
	})
}

// needsPrivileges knows the commonest ways to fall short of the baseline Pod Security level.
func needsPrivileges(pod *corev1.Pod) bool {
	for c := range reflector.Containers(&pod.Spec) {
		security := cmp.Or(c.SecurityContext, &corev1.SecurityContext{})
		added := cmp.Or(security.Capabilities, &corev1.Capabilities{}).Add
		if security.Privileged != nil && *security.Privileged || slices.ContainsFunc(added, func(c corev1.Capability) bool { return c != "NET_BIND_SERVICE" }) ||
			slices.ContainsFunc(c.Ports, func(port corev1.ContainerPort) bool { return port.HostPort != 0 }) {
			return true
		}
	}
	return false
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
