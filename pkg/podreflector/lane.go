package podreflector

import "k8s.io/apimachinery/pkg/types"

// lane keeps a burst from holding up other namespaces, or the changes of the pods that already run in its own.
type lane struct {
	namespace string
	starting  bool
}

func (r *Reflector) lane(key types.NamespacedName) lane {
	pod := r.Pods.Get(key.Namespace, key.Name)
	return lane{key.Namespace, pod != nil && !accepted(pod)}
}
