package capacity

import (
	"maps"
	"math/big"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func extended(name corev1.ResourceName) bool { return strings.Contains(string(name), "/") }

// InBytes reports whether a resource is measured in bytes.
func InBytes(name corev1.ResourceName) bool {
	return name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage || strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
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
	case InBytes(name):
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
