package remote

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/live"
)

// Namespace is the remote namespace of one home namespace. Its caches hold only our objects, so rights in this
// namespace are enough for them.
type Namespace struct {
	Home, Name string
	// Labels mark our objects here, and must not be changed. Selector matches them.
	Labels   map[string]string
	Selector string

	Pods       *live.Cache[*corev1.Pod]
	ConfigMaps *live.Cache[*corev1.ConfigMap]
	Secrets    *live.Cache[*corev1.Secret]
	Services   *live.Cache[*corev1.Service]
	Slices     *live.Cache[*discoveryv1.EndpointSlice]
	Warnings   *live.Cache[*Warning]
	// These start on first use.
	Policies  func() *live.Cache[*networkingv1.NetworkPolicy]
	Ingresses func() *live.Cache[*networkingv1.Ingress]
	Claims    func() *live.Cache[*corev1.PersistentVolumeClaim]

	lifetime context.Context
	close    context.CancelFunc
	secured  live.Value[string] // the Pod Security level that was last seen to
	leaving  bool               // whether it has been given up, or will be once empty; guarded by Cluster.claims
}

// Warning is a warning event about a pod.
type Warning struct {
	live.Stamp
	Pod             string
	PodUID          types.UID
	Reason, Message string
}

// SliceManager marks the EndpointSlices that we write. Those of the remote's controller inherit our other labels.
const SliceManager = "peerlet.dev"

// JoinedSlicePrefix starts the names of the EndpointSlices that list home's pods.
const JoinedSlicePrefix = "peerlet-joined-"

func (c *Cluster) selector(home string) string {
	return labels.Set{v1alpha1.LabelOrigin: c.Origin.ID(), v1alpha1.LabelHomeNamespace: home}.String()
}

func (c *Cluster) watch(home, name string) *Namespace {
	ctx, cancel := context.WithCancel(c.lifetime)
	core, ours := c.CoreV1(), live.Filter{Labels: c.selector(home)}
	return &Namespace{
		Home: home, Name: name, Labels: c.Origin.Labels(home), Selector: ours.Labels, lifetime: ctx, close: cancel,
		Pods:       live.Watch(ctx, core.Pods(name), ours, trimPod),
		ConfigMaps: live.Watch[*corev1.ConfigMap](ctx, core.ConfigMaps(name), ours),
		Secrets:    live.Watch[*corev1.Secret](ctx, core.Secrets(name), ours),
		Services:   live.Watch[*corev1.Service](ctx, core.Services(name), ours),
		Claims:     live.Lazy[*corev1.PersistentVolumeClaim](ctx, core.PersistentVolumeClaims(name), ours),
		Ingresses:  live.Lazy[*networkingv1.Ingress](ctx, c.NetworkingV1().Ingresses(name), ours),
		Policies:   live.Lazy[*networkingv1.NetworkPolicy](ctx, c.NetworkingV1().NetworkPolicies(name), ours),
		Slices: live.Watch[*discoveryv1.EndpointSlice](ctx, c.DiscoveryV1().EndpointSlices(name),
			live.Filter{Labels: ours.Labels + "," + discoveryv1.LabelManagedBy + "=" + SliceManager}),
		Warnings: live.Summarise(ctx, core.Events(name), live.Filter{Fields: "type=Warning,involvedObject.kind=Pod"}, func(e *corev1.Event) *Warning {
			return &Warning{live.StampOf(e), e.InvolvedObject.Name, e.InvolvedObject.UID, e.Reason, e.Message}
		}),
	}
}

// Wait returns nil once the caches that a new pod relies on are filled.
func (n *Namespace) Wait(ctx context.Context) error {
	return live.Wait(ctx, n.Pods, n.ConfigMaps, n.Secrets, n.Services)
}

// trimPod keeps of the spec what can change after creation, and what counts for capacity.
// Remote pods are therefore patched, never updated.
func trimPod(pod *corev1.Pod) {
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i, c := range containers {
			containers[i] = corev1.Container{Name: c.Name, Image: c.Image, Resources: c.Resources, ResizePolicy: c.ResizePolicy, RestartPolicy: c.RestartPolicy}
		}
	}
	spec := &pod.Spec
	pod.OwnerReferences = nil
	*spec = corev1.PodSpec{
		NodeName: spec.NodeName, ActiveDeadlineSeconds: spec.ActiveDeadlineSeconds, Resources: spec.Resources, Overhead: spec.Overhead,
		InitContainers: spec.InitContainers, Containers: spec.Containers, EphemeralContainers: spec.EphemeralContainers,
	}
}

// Owner returns the owner references for our objects in the namespace. It is empty if the anchor is missing.
func (n *Namespace) Owner() []metav1.OwnerReference {
	anchor := n.ConfigMaps.Get(n.Name, Anchor)
	if anchor == nil {
		return nil
	}
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: Anchor, UID: anchor.UID, Controller: new(true)}}
}
