package remote

import (
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/live"
)

// discover opens every namespace that may hold pods from an earlier run, and lets go of empty ones that the offer has
// since mapped elsewhere.
func (c *Cluster) discover(ctx context.Context, offer *v1alpha1.ResourceOffer) error {
	err := c.home.UpdateOffer(ctx, offer.Name, func(offer *v1alpha1.ResourceOffer) {
		identity := c.identity.Load()
		offer.Status.RemoteClusterID, offer.Status.RemoteAuthorities = identity.ID, identity.Authorities
	})
	if err != nil {
		return err
	}
	// The record is enough unless the offer was removed by force, and then labels and the map are what is left.
	labelled, err := c.labelled(ctx)
	if err != nil {
		return err
	}
	known := map[string]string{}
	for _, namespace := range labelled {
		if home := namespace.Labels[v1alpha1.LabelHomeNamespace]; slices.Contains(c.Origin.candidates(offer, home), namespace.Name) {
			known[home] = namespace.Name
		}
	}
	for home, name := range offer.Spec.NamespaceMap {
		known[home] = string(name)
	}
	fresh := maps.Clone(known)
	maps.Copy(known, offer.Status.Namespaces)

	terms, err := ReadTerms(ctx, c.Connection, c.Origin.HomeID)
	if err != nil {
		return err
	}
	return inParallel(known, func(home, name string) error {
		wanted := slices.Contains(c.Origin.candidates(offer, home), name)
		if wanted && c.Lookup(home) != nil {
			return nil // an earlier attempt got this far
		}
		// Earlier runs may have had other credentials. A namespace that has since gone, or was never ours, refuses.
		if err := c.enter(ctx, terms, name); err != nil && !refused(err) && !apierrors.IsNotFound(err) {
			return err
		}
		if wanted {
			c.open(home, name)
			return nil
		}
		moved, err := c.leave(ctx, home, name)
		if err == nil && moved && fresh[home] != "" {
			c.open(home, fresh[home])
		}
		return err
	})
}

// inParallel visits some namespaces at a time. One by one, a few hundred in a distant cluster would take minutes.
func inParallel(names map[string]string, visit func(key, value string) error) error {
	var group errgroup.Group
	group.SetLimit(16)
	for key, value := range names {
		group.Go(func() error { return visit(key, value) })
	}
	return group.Wait()
}

func (c *Cluster) labelled(ctx context.Context) ([]corev1.Namespace, error) {
	list, err := c.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: v1alpha1.LabelOrigin + "=" + c.Origin.ID()})
	if apierrors.IsForbidden(err) {
		return nil, nil
	}
	return list.Items, err
}

// leave gives up a namespace if it has no pods or volumes of ours, and otherwise keeps using it until it has none.
func (c *Cluster) leave(ctx context.Context, home, name string) (bool, error) {
	pods, claims, err := c.contents(ctx, home, name)
	if apierrors.IsForbidden(err) {
		return c.leaveUnread(ctx, home, name)
	} else if err != nil {
		return false, err
	}
	if !pods && !claims {
		_, err := c.clear(ctx, home, name)
		if err == nil {
			err = c.record(ctx, home, "")
		}
		return err == nil, err
	}
	klog.FromContext(ctx).Info("A namespace moves once its pods and volumes have gone", "namespace", home, "remoteNamespace", name)
	n := c.open(home, name)
	if claims {
		return false, remapOnceEmpty(ctx, c, n.Claims())
	}
	return false, remapOnceEmpty(ctx, c, n.Pods)
}

func remapOnceEmpty[T live.Object](ctx context.Context, c *Cluster, cache *live.Cache[T]) error {
	if err := cache.Wait(ctx); err != nil {
		return err
	}
	check := func() {
		if cache.Empty() {
			c.Remapped.Set(true)
		}
	}
	var none T
	cache.Subscribe(c.lifetime, func(_, current T) {
		if current == none {
			check()
		}
	})
	check() // the last may have gone before the cache was filled
	return nil
}

// leaveUnread gives up a namespace that the lender has taken away, unless home still has pods that may run there.
// Those, and new pods of that namespace, then show the denial.
func (c *Cluster) leaveUnread(ctx context.Context, home, name string) (bool, error) {
	pods, err := c.home.CoreV1().Pods(home).List(ctx, metav1.ListOptions{})
	if err != nil {
		return false, err
	}
	if slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
		return !Ended(&pod) && (pod.Annotations[v1alpha1.AnnotationRemoteNamespace] == name || pod.Annotations[v1alpha1.AnnotationAttempt] != "")
	}) {
		klog.FromContext(ctx).Info("A namespace that cannot be read any more moves once its pods are deleted by force and Peerlet restarts", "namespace", home, "remoteNamespace", name)
		c.open(home, name)
		return false, nil
	}
	return true, c.record(ctx, home, "")
}
