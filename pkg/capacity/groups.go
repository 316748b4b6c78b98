package capacity

import (
	"maps"
	"math/big"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/remote"
)

// Group is one virtual node's part of the remote cluster.
type Group struct {
	v1alpha1.Group
	// Sizes has the distinct sizes of its nodes when empty, or nothing if they are not known.
	Sizes []corev1.ResourceList
	// Tight is what our placed pods request, plus the most of each resource that any one usable node has free.
	Tight corev1.ResourceList
}

// Groups returns what is on offer through each virtual node of a peering, by name.
func Groups(offer *v1alpha1.ResourceOffer, facts Facts) []Group {
	spec := &offer.Spec
	members, selectors := map[string][]*corev1.Node{}, map[string]map[string]string{}
	grouped := len(spec.GroupBy) > 0 && facts.NodesKnown
	if !grouped {
		members[offer.Name] = nil
	}
	for _, node := range facts.Nodes {
		if !isEligible(spec, node) {
			continue
		}
		selector := selectorOf(spec.GroupBy, node.Labels)
		name := GroupName(offer.Name, spec.GroupBy, selector)
		members[name], selectors[name] = append(members[name], node), selector
	}

	var groups []Group
	for _, name := range slices.Sorted(maps.Keys(members)) {
		group := compute(name, spec, members[name], facts)
		if grouped {
			group.Selector, group.Taints = selectors[name], sharedTaints(members[name])
			for key, value := range group.Selector {
				if value != "" && key != corev1.LabelHostname {
					group.Labels[key] = value
				}
			}
		}
		groups = append(groups, group)
	}
	if grouped && spec.Autoscaled {
		groups = withEmptyPools(offer, groups, facts)
	}
	if len(groups) > 1 {
		bounds := Requests(spec.ResourceQuota.Hard)
		if spec.Autoscaled {
			bounds = fromQuotas(bounds, facts.Quotas, nil)
		}
		divide(groups, bounds)
	}
	return groups
}

// selectorOf gives a label that the node lacks the empty value.
func selectorOf(keys []v1alpha1.LabelName, labels map[string]string) map[string]string {
	selector := map[string]string{}
	for _, key := range keys {
		selector[string(key)] = labels[string(key)]
	}
	return selector
}

var unfit = regexp.MustCompile(`[^a-z0-9]+`)

// GroupName names a virtual node after its peering and its labels' values, with a digest if that alone could stand
// for others too. Nodes and volumes are stored under it, so it may never change.
func GroupName(peering string, keys []v1alpha1.LabelName, selector map[string]string) string {
	var values, parts []string
	for _, key := range slices.Sorted(slices.Values(keys)) {
		values, parts = append(values, selector[string(key)]), append(parts, string(key), selector[string(key)])
	}
	exact := strings.Join(append([]string{peering}, values...), "-")
	name := peering + strings.TrimRight(unfit.ReplaceAllString(strings.ToLower(exact[len(peering):]), "-"), "-")
	if len(keys) == 0 || len(keys) == 1 && name == exact && len(name) <= validation.LabelValueMaxLength {
		return name
	}
	const digest = 6
	name = strings.TrimRight(name[:min(len(name), validation.LabelValueMaxLength-digest-1)], "-.")
	return name + "-" + remote.Digest(append(parts, peering)...)[:digest]
}

// withEmptyPools keeps the groups that an autoscaler has shrunk to nothing, since only a pod makes them grow again.
// It also takes from each group the extended resources that its nodes do not have.
func withEmptyPools(offer *v1alpha1.ResourceOffer, groups []Group, facts Facts) []Group {
	spec := &offer.Spec
	keep := func(group *Group, has func(corev1.ResourceName) bool) {
		maps.DeleteFunc(group.Resources, func(name corev1.ResourceName, _ resource.Quantity) bool { return extended(name) && !has(name) })
	}
	for i := range groups {
		keep(&groups[i], func(name corev1.ResourceName) bool {
			return slices.ContainsFunc(groups[i].Sizes, func(size corev1.ResourceList) bool { _, ok := size[name]; return ok })
		})
	}
	for _, old := range offer.Status.Groups {
		present := slices.ContainsFunc(groups, func(g Group) bool { return g.Name == old.Name })
		current := maps.Equal(old.Selector, selectorOf(spec.GroupBy, old.Selector))
		if present || old.Retiring || !current || slices.Contains(spec.GroupBy, corev1.LabelHostname) {
			continue
		}
		like := &corev1.Node{Status: corev1.NodeStatus{Allocatable: old.Resources}}
		pool := Group{Group: v1alpha1.Group{Name: old.Name, Selector: old.Selector, Labels: old.Labels, Taints: old.Taints}}
		pool.Resources = fromQuotas(Requests(spec.ResourceQuota.Hard), facts.Quotas, []*corev1.Node{like})
		keep(&pool, func(name corev1.ResourceName) bool { _, ok := old.Resources[name]; return ok })
		groups = append(groups, pool)
	}
	slices.SortFunc(groups, func(a, b Group) int { return strings.Compare(a.Name, b.Name) })
	return groups
}

// divide lowers the groups' resources in proportion, so that together they stay within the bounds.
func divide(groups []Group, bounds corev1.ResourceList) {
	for name, bound := range bounds {
		scale := resource.Scale(0)
		if name == corev1.ResourceCPU {
			scale = resource.Milli
		}
		total, left := new(big.Int), big.NewInt(bound.ScaledValue(scale))
		for _, group := range groups {
			total.Add(total, big.NewInt(group.Resources.Name(name, bound.Format).ScaledValue(scale)))
		}
		if total.Cmp(left) <= 0 {
			continue
		}
		// Each takes its part of what is left, so that rounding loses nothing.
		for _, group := range groups {
			if had, ok := group.Resources[name]; ok && total.Sign() > 0 {
				own := big.NewInt(had.ScaledValue(scale))
				part := new(big.Int).Mul(own, left)
				part.Div(part, total)
				total.Sub(total, own)
				left.Sub(left, part)
				had.SetScaled(part.Int64(), scale)
				group.Resources[name] = had
			}
		}
	}
}
