package home

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/live"
)

// Addresses lists the IP addresses and names of a load balancer, with commas between.
type Addresses string

func (a Addresses) with(more ...string) Addresses {
	return Addresses(strings.Join(slices.DeleteFunc(append([]string{string(a)}, more...), func(s string) bool { return s == "" }), ","))
}

func (a Addresses) list() []string {
	return strings.FieldsFunc(string(a), func(r rune) bool { return r == ',' })
}

// ServiceAddresses returns those in a Service's status.
func ServiceAddresses(service *corev1.Service) (a Addresses) {
	for _, point := range service.Status.LoadBalancer.Ingress {
		a = a.with(point.IP, point.Hostname)
	}
	return a
}

// IngressAddresses returns those in an Ingress's status.
func IngressAddresses(ingress *networkingv1.Ingress) (a Addresses) {
	for _, point := range ingress.Status.LoadBalancer.Ingress {
		a = a.with(point.IP, point.Hostname)
	}
	return a
}

// reported returns a published object's annotations and status once a peering's addresses, which may be none, are in
// them. A status that another has filled is left alone. So is one that another has emptied, until the addresses change.
func reported(had map[string]string, status Addresses, peering string, addresses Addresses) (map[string]string, Addresses) {
	annotations, key := map[string]string{}, v1alpha1.AddressPrefix+peering
	maps.Copy(annotations, had)
	last, from := Addresses(had[key]), had[v1alpha1.AnnotationStatusFrom]
	free := from == "" && (status == "" || status == addresses)
	if free || from == peering && (status == last || status == addresses || status == "" && addresses != last) {
		status, annotations[v1alpha1.AnnotationStatusFrom] = addresses, peering
	}
	if annotations[key] = string(addresses); addresses == "" {
		if delete(annotations, key); free || from == peering {
			delete(annotations, v1alpha1.AnnotationStatusFrom)
		}
	}
	return annotations, status
}

// report stores the annotations and the status in one write, so that a crash cannot leave a status without its owner.
func report[T live.Resource](ctx context.Context, cache *live.Cache[T], object T, status Addresses, peering string, addresses Addresses,
	fill func(T, []string), update func(context.Context, T, metav1.UpdateOptions) (T, error)) error {
	annotations, next := reported(object.GetAnnotations(), status, peering, addresses)
	if next == status && maps.Equal(annotations, object.GetAnnotations()) {
		return nil
	}
	object = object.DeepCopyObject().(T)
	if object.SetAnnotations(annotations); next != status {
		fill(object, next.list())
	}
	written, err := update(ctx, object, metav1.UpdateOptions{})
	if err == nil {
		cache.Put(written)
	}
	return cluster.IgnoreNotFound(err)
}

// ReportService shows on a Service which addresses it has in a peering's cluster.
func (h *Cluster) ReportService(ctx context.Context, service *corev1.Service, peering string, addresses Addresses) error {
	return report(ctx, h.Services(), service, ServiceAddresses(service), peering, addresses, func(service *corev1.Service, addresses []string) {
		service.Status.LoadBalancer.Ingress = nil
		for _, address := range addresses {
			point := corev1.LoadBalancerIngress{Hostname: address}
			if net.ParseIP(address) != nil { // in the default mode, kube-proxy would take over the address at home
				point = corev1.LoadBalancerIngress{IP: address, IPMode: new(corev1.LoadBalancerIPModeProxy)}
			}
			service.Status.LoadBalancer.Ingress = append(service.Status.LoadBalancer.Ingress, point)
		}
	}, h.CoreV1().Services(service.Namespace).UpdateStatus)
}

// ReportIngress is ReportService for an Ingress.
func (h *Cluster) ReportIngress(ctx context.Context, ingress *networkingv1.Ingress, peering string, addresses Addresses) error {
	return report(ctx, h.Ingresses(), ingress, IngressAddresses(ingress), peering, addresses, func(ingress *networkingv1.Ingress, addresses []string) {
		ingress.Status.LoadBalancer.Ingress = nil
		for _, address := range addresses {
			point := networkingv1.IngressLoadBalancerIngress{Hostname: address}
			if net.ParseIP(address) != nil {
				point = networkingv1.IngressLoadBalancerIngress{IP: address}
			}
			ingress.Status.LoadBalancer.Ingress = append(ingress.Status.LoadBalancer.Ingress, point)
		}
	}, h.NetworkingV1().Ingresses(ingress.Namespace).UpdateStatus)
}

// Unpublish withdraws every address that was reported for a peering. Without the right to list a kind, none was.
func (h *Cluster) Unpublish(ctx context.Context, peering string) error {
	errs := slices.DeleteFunc([]error{h.Services().Wait(ctx), h.Ingresses().Wait(ctx)}, apierrors.IsForbidden)
	for _, service := range h.Services().All() {
		errs = append(errs, h.ReportService(ctx, service, peering, ""))
	}
	for _, ingress := range h.Ingresses().All() {
		errs = append(errs, h.ReportIngress(ctx, ingress, peering, ""))
	}
	return errors.Join(errs...)
}
