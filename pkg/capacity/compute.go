// Package capacity works out what a remote cluster has on offer.
package capacity

import (
	"maps"
	"math/big"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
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

func extended(name corev1.ResourceName) bool { return strings.Contains(string(name), "/") }

// passing reports whether a taint only repeats a node's condition, or what an autoscaler is doing with it.
func passing(taint *corev1.Taint) bool {
	return strings.HasPrefix(taint.Key, "node.kubernetes.io/") || taint.Key == "DeletionCandidateOfClusterAutoscaler"
}

// ample is on offer of each resource that nothing bounds.
func ample() corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU:              resource.MustParse("100k"),
		corev1.ResourceMemory:           resource.MustParse("1Pi"),
		corev1.ResourceEphemeralStorage: resource.MustParse("1Pi"),
		corev1.ResourcePods:             resource.MustParse("100k"),
	}
}

// IsAmple reports whether an amount on offer stands for no bound.
func IsAmple(name corev1.ResourceName, offered resource.Quantity) bool {
	if extended(name) {
		name = corev1.ResourceCPU
	}
	return offered.Equal(ample()[name]) && !offered.IsZero()
}

func fromQuotas(hard corev1.ResourceList, quotas []corev1.ResourceList, nodes []*corev1.Node) corev1.ResourceList {
	offered := ample()
	for _, node := range nodes {
		for name, quantity := range node.Status.Allocatable {
			if extended(name) && !quantity.IsZero() {
				offered[name] = offered[corev1.ResourceCPU]
			}
		}
	}
	left := corev1.ResourceList{}
	for _, quota := range quotas {
		Add(left, quota)
	}
	for name, quantity := range left {
		// One namespace without a bound lifts it, except that an extended resource is known only from its quota.
		_, unbounded := offered[name]
		if !unbounded || !slices.ContainsFunc(quotas, func(quota corev1.ResourceList) bool { _, ok := quota[name]; return !ok }) {
			offered[name] = quantity
		}
	}
	for name, quantity := range hard {
		if _, bounded := left[name]; !bounded {
			offered[name] = quantity
		}
	}
	limit(offered, hard)
	return offered
}

func isEligible(spec *v1alpha1.ResourceOfferSpec, node *corev1.Node) bool {
	virtual := node.Labels["type"] == "virtual-kubelet" || node.Labels["liqo.io/type"] == "virtual-node" || node.Labels[v1alpha1.LabelPeering] != ""
	_, repelled := corev1helpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, spec.PodDefaults.Tolerations, func(taint *corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !passing(taint)
	}, false)
	return !virtual && !repelled && labels.SelectorFromValidatedSet(spec.NodeSelector.Strings()).Matches(labels.Set(node.Labels))
}

func sharedLabels(nodes []*corev1.Node) map[string]string {
	if len(nodes) == 0 {
		return map[string]string{corev1.LabelOSStable: "linux"} // so that the commonest node selector still matches
	}
	shared := map[string]string{}
	for _, key := range []string{corev1.LabelTopologyZone, corev1.LabelTopologyRegion, corev1.LabelInstanceTypeStable, corev1.LabelArchStable, corev1.LabelOSStable} {
		value := nodes[0].Labels[key]
		if value != "" && !slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return node.Labels[key] != value }) {
			shared[key] = value
		}
	}
	return shared
}

// Requests returns the part of a quota that bounds pods' requests, under a node's resource names.
func Requests(quota corev1.ResourceList) corev1.ResourceList {
	requests, standard := corev1.ResourceList{}, ample()
	for key, quantity := range quota {
		name, prefixed := strings.CutPrefix(string(key), corev1.DefaultResourceRequestsPrefix)
		if name == "count/pods" {
			name = "pods"
		}
		_, isStandard := standard[corev1.ResourceName(name)]
		counted := strings.HasPrefix(name, "count/") || strings.HasPrefix(name, "limits.") || strings.Contains(name, ".storage.k8s.io/") || strings.Contains(name, ".resource.k8s.io/")
		if isStandard || strings.HasPrefix(name, corev1.ResourceHugePagesPrefix) || strings.Contains(name, "/") && (prefixed || !counted) {
			tighten(requests, corev1.ResourceList{corev1.ResourceName(name): quantity})
		}
	}
	return requests
}

// share rounds down: CPU to thousandths, bytes to mebibytes, and what is counted to whole units. It keeps one of a
// counted resource, or the only GPU of a cluster could never be had.
func share(name corev1.ResourceName, free resource.Quantity, percent int64) resource.Quantity {
	part := func(whole int64) int64 {
		product := new(big.Int).Mul(big.NewInt(whole), big.NewInt(percent))
		return product.Div(product, big.NewInt(100)).Int64()
	}
	switch {
	case name == corev1.ResourceCPU:
		return *resource.NewMilliQuantity(part(free.MilliValue()), resource.DecimalSI)
	case name == corev1.ResourceMemory, name == corev1.ResourceEphemeralStorage, strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix):
		return *resource.NewQuantity(part(free.Value())&^(1<<20-1), resource.BinarySI)
	}
	return *resource.NewQuantity(max(part(free.Value()), min(free.Value(), percent, 1)), resource.DecimalSI)
}

// Add adds more resources to a total.
func Add(total, more corev1.ResourceList) {
	for name, quantity := range more {
		sum := total[name].DeepCopy()
		sum.Add(quantity)
		total[name] = sum
	}
}

// less returns what is left of each resource, never below zero.
func less(whole, taken corev1.ResourceList) corev1.ResourceList {
	left := whole.DeepCopy()
	for name, quantity := range left {
		if quantity.Sub(taken[name]); quantity.Sign() < 0 {
			quantity.Set(0)
		}
		left[name] = quantity
	}
	return left
}

// limit lowers each resource to its bound, if it has one.
func limit(resources, bounds corev1.ResourceList) {
	for name, quantity := range resources {
		if bound, ok := bounds[name]; ok && bound.Cmp(quantity) < 0 {
			resources[name] = bound
		}
	}
}

// tighten adds more bounds to some, keeping the lower of two.
func tighten(bounds, more corev1.ResourceList) {
	more = maps.Clone(more)
	limit(more, bounds)
	maps.Copy(bounds, more)
}
