package reflector

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
)

const (
	clusterDomain = "cluster.local"
	// nowhere is an address for documentation, which no network routes.
	nowhere = "192.0.2.0"
)

func (s *scope) renamed() bool { return s.n.Name != s.n.Home }

func headless(service *corev1.Service) bool { return service.Spec.ClusterIP == corev1.ClusterIPNone }

// holdServices decides which Services, and Ingresses and slices with them, have copies, under the scope's lock, as for holdService.
func (s *scope) holdServices() {
	var api []key
	if len(s.pods) > 0 {
		api = s.holdAPI()
	}
	replace(s, s.homeServices, "", nil, api...)
	s.holdIngresses()
	for _, service := range s.home.Services().In(s.n.Home) {
		s.holdService(service)
	}
	s.holdSlices("")
}

func (s *scope) holdService(home *corev1.Service) {
	if home.Name == apiName {
		return // holdAPI stands in for it
	}
	var keys []key
	joined, class := s.joinedAs(home), s.offer.Load().LoadBalancerClassMap[ptr.Deref(home.Spec.LoadBalancerClass, "")]
	hold := func(name string, content func(*corev1.Service, *remote.Namespace, string) *corev1.Service) {
		keys = append(keys, s.services.hold(name, source[*corev1.Service]{
			version: func() string { return home.ResourceVersion + " " + joined + " " + class },
			fetch: func(context.Context, *corev1.Service) (*corev1.Service, time.Time, error) {
				service := content(home, s.n, class)
				if name == joined {
					service.Labels = map[string]string{v1alpha1.LabelJoined: "true"}
				}
				return service, time.Time{}, nil
			},
		}))
	}
	// A joined copy outlasts the namespace's pods, since those of other namespaces have resolved its address.
	if len(s.pods) > 0 || joined == home.Name {
		hold(home.Name, remoteService)
	}
	if joined != "" && joined != home.Name {
		hold(joined, unpublishedTwin)
	}
	if len(s.pods) > 0 && s.renamed() && headless(home) {
		hold(s.pinnedTo(home), addressedTwin)
	}
	replace(s, s.homeServices, home.Name, home, keys...)
}

func (s *scope) serviceChanged(old, current *corev1.Service) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.joinedAs(old) != s.joinedAs(current) {
		defer s.holdSlices(live.Either(old, current).Name)
	}
	if current == nil {
		replace(s, s.homeServices, old.Name, nil)
		s.warned.Delete(old.Name)
		return
	}
	if old == nil && len(s.pods) > 0 && s.renamed() && s.home.Services().Synced() && slices.ContainsFunc(s.n.Pods.All(), pinned) {
		s.events.Eventf(current, corev1.EventTypeWarning, "NameNotPinned", "Pods that were offloaded to %s before this Service existed, and do not use a tunnel's name server, "+
			"find it only by its short name, since their remote namespace is %s. Restart those that use %s.%s", s.remote.Origin.Peering, s.n.Name, current.Name, s.n.Home)
	}
	s.holdService(current)
	for _, pod := range s.pods {
		s.warnUnreachable(current, pod.object)
	}
}

func pinned(twin *corev1.Pod) bool { return !remote.TunnelDNS(twin) && !remote.Ended(twin) }

func (s *scope) warnAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, service := range s.homeServices {
		for _, pod := range s.pods {
			s.warnUnreachable(service.object, pod.object)
		}
	}
}

// warnUnreachable tells a Service, once, that it selects a pod with no address at home.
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

func sameLabels(a, b *corev1.Pod) bool { return maps.Equal(a.Labels, b.Labels) }

// remoteService returns the copy of a Service. It selects only our pods, and is closed to the outside unless annotated.
func remoteService(home *corev1.Service, n *remote.Namespace, class string) *corev1.Service {
	service := &corev1.Service{Spec: *home.Spec.DeepCopy()}
	spec := &service.Spec
	if spec.Type == corev1.ServiceTypeExternalName {
		if name, local := strings.CutSuffix(strings.TrimSuffix(spec.ExternalName, "."), "."+n.Home+".svc."+clusterDomain); local {
			spec.ExternalName = name + "." + n.Name + ".svc." + clusterDomain
		}
		spec.ExternalIPs = nil
		return service
	}
	if !headless(home) {
		spec.ClusterIP, spec.ClusterIPs = "", nil
	}
	spec.IPFamilies, spec.IPFamilyPolicy, spec.ExternalIPs, spec.LoadBalancerIP, spec.HealthCheckNodePort = nil, nil, nil, "", 0
	for i := range spec.Ports {
		spec.Ports[i].NodePort = 0
	}
	// At home, all offloaded pods are on one node.
	spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyCluster)
	if len(spec.Selector) > 0 {
		spec.Selector[v1alpha1.LabelOrigin] = n.Labels[v1alpha1.LabelOrigin]
	}
	if spec.LoadBalancerClass = nil; exposed(home) {
		if service.Annotations = published(home.Annotations, class); class != "" && spec.Type == corev1.ServiceTypeLoadBalancer {
			spec.LoadBalancerClass = &class
		}
		return service
	}
	spec.Type, spec.ExternalTrafficPolicy = corev1.ServiceTypeClusterIP, ""
	spec.LoadBalancerSourceRanges, spec.AllocateLoadBalancerNodePorts = nil, nil
	return service
}

// addressedTwin gives a headless Service the one address that a pinned name needs.
func addressedTwin(home *corev1.Service, n *remote.Namespace, class string) *corev1.Service {
	twin := remoteService(home, n, class)
	twin.Spec.ClusterIP, twin.Spec.ClusterIPs = "", nil
	if len(twin.Spec.Ports) == 0 {
		const discard = 9
		twin.Spec.Ports = []corev1.ServicePort{{Port: discard}}
	}
	return twin
}

func mergeService(into, want *corev1.Service) bool {
	if want.Labels[v1alpha1.LabelJoined] == "" {
		delete(into.Labels, v1alpha1.LabelJoined)
	}
	had := into.Spec
	into.Spec = *want.Spec.DeepCopy()
	if want.Spec.Type != corev1.ServiceTypeExternalName {
		into.Spec.ClusterIP, into.Spec.ClusterIPs, into.Spec.IPFamilies, into.Spec.IPFamilyPolicy = had.ClusterIP, had.ClusterIPs, had.IPFamilies, had.IPFamilyPolicy
	}
	if had.Type == corev1.ServiceTypeLoadBalancer && want.Spec.Type == had.Type {
		into.Spec.LoadBalancerClass = had.LoadBalancerClass
		return sameClass(into, want)
	}
	return (had.ClusterIP == corev1.ClusterIPNone) == headless(want)
}

// pinnedTo names the remote Service whose address stands for a home Service's qualified names.
func (s *scope) pinnedTo(home *corev1.Service) string {
	if headless(home) {
		return remote.Twin(home.Name)
	}
	return home.Name
}

// pins returns the names that the remote's DNS would answer with a stranger's address, or not at all.
func (s *scope) pins(overQuota []string) (aliases []corev1.HostAlias, err error) {
	pin := func(target, name, namespace string, more ...string) {
		ip := nowhere
		if service := s.n.Services.Get(s.n.Name, target); service != nil {
			ip = service.Spec.ClusterIP
		} else if !slices.Contains(overQuota, target) {
			err = fmt.Errorf("%s is not there yet", s.services.describe(target))
			return
		}
		name += "." + namespace
		aliases = append(aliases, corev1.HostAlias{IP: ip, Hostnames: append(more, name, name+".svc", name+".svc."+clusterDomain)})
	}
	pin(s.apiService(), apiName, metav1.NamespaceDefault, apiName)
	if s.renamed() {
		services := s.home.Services().In(s.n.Home)
		slices.SortFunc(services, func(a, b *corev1.Service) int { return strings.Compare(a.Name, b.Name) })
		for _, home := range services {
			if home.Name != apiName && home.Spec.Type != corev1.ServiceTypeExternalName {
				pin(s.pinnedTo(home), home.Name, s.n.Home)
			}
		}
	}
	return aliases, err
}
