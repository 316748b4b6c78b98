package reflector

import (
	"cmp"
	"context"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"peerlet.dev/peerlet/pkg/live"
)

const legacyClass = "kubernetes.io/ingress.class"

func (s *scope) watchIngresses() *kind[*networkingv1.Ingress] {
	s.watchesIngresses.Store(true)
	k := newKind(s.lifetime, s, "Ingress", s.remote.NetworkingV1().Ingresses(s.n.Name), s.n.Ingresses(), mergeIngress)
	k.accounted = func() bool { return s.home.Ingresses().Synced() && s.accounted() }
	k.cache.Subscribe(s.lifetime, func(old, current *networkingv1.Ingress) {
		s.publications.Add(publication{true, s.n.Home, live.Either(old, current).Name})
	})
	return k
}

// holdIngresses decides which Ingresses have copies, and which Services are behind them, under the scope's lock.
func (s *scope) holdIngresses() {
	gone := sets.KeySet(s.homeIngresses)
	clear(s.backends)
	for _, home := range s.home.Ingresses().In(s.n.Home) {
		if !exposed(home) {
			continue
		}
		s.backends.Insert(backends(&home.Spec)...)
		if len(s.pods) > 0 {
			gone.Delete(home.Name)
			s.holdIngress(home)
		}
	}
	for name := range gone {
		replace(s, s.homeIngresses, name, nil)
	}
}

func (s *scope) holdIngress(home *networkingv1.Ingress) {
	class := s.offer.Load().IngressClassMap[*cmp.Or(home.Spec.IngressClassName, new(home.Annotations[legacyClass]))]
	replace(s, s.homeIngresses, home.Name, home, s.ingresses().hold(home.Name, source[*networkingv1.Ingress]{
		version: func() string { return home.ResourceVersion + " " + class },
		fetch: func(_ context.Context, present *networkingv1.Ingress) (*networkingv1.Ingress, time.Time, error) {
			if present == nil || !equality.Semantic.DeepEqual(present.Spec.TLS, home.Spec.TLS) {
				s.warnOfSecrets(home)
			}
			return remoteIngress(home, class), time.Time{}, nil
		},
	}))
}

func (s *scope) ingressChanged(old, current *networkingv1.Ingress) {
	if exposed(old) || exposed(current) {
		s.review()
	}
}

func backends(spec *networkingv1.IngressSpec) (services []string) {
	add := func(backend *networkingv1.IngressBackend) {
		if backend != nil && backend.Service != nil {
			services = append(services, backend.Service.Name)
		}
	}
	add(spec.DefaultBackend)
	for _, rule := range spec.Rules {
		for _, path := range cmp.Or(rule.HTTP, &networkingv1.HTTPIngressRuleValue{}).Paths {
			add(&path.Backend)
		}
	}
	return services
}

// remoteIngress names the class in the way that the original does, since some controllers read only the annotation.
func remoteIngress(home *networkingv1.Ingress, class string) *networkingv1.Ingress {
	spec, annotations := *home.Spec.DeepCopy(), merged(home.Annotations, nil)
	_, legacy := annotations[legacyClass]
	delete(annotations, legacyClass)
	if spec.IngressClassName = nil; class != "" && (home.Spec.IngressClassName != nil || !legacy) {
		spec.IngressClassName = &class
	}
	if class != "" && legacy {
		annotations[legacyClass] = class
	}
	return &networkingv1.Ingress{ObjectMeta: metav1.ObjectMeta{Annotations: published(annotations, class)}, Spec: spec}
}

func mergeIngress(into, want *networkingv1.Ingress) bool {
	class := cmp.Or(want.Spec.IngressClassName, into.Spec.IngressClassName)
	into.Spec = want.Spec
	into.Spec.IngressClassName = class
	return sameClass(into, want)
}
