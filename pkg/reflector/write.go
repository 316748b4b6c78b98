package reflector

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
)

// write makes the remote object match want, and returns it. Either may be nil.
func (k *kind[T]) write(ctx context.Context, name string, present, want T) (T, error) {
	var none T
	n := k.scope.n
	if want != none {
		want.SetName(name)
		want.SetLabels(merged(want.GetLabels(), n.Labels))
		if want.SetOwnerReferences(n.Owner()); want.GetOwnerReferences() == nil {
			return none, errors.New("the remote namespace is being deleted")
		}
	}
	if present == none && want != none {
		if created, err := k.keep(k.client.Create(ctx, want, metav1.CreateOptions{})); !apierrors.IsAlreadyExists(err) {
			return created, err
		}
	}
	if present == none && want == none && syncer(k) == syncer(k.scope.slices) {
		return none, nil // no pod asks for a slice by name
	}
	if present == none {
		// Even with no original: a pod would be given someone else's object of that name.
		found, err := k.client.Get(ctx, name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err) && want == none:
			return none, nil
		case err != nil:
			return none, err
		case !k.ours(found):
			return none, errors.New("an object of that name that is not ours is in the way; rename one of the two")
		}
		present = found
	}
	if want == none {
		return none, k.remove(ctx, present)
	}
	return k.update(ctx, present, want)
}

func (k *kind[T]) update(ctx context.Context, present, want T) (T, error) {
	var none T
	changed := present.DeepCopyObject().(T)
	if k.merge(changed, want) {
		others, _ := Overlay(changed.GetAnnotations(), changed.GetAnnotations()[v1alpha1.AnnotationCopiedAnnotations])
		changed.SetLabels(merged(changed.GetLabels(), want.GetLabels()))
		changed.SetAnnotations(merged(others, want.GetAnnotations()))
		changed.SetOwnerReferences(want.GetOwnerReferences())
		if equality.Semantic.DeepEqual(changed, present) {
			return present, nil
		}
		return k.keep(k.client.Update(ctx, changed, metav1.UpdateOptions{}))
	}
	if err := k.remove(ctx, present); err != nil {
		return none, err
	}
	return k.keep(k.client.Create(ctx, want, metav1.CreateOptions{}))
}

func (k *kind[T]) ours(object T) bool {
	n := k.scope.n
	return k.scope.remote.Origin.Owns(object, n.Home) || slices.ContainsFunc(n.Owner(), func(anchor metav1.OwnerReference) bool {
		owner := metav1.GetControllerOfNoCopy(object)
		return owner != nil && owner.UID == anchor.UID
	})
}

func (k *kind[T]) keep(object T, err error) (T, error) {
	if err == nil {
		k.cache.Put(object)
	}
	return object, err
}

func (k *kind[T]) remove(ctx context.Context, object T) error {
	err := cluster.IgnoreNotFound(k.client.Delete(ctx, object.GetName(), metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: new(object.GetUID()), ResourceVersion: new(object.GetResourceVersion())},
	}))
	if err == nil {
		k.cache.Drop(object)
	}
	return err
}
