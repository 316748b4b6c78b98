// Package home is the home cluster: its clients, the caches that all peerings share, and its first-time set-up.
package home

import (
	"context"
	"sync"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/work"
)

// DefaultNamespace holds the offers and tunnels unless another is chosen.
const DefaultNamespace = "peerlet-system"

// Cluster is the home cluster. Each cache starts on first use.
type Cluster struct {
	*cluster.Connection
	API       v1alpha1.Client
	Namespace string

	Offers  func() *live.Cache[*v1alpha1.ResourceOffer]
	Tunnels func() *live.Cache[*v1alpha1.TunnelEndpoint]
	Leases  func() *live.Cache[*coordinationv1.Lease]
	// Nodes holds the virtual nodes.
	Nodes      func() *live.Cache[*corev1.Node]
	Namespaces func() *live.Cache[*corev1.Namespace]
	Services   func() *live.Cache[*corev1.Service]
	Policies   func() *live.Cache[*networkingv1.NetworkPolicy]
	Ingresses  func() *live.Cache[*networkingv1.Ingress]
	Claims     func() *live.Cache[*corev1.PersistentVolumeClaim]
	Volumes    func() *live.Cache[*corev1.PersistentVolume]
	Classes    func() *live.Cache[*storagev1.StorageClass]
	// Slices holds the EndpointSlices, whose endpoints have only their addresses, conditions and nodes.
	Slices func() *live.Cache[*discoveryv1.EndpointSlice]
	// Pods holds where every unfinished pod is, which only a NetworkPolicy under a tunnel needs.
	Pods func() *live.Cache[*Pod]
	// Bursting is true while some namespace has the offload policy burst.
	Bursting func() *live.Value[bool]
	// ConfigMaps and Secrets tell of changes and hold no content.
	ConfigMaps, Secrets func() *live.Cache[*live.Stamp]
	// Authentication holds the ConfigMap with the cluster's client CA.
	Authentication func() *live.Cache[*corev1.ConfigMap]
	Events         func() record.EventRecorder
}

// AuthenticationConfigMap is in kube-system.
const AuthenticationConfigMap = "extension-apiserver-authentication"

// Connect prepares the clients, without a request. All stops when ctx ends.
func Connect(ctx context.Context, config *rest.Config, namespace string) (*Cluster, error) {
	connection, err := cluster.Connect(ctx, config)
	if err != nil {
		return nil, err
	}
	return New(ctx, connection, namespace)
}

// New is Connect over a connection that is already made.
func New(ctx context.Context, connection *cluster.Connection, namespace string) (h *Cluster, err error) {
	h = &Cluster{Connection: connection, Namespace: namespace}
	if h.API, err = v1alpha1.NewClient(h.Config, h.HTTP, namespace); err != nil {
		return nil, err
	}
	names, err := metadata.NewForConfigAndClient(h.Config, h.HTTP)
	if err != nil {
		return nil, err
	}
	stamps := func(resource string) func() *live.Cache[*live.Stamp] {
		return sync.OnceValue(func() *live.Cache[*live.Stamp] {
			return live.Summarise(ctx, names.Resource(corev1.SchemeGroupVersion.WithResource(resource)), live.Filter{},
				func(object *metav1.PartialObjectMetadata) *live.Stamp { return new(live.StampOf(object)) })
		})
	}
	core := h.CoreV1()
	h.Offers = live.Lazy[*v1alpha1.ResourceOffer](ctx, h.API.Offers, live.Filter{})
	h.Tunnels = live.Lazy[*v1alpha1.TunnelEndpoint](ctx, h.API.Tunnels, live.Filter{})
	h.Leases = live.Lazy[*coordinationv1.Lease](ctx, h.CoordinationV1().Leases(namespace), live.Filter{})
	h.Nodes = live.Lazy[*corev1.Node](ctx, core.Nodes(), live.Filter{Labels: v1alpha1.LabelPeering})
	h.Namespaces = live.Lazy[*corev1.Namespace](ctx, core.Namespaces(), live.Filter{})
	h.Services = live.Lazy[*corev1.Service](ctx, core.Services(""), live.Filter{})
	h.Policies = live.Lazy[*networkingv1.NetworkPolicy](ctx, h.NetworkingV1().NetworkPolicies(""), live.Filter{})
	h.Ingresses = live.Lazy[*networkingv1.Ingress](ctx, h.NetworkingV1().Ingresses(""), live.Filter{})
	h.Claims = live.Lazy[*corev1.PersistentVolumeClaim](ctx, core.PersistentVolumeClaims(""), live.Filter{})
	h.Volumes = live.Lazy[*corev1.PersistentVolume](ctx, core.PersistentVolumes(), live.Filter{Labels: v1alpha1.LabelPeering})
	h.Classes = live.Lazy[*storagev1.StorageClass](ctx, h.StorageV1().StorageClasses(), live.Filter{})
	h.Slices = sync.OnceValue(func() *live.Cache[*discoveryv1.EndpointSlice] {
		return live.Watch(ctx, h.DiscoveryV1().EndpointSlices(""), live.Filter{}, func(slice *discoveryv1.EndpointSlice) {
			for i, e := range slice.Endpoints {
				slice.Endpoints[i] = discoveryv1.Endpoint{Addresses: e.Addresses, Conditions: e.Conditions, NodeName: e.NodeName}
			}
		})
	})
	h.Pods = sync.OnceValue(func() *live.Cache[*Pod] {
		return live.Summarise(ctx, core.Pods(""), live.Filter{Fields: "status.phase!=Succeeded,status.phase!=Failed"}, summarise)
	})
	h.Bursting = sync.OnceValue(func() *live.Value[bool] { return h.followBursting(ctx) })
	h.ConfigMaps, h.Secrets = stamps("configmaps"), stamps("secrets")
	h.Authentication = live.Lazy[*corev1.ConfigMap](ctx, core.ConfigMaps(metav1.NamespaceSystem), live.Named(AuthenticationConfigMap))
	h.Events = sync.OnceValue(func() record.EventRecorder {
		broadcaster := record.NewBroadcaster(record.WithContext(work.Quiet(ctx)))
		broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: core.Events("")})
		return broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "peerlet"})
	})
	return h, nil
}

func (h *Cluster) followBursting(ctx context.Context) *live.Value[bool] {
	bursting, names := new(live.Value[bool]), sets.Set[string]{}
	h.Namespaces().Subscribe(ctx, func(old, current *corev1.Namespace) {
		if names.Delete(live.Either(old, current).Name); current != nil && current.Labels[v1alpha1.LabelOffload] == v1alpha1.OffloadBurst {
			names.Insert(current.Name)
		}
		bursting.Set(len(names) > 0)
	})
	return bursting
}

// Offer returns the named offer from the cache, or nil.
func (h *Cluster) Offer(name string) *v1alpha1.ResourceOffer {
	return h.Offers().Get(h.Namespace, name)
}

// Tunnel returns the named tunnel from the cache, or nil.
func (h *Cluster) Tunnel(name string) *v1alpha1.TunnelEndpoint {
	return h.Tunnels().Get(h.Namespace, name)
}
