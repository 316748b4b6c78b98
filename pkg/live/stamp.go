package live

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Stamp is the least that a cache can hold of an object.
type Stamp struct{ namespace, name, version string }

// StampOf returns an object's stamp.
func StampOf(object metav1.Object) Stamp {
	return Stamp{object.GetNamespace(), object.GetName(), object.GetResourceVersion()}
}

// GetNamespace returns the object's namespace.
func (s *Stamp) GetNamespace() string { return s.namespace }

// GetName returns the object's name.
func (s *Stamp) GetName() string { return s.name }

// GetResourceVersion returns the object's version.
func (s *Stamp) GetResourceVersion() string { return s.version }
