package reflector

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
)

const clusterDomain = "cluster.local"

func (s *scope) renamed() bool { return s.n.Name != s.n.Home }

func headless(service *corev1.Service) bool { return service.Spec.ClusterIP == corev1.ClusterIPNone }

// holdServices decides which Services have copies, and which Ingresses and slices with them, under the scope's lock.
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

// holdService decides which copies one Service has, under the scope's lock.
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
	if old == nil {
		s.warnUnpinned(current)
	}
	s.holdService(current)
	for _, pod := range s.pods {
		s.warnUnreachable(current, pod.object)
	}
}
