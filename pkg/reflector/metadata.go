package reflector

import (
	"maps"
	"slices"
	"strings"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
)

// Reserved reports whether a label or annotation is Peerlet's own, and so is not copied.
func Reserved(key string) bool {
	return strings.HasPrefix(key, v1alpha1.Prefix) || strings.Contains(key, "."+v1alpha1.Prefix)
}

// Overlay returns a new map, in which the keys of the layers replace those that were copied before, and the new list of them.
func Overlay(present map[string]string, copied string, layers ...map[string]string) (map[string]string, string) {
	out := merged(present, nil)
	for key := range strings.FieldsSeq(copied) {
		delete(out, key)
	}
	var keys []string
	for _, layer := range layers {
		for key, value := range layer {
			if !Reserved(key) {
				out[key], keys = value, append(keys, key)
			}
		}
	}
	slices.Sort(keys)
	return out, strings.Join(slices.Compact(keys), " ")
}

func merged(base, over map[string]string) map[string]string {
	out := make(map[string]string, len(base)+len(over))
	maps.Copy(out, base)
	maps.Copy(out, over)
	return out
}
