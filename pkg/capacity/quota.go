package capacity

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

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
