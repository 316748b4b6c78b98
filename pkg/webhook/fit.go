package webhook

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	podsecurity "k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/podreflector"
	"peerlet.dev/peerlet/pkg/reflector"
)

// portable reports whether a pod without remote volumes would be the same pod on some virtual node.
func (f facts) portable(pod *corev1.Pod) bool {
	spec := &pod.Spec
	if slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool {
		return v.HostPath != nil || v.PersistentVolumeClaim != nil || v.Ephemeral != nil
	}) {
		return false
	}
	return !spec.HostNetwork && !spec.HostPID && !spec.HostIPC && podreflector.Refusal(pod, f.namespace, &v1alpha1.ResourceOfferSpec{}) == "" &&
		(len(f.peers) > 0 || !f.served(pod) && !f.callsService(pod))
}

// barred names the peerings that would refuse the pod or cut it off.
func (f facts) barred(pod *corev1.Pod) (names []string) {
	if len(f.peers) == 0 {
		return nil // nor are any Services gathered, under always
	}
	served, calls := f.served(pod), f.callsService(pod)
	for _, p := range f.peers {
		if served && p.tunnel == nil || calls && !p.tunnel.WireGuard() || !f.admits(p.offer, pod) {
			names = append(names, p.offer.Name)
		}
	}
	slices.Sort(names)
	return names
}

func (f facts) admits(offer *v1alpha1.ResourceOffer, pod *corev1.Pod) bool {
	terms := &offer.Status.Terms
	if len(terms.Namespaces) > 0 && !slices.Contains(terms.Namespaces, f.namespace.Name) || podreflector.Refusal(pod, f.namespace, &offer.Spec) != "" {
		return false
	}
	for _, required := range terms.Required {
		kind, name, _ := strings.Cut(required, ".")
		for c := range reflector.Containers(&pod.Spec) {
			// A limit stands in for a missing request.
			_, limited := c.Resources.Limits[corev1.ResourceName(name)]
			if _, requested := c.Resources.Requests[corev1.ResourceName(name)]; !limited && (!requested || kind == "limits") {
				return false
			}
		}
	}
	level := podsecurity.LevelVersion{Level: podsecurity.Level(cmp.Or(terms.PodSecurity, offer.Spec.PodSecurity)), Version: podsecurity.LatestVersion()}
	return policy.AggregateCheckResults(f.security.EvaluatePod(level, &pod.ObjectMeta, &pod.Spec)).Allowed
}

// served reports whether a Service selects the pod.
func (f facts) served(pod *corev1.Pod) bool {
	return slices.ContainsFunc(f.services, func(service *corev1.Service) bool {
		return len(service.Spec.Selector) > 0 && labels.ValidatedSetSelector(service.Spec.Selector).Matches(labels.Set(pod.Labels))
	})
}

var hostname = regexp.MustCompile(`[a-z][-a-z0-9]*(\.[a-z0-9][-a-z0-9]*)*`)

// callsService reports whether the pod's spec seems to name a Service. Only Peerlet's own tunnel has that lead to home's pods.
func (f facts) callsService(pod *corev1.Pod) bool {
	isService := func(namespace, name string) bool {
		service := f.service(namespace, name)
		return service != nil && name != "kubernetes" && (service.Spec.Type != corev1.ServiceTypeExternalName || namespace != f.namespace.Name)
	}
	for c := range reflector.Containers(&pod.Spec) {
		texts := slices.Concat(c.Command, c.Args)
		for _, env := range c.Env {
			texts = append(texts, env.Value)
		}
		for _, host := range hostname.FindAllString(strings.Join(texts, " "), -1) {
			parts := strings.Split(host, ".")
			for i, part := range parts {
				if isService(f.namespace.Name, part) || i > 0 && isService(part, parts[i-1]) {
					return true
				}
			}
		}
	}
	return false
}
