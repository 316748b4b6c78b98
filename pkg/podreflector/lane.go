package podreflector

import "k8s.io/apimachinery/pkg/types"

// lane keeps a burst from holding up other namespaces, or the status of the pods that have already left its own.
type lane struct {
	namespace string
	copied    bool
}

func (r *Reflector) lane(key types.NamespacedName) lane {
	n := r.Remote.Lookup(key.Namespace)
	return lane{key.Namespace, n != nil && n.Pods.Get(n.Name, key.Name) != nil}
}
