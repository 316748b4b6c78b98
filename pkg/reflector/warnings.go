package reflector

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"peerlet.dev/peerlet/pkg/remote"
)

// warnHolders tells some of those who hold a copy that it is not in step.
func (s *scope) warnHolders(k key, err error) {
	const most = 10
	var objects []runtime.Object
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, service := range s.homeServices {
		if service.object != nil && slices.Contains(service.keys, k) {
			objects = append(objects, service.object)
		}
	}
	for _, slice := range s.homeSlices {
		if service := s.homeServices[serviceOf(slice.object)].object; service != nil && slices.Contains(slice.keys, k) {
			objects = append(objects, service)
		}
	}
	if ingress := s.homeIngresses[k.name]; slices.Contains(ingress.keys, k) {
		objects = append(objects, ingress.object)
	}
	if policy := s.homePolicies[k.name]; slices.Contains(policy.keys, k) {
		objects = append(objects, policy.object)
	}
	for _, pod := range s.pods {
		if len(objects) < most && (slices.Contains(pod.keys, k) || slices.Contains(s.homeServices[""].keys, k)) {
			objects = append(objects, pod.object)
		}
	}
	for _, object := range objects {
		s.events.Event(object, corev1.EventTypeWarning, "ReflectionFailed", err.Error())
	}
}

// warnAll is warnUnreachable for every Service and pod.
func (s *scope) warnAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, service := range s.homeServices {
		for _, pod := range s.pods {
			s.warnUnreachable(service.object, pod.object)
		}
	}
}

// warnUnreachable tells a Service, once, that it selects a pod with no address at home, under the scope's lock.
func (s *scope) warnUnreachable(service *corev1.Service, pod *corev1.Pod) {
	if service == nil || len(service.Spec.Selector) == 0 || s.warned.Has(service.Name) ||
		!labels.ValidatedSetSelector(service.Spec.Selector).Matches(labels.Set(pod.Labels)) || s.tunnel() != nil {
		return
	}
	s.warned.Insert(service.Name)
	s.events.Eventf(service, corev1.EventTypeWarning, "NoPodNetwork", "This Service selects pods on virtual node %s, which only other pods there can reach. "+
		"To reach them from this cluster, give the peering a pod network with --network", pod.Spec.NodeName)
	if s.renamed() && headless(service) {
		s.events.Eventf(service, corev1.EventTypeWarning, "NameNotPinned", "In remote namespace %s, offloaded pods must name this Service's pods without "+
			"the namespace, as in NAME.%s", s.n.Name, service.Name)
	}
}

// warnUnpinned tells a new Service of the pods that cannot learn its qualified names, under the scope's lock.
func (s *scope) warnUnpinned(service *corev1.Service) {
	pinned := func(twin *corev1.Pod) bool { return !remote.TunnelDNS(twin) && !remote.Ended(twin) }
	if len(s.pods) > 0 && s.renamed() && s.home.Services().Synced() && slices.ContainsFunc(s.n.Pods.All(), pinned) {
		s.events.Eventf(service, corev1.EventTypeWarning, "NameNotPinned", "Pods that were offloaded to %s before this Service existed, and do not use a tunnel's name server, "+
			"find it only by its short name, since their remote namespace is %s. Restart those that use %s.%s", s.remote.Origin.Peering, s.n.Name, service.Name, s.n.Home)
	}
}

// warnOfSecrets tells a published Ingress of the certificates that do not go with it.
func (s *scope) warnOfSecrets(home *networkingv1.Ingress) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, tls := range home.Spec.TLS {
		if tls.SecretName != "" && !s.secrets.held(tls.SecretName) {
			s.events.Eventf(home, corev1.EventTypeWarning, "SecretNotCopied", "Secret %s stays at home, since no offloaded pod refers to it. "+
				"For TLS at %s it must exist there, in namespace %s", tls.SecretName, s.remote.Origin.Peering, s.n.Name)
		}
	}
}
