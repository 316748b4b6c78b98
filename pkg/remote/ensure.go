package remote

import (
	"context"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
)

// Ensure returns the remote namespace of a home namespace, ready for pods. It chooses and creates it where needed.
func (c *Cluster) Ensure(ctx context.Context, home string) (*Namespace, error) {
	offer := c.home.Offer(c.Origin.Peering)
	if offer == nil {
		return nil, errors.New("the ResourceOffer is gone")
	}
	ready := func() bool {
		n := c.Lookup(home)
		return n != nil && n.secured.Get() == offer.Spec.PodSecurity && n.ConfigMaps.Get(n.Name, Anchor) != nil
	}
	if !ready() {
		_, err, _ := c.claims.Do(home, func() (any, error) {
			if ready() {
				return nil, nil
			}
			return nil, c.establish(ctx, offer, home)
		})
		if err != nil {
			return nil, err
		}
	}
	n := c.Lookup(home)
	if n == nil {
		return nil, errors.New("the remote namespace of an earlier namespace of this name is being removed")
	}
	return n, n.Wait(ctx)
}

// candidates lists the names that the offer allows for a home namespace, best first.
func (o Origin) candidates(offer *v1alpha1.ResourceOffer, home string) []string {
	switch mapped := string(offer.Spec.NamespaceMap[home]); {
	case mapped != "":
		return []string{mapped}
	case strings.HasPrefix(home, "kube-"): // reserved by Kubernetes
		return []string{o.Suffixed(home)}
	}
	return []string{home, o.Suffixed(home)}
}

func (c *Cluster) establish(ctx context.Context, offer *v1alpha1.ResourceOffer, home string) (err error) {
	names, known := c.Origin.candidates(offer, home), c.Lookup(home)
	if known != nil {
		names = []string{known.Name}
	}
	for _, name := range names {
		var anchor *corev1.ConfigMap
		if anchor, err = c.claim(ctx, offer, home, name); errors.Is(err, errTaken) {
			continue
		} else if err != nil {
			return err
		}
		// The record comes before the first pod, so that every later run looks here.
		if err := c.record(ctx, home, name); err != nil {
			return err
		}
		n := c.open(home, name)
		n.ConfigMaps.Put(anchor)
		n.secured.Set(offer.Spec.PodSecurity)
		return nil
	}
	if known != nil && offer.Spec.NamespaceMap[home] == "" && known.Name == home && !known.leaving {
		// The name has gone to someone else, or was ours only by the map. Our pods may still be there.
		moved, err := c.leave(ctx, home, known.Name)
		if err != nil {
			return err
		}
		if known.leaving = true; moved {
			c.Remapped.Set(true)
		}
	}
	return err
}

// record stores the choice of a namespace in the offer's status, or with an empty name forgets it.
func (c *Cluster) record(ctx context.Context, home, name string) error {
	c.recording.Lock()
	defer c.recording.Unlock()
	return c.home.UpdateOffer(ctx, c.Origin.Peering, func(offer *v1alpha1.ResourceOffer) {
		if offer.Status.Namespaces == nil {
			offer.Status.Namespaces = map[string]string{}
		}
		if offer.Status.Namespaces[home] = name; name == "" {
			delete(offer.Status.Namespaces, home)
		}
	})
}

func (c *Cluster) recorded(home, name string) bool {
	offer := c.home.Offer(c.Origin.Peering)
	return offer != nil && offer.Status.Namespaces[home] == name
}
