package v1alpha1

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Held reports whether an object has our Finalizer.
func Held(object metav1.Object) bool { return slices.Contains(object.GetFinalizers(), Finalizer) }

// Hold adds our Finalizer to an object, or removes it.
func Hold(object metav1.Object, held bool) {
	if !held {
		object.SetFinalizers(slices.DeleteFunc(object.GetFinalizers(), func(f string) bool { return f == Finalizer }))
	} else if !Held(object) {
		object.SetFinalizers(append(object.GetFinalizers(), Finalizer))
	}
}
