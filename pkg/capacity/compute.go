// Package capacity works out what a remote cluster has on offer.
package capacity

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/conditions"
)

// Facts is what is known of the remote cluster.
type Facts struct {
	// NodesKnown is false when Nodes cannot be read.
	NodesKnown bool
	Nodes      []*corev1.Node
	// Requested is what other tenants' pods ask of each node.
	Requested map[string]corev1.ResourceList
	// Ours is the same for our own pods. It is needed only for Group.Tight.
	Ours map[string]corev1.ResourceList
	// Quotas has what other tenants leave of the quota in each mapped namespace.
	Quotas []corev1.ResourceList
}

// compute returns what the eligible nodes of one group have on offer.
func compute(name string, spec *v1alpha1.ResourceOfferSpec, eligible []*corev1.Node, facts Facts) Group {
	// A node that is down or cordoned has nothing to offer, but still says what kind of nodes the remote has.
	usable := slices.DeleteFunc(slices.Clone(eligible), func(node *corev1.Node) bool {
		return node.Spec.Unschedulable || !conditions.Holds(node, corev1.NodeReady)
	})
	group := Group{Group: v1alpha1.Group{Name: name, Labels: sharedLabels(eligible)}}
	for _, node := range eligible {
		if size := node.Status.Allocatable; !slices.ContainsFunc(group.Sizes, func(seen corev1.ResourceList) bool { return maps.EqualFunc(seen, size, resource.Quantity.Equal) }) {
			group.Sizes = append(group.Sizes, size)
		}
	}
	for _, pressure := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure} {
		if len(usable) > 0 && !slices.ContainsFunc(usable, func(node *corev1.Node) bool { return !conditions.Holds(node, pressure) }) {
			group.Pressures = append(group.Pressures, pressure)
		}
	}

	hard := Requests(spec.ResourceQuota.Hard)
	if spec.Autoscaled || !facts.NodesKnown {
		group.Resources = fromQuotas(hard, facts.Quotas, eligible)
		return group
	}
	group.Resources = corev1.ResourceList{}
	for name := range ample() {
		group.Resources[name] = resource.Quantity{}
	}
	for _, node := range usable {
		Add(group.Resources, less(node.Status.Allocatable, facts.Requested[node.Name]))
	}
	for name, free := range group.Resources {
		group.Resources[name] = share(name, free, int64(ptr.Deref(spec.SharePercentage, 100)))
	}
	limit(group.Resources, hard)
	group.Tight = tight(eligible, usable, facts)
	return group
}

func tight(eligible, usable []*corev1.Node, facts Facts) corev1.ResourceList {
	room := corev1.ResourceList{}
	for _, node := range usable {
		for name, gap := range less(less(node.Status.Allocatable, facts.Requested[node.Name]), facts.Ours[node.Name]) {
			if widest, ok := room[name]; !ok || gap.Cmp(widest) > 0 {
				room[name] = gap
			}
		}
	}
	for _, node := range eligible {
		Add(room, facts.Ours[node.Name])
	}
	return room
}

// Squeezed returns the group's allocatable resources for the time after a hand-back, or nil if its gaps are not known.
func (g Group) Squeezed() corev1.ResourceList {
	if len(g.Tight) == 0 {
		return nil
	}
	resources := g.Resources.DeepCopy()
	limit(resources, g.Tight)
	return resources
}
