// Package v1alpha1 holds Peerlet's two custom resources and the names it stores on other objects.
//
// +groupName=peerlet.dev
// +kubebuilder:object:generate=true
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the API group and version of this package's types.
var GroupVersion = schema.GroupVersion{Group: "peerlet.dev", Version: "v1alpha1"}

// AddToScheme registers the types.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &ResourceOffer{}, &ResourceOfferList{}, &TunnelEndpoint{}, &TunnelEndpointList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
