package remote

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/work"
)

// releaseDeleted gives up the namespaces whose home namespaces are deleted, until ctx ends. Otherwise each would keep
// its watches and its record for ever.
func (c *Cluster) releaseDeleted(ctx context.Context, mapped func(home string) bool) {
	homes, queue := c.home.Namespaces(), work.NewQueue[string](ctx, "namespaces")
	c.Follow(ctx, func(_ context.Context, n *Namespace) { queue.Add(n.Home) })
	homes.Subscribe(ctx, func(old, current *corev1.Namespace) {
		if current == nil {
			queue.Add(old.Name)
		}
	})
	queue.Run(ctx, 2, func(ctx context.Context, home string) error {
		n := c.Lookup(home)
		if err := live.Wait(ctx, homes); err != nil || n == nil || mapped(home) || homes.Get("", home) != nil {
			return err
		}
		if pods, claims, err := c.contents(ctx, home, n.Name); pods {
			queue.AddAfter(home, 5*time.Second)
			return err
		} else if err != nil || claims {
			queue.AddAfter(home, time.Minute)
			return err
		}
		_, err, _ := c.claims.Do(home, func() (any, error) { return nil, c.release(ctx, n) })
		return err
	})
}

// release closes the namespace before it makes sure that home's is gone, so that no new pod can be on its way there.
func (c *Cluster) release(ctx context.Context, n *Namespace) error {
	c.mu.Lock()
	delete(c.namespaces, n.Home)
	c.mu.Unlock()
	_, err := c.home.CoreV1().Namespaces().Get(ctx, n.Home, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		if _, err = c.clear(ctx, n.Home, n.Name); err == nil {
			err = c.record(ctx, n.Home, "")
		}
		if err == nil {
			n.close()
			return nil
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.namespaces[n.Home] = n
	return err
}

// contents reports whether a remote namespace has pods or claims of ours.
func (c *Cluster) contents(ctx context.Context, home, name string) (pods, claims bool, err error) {
	one := metav1.ListOptions{LabelSelector: c.selector(home), Limit: 1}
	podList, err := c.CoreV1().Pods(name).List(ctx, one)
	if err != nil {
		return false, false, err
	}
	claimList, err := c.CoreV1().PersistentVolumeClaims(name).List(ctx, one)
	if apierrors.IsForbidden(err) {
		err = nil // then we have made none
	}
	return len(podList.Items) > 0 || podList.Continue != "", len(claimList.Items) > 0 || claimList.Continue != "", err // a page may be empty
}
