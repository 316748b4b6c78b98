package remote

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
)

// Empty reports whether it is certain that the named virtual node has no pods here.
func (c *Cluster) Empty(node string) bool {
	if !c.Discovered.Get() {
		return c.ID.Get() == "" // never reached
	}
	for home, n := range c.Namespaces() {
		neverEntered := apierrors.IsForbidden(n.Pods.Err()) && !c.recorded(home, n.Name)
		if !n.Pods.Synced() && !neverEntered || slices.ContainsFunc(n.Pods.All(), func(pod *corev1.Pod) bool { return NodeOf(pod) == node }) {
			return false
		}
	}
	return true
}

// Purge removes what we made, once the pods have gone, and returns the namespaces of ours that it leaves.
func (c *Cluster) Purge(ctx context.Context) ([]string, error) {
	if c.ID.Get() == "" {
		return nil, nil
	}
	if err := c.Usable(); err != nil {
		return nil, err
	}
	places := map[string]string{} // remote name to home name
	for home, n := range c.Namespaces() {
		places[n.Name] = home
	}
	labelled, err := c.labelled(ctx)
	if err != nil {
		return nil, err
	}
	for _, namespace := range labelled {
		places[namespace.Name] = namespace.Labels[v1alpha1.LabelHomeNamespace]
	}
	if err := inParallel(places, func(name, home string) error {
		if _, done := c.purged.Load(name); done {
			return nil
		}
		kept, err := c.clear(ctx, home, name)
		if err == nil {
			c.purged.Store(name, kept)
		}
		return err
	}); err != nil {
		return nil, err
	}
	var left []string
	for name := range places {
		if kept, _ := c.purged.Load(name); kept == true {
			left = append(left, name)
		}
	}
	slices.Sort(left)
	return left, c.home.Unpublish(ctx, c.Origin.Peering)
}

// clear removes our objects from a namespace. It removes the namespace too if its suffixed name shows that nobody else
// has a use for it, and it holds no data. It reports whether a namespace or volume that we made stays.
func (c *Cluster) clear(ctx context.Context, home, name string) (kept bool, err error) {
	ours := metav1.ListOptions{LabelSelector: c.selector(home)}
	// A mapped namespace that we were never let into holds nothing of ours.
	for _, resource := range []string{"pods", "services", "secrets", "configmaps"} {
		err := c.CoreV1().RESTClient().Delete().Namespace(name).Resource(resource).Param("labelSelector", ours.LabelSelector).Do(ctx).Error()
		if err != nil && (!apierrors.IsForbidden(err) || c.recorded(home, name)) {
			return false, err
		}
	}
	for _, remove := range []func(context.Context, metav1.DeleteOptions, metav1.ListOptions) error{
		c.DiscoveryV1().EndpointSlices(name).DeleteCollection, c.NetworkingV1().NetworkPolicies(name).DeleteCollection, c.NetworkingV1().Ingresses(name).DeleteCollection,
	} {
		if err := remove(ctx, metav1.DeleteOptions{}, ours); err != nil && !apierrors.IsForbidden(err) {
			return false, err
		}
	}

	if _, claims, err := c.contents(ctx, home, name); claims || err != nil && !apierrors.IsForbidden(err) {
		return claims, err
	}
	namespace, err := c.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), apierrors.IsForbidden(err):
		return false, nil
	case err != nil || !c.Origin.Owns(namespace, home) || namespace.DeletionTimestamp != nil:
		return false, err
	case name != c.Origin.Suffixed(home):
		return true, nil
	}
	claims, err := c.CoreV1().PersistentVolumeClaims(name).List(ctx, metav1.ListOptions{Limit: 1})
	if err == nil && len(claims.Items) > 0 {
		return true, nil
	}
	if err == nil {
		err = c.CoreV1().Namespaces().Delete(ctx, name, *metav1.NewPreconditionDeleteOptions(string(namespace.UID)))
	}
	if apierrors.IsForbidden(err) {
		return true, nil
	}
	return false, cluster.IgnoreNotFound(err)
}
