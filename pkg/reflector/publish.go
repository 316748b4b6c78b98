package reflector

import (
	"context"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/live"
)

// annotationClass is the class that we asked for. The copy's own may be a default that the remote has filled in.
const annotationClass = v1alpha1.Prefix + "class"

// exposed reports whether an object, which may be nil, is to be published.
func exposed[T live.Resource](object T) bool {
	var none T
	return object != none && object.GetAnnotations()[v1alpha1.AnnotationExpose] == "true"
}

// published returns the annotations of a published copy. They are how a load balancer is made internal.
func published(original map[string]string, class string) map[string]string {
	original = maps.Clone(original)
	delete(original, corev1.LastAppliedConfigAnnotation)
	annotations, keys := Overlay(nil, "", original)
	// Our two are listed as well, so that they go when it is no longer published.
	annotations[annotationClass] = class
	annotations[v1alpha1.AnnotationCopiedAnnotations] = strings.Join([]string{annotationClass, v1alpha1.AnnotationCopiedAnnotations, keys}, " ")
	return annotations
}

// sameClass reports whether a copy can stay. A class cannot change, or not back to the default.
func sameClass(present, want metav1.Object) bool {
	return present.GetAnnotations()[annotationClass] == want.GetAnnotations()[annotationClass]
}

// publication names a home Service or Ingress whose remote addresses are to be reported.
type publication struct {
	Ingress         bool
	Namespace, Name string
}

// followPublished has a home object looked at again when it changes, since another may have let go of its status.
func followPublished[T live.Resource](ctx context.Context, f *Reflector, cache *live.Cache[T], ingress bool) {
	var none T
	cache.Subscribe(ctx, func(_, current T) {
		if current != none && (exposed(current) || f.reported(current)) {
			f.publications.Add(publication{ingress, current.GetNamespace(), current.GetName()})
		}
	})
}

func (f *Reflector) reported(object metav1.Object) bool {
	return object.GetAnnotations()[v1alpha1.AddressPrefix+f.remote.Origin.Peering] != ""
}

// report brings the addresses of a copy home, or withdraws those of one that is gone.
func (f *Reflector) report(ctx context.Context, p publication) (err error) {
	if f.remote.Usable() != nil {
		f.publications.AddAfter(p, recheck)
		return nil //nolint:nilerr // the node's conditions report it
	}
	var addresses home.Addresses
	s, peering := f.scope(p.Namespace), f.remote.Origin.Peering
	if service := f.home.Services().Get(p.Namespace, p.Name); service != nil && !p.Ingress {
		if s != nil && exposed(service) && service.Spec.Type == corev1.ServiceTypeLoadBalancer {
			if addresses, err = addressesOf(ctx, s.services, p.Name, home.ServiceAddresses); err != nil {
				return err
			}
		}
		return f.home.ReportService(ctx, service, peering, addresses)
	}
	if ingress := f.home.Ingresses().Get(p.Namespace, p.Name); ingress != nil && p.Ingress {
		if s != nil && exposed(ingress) && (s.watchesIngresses.Load() || f.reported(ingress)) {
			if addresses, err = addressesOf(ctx, s.ingresses(), p.Name, home.IngressAddresses); err != nil {
				return err
			}
		}
		return f.home.ReportIngress(ctx, ingress, peering, addresses)
	}
	return nil
}

func addressesOf[T live.Resource](ctx context.Context, k *kind[T], name string, read func(T) home.Addresses) (home.Addresses, error) {
	var none T
	err := k.cache.Wait(ctx)
	if twin := k.cache.Get(k.scope.n.Name, name); twin != none {
		return read(twin), nil
	}
	return "", err
}
