package remote

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
)

const (
	// Anchor is a ConfigMap in each namespace that we use. It says which peering the namespace belongs to, even where
	// we may not label the namespace, and is the controller of our objects there.
	Anchor = "peerlet-anchor"

	// LabelPodSecurity sets the level that a namespace enforces.
	LabelPodSecurity = "pod-security.kubernetes.io/enforce"
	// annotationPodSecurity is the level that we last set, so that a lender's own change to the label stands.
	annotationPodSecurity = v1alpha1.Prefix + "pod-security"
)

var errTaken = errors.New("cannot be used")

// Owner returns the owner references for our objects in the namespace. It is empty if the anchor is missing.
func (n *Namespace) Owner() []metav1.OwnerReference {
	anchor := n.ConfigMaps.Get(n.Name, Anchor)
	if anchor == nil {
		return nil
	}
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: Anchor, UID: anchor.UID, Controller: new(true)}}
}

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
	if known != nil && offer.Spec.NamespaceMap[home] == "" && known.Name == home {
		// Our namespace was deleted, and its name has gone to someone else.
		if err := c.record(ctx, home, ""); err != nil {
			return err
		}
		c.Remapped.Set(true)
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

// claim makes the named namespace ours and returns its anchor, or fails with errTaken.
func (c *Cluster) claim(ctx context.Context, offer *v1alpha1.ResourceOffer, home, name string) (*corev1.ConfigMap, error) {
	mapped := string(offer.Spec.NamespaceMap[home]) == name
	terms, err := ReadTerms(ctx, c.Connection, c.Origin.HomeID)
	if err != nil {
		return nil, err
	}
	level := terms.Level(offer.Spec.PodSecurity)
	namespace, err := c.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	switch {
	case terms != nil && len(terms.Namespaces) > 0 && !slices.Contains(terms.Namespaces, name):
		return nil, fmt.Errorf("a remote namespace for %s %w: the lender grants only %s; name one in the offer's namespaceMap", home, errTaken, strings.Join(terms.Namespaces, ", "))
	case apierrors.IsNotFound(err):
		err = c.create(ctx, terms, home, name, level)
	case apierrors.IsForbidden(err) && mapped:
		err = nil // rights inside a namespace need not include reading it
	case apierrors.IsForbidden(err):
		return nil, fmt.Errorf("namespace %s is not in the offer's namespaceMap, and the remote credentials cannot make one for it: %w", home, err)
	case err != nil:
		return nil, err
	case c.Origin.Owns(namespace, home):
		if err = c.enter(ctx, terms, name); err == nil {
			err = c.secure(ctx, namespace, level)
		}
	case !mapped && namespace.Labels[v1alpha1.LabelHomeCluster] != c.Origin.HomeID || namespace.Labels[v1alpha1.LabelOrigin] != "":
		return nil, fmt.Errorf("remote namespace %s %w: it is someone else's; name another in the offer's namespaceMap", name, errTaken)
	}
	if err != nil {
		return nil, err
	}
	c.limits.Do(func() { go c.reportLimits(c.lifetime, name, terms != nil) })

	configMaps := c.CoreV1().ConfigMaps(name)
	anchor, err := configMaps.Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: Anchor, Labels: c.Origin.Labels(home)},
		Data:       map[string]string{"about": "Another cluster runs pods here through Peerlet. Deleting this ConfigMap deletes them."},
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		anchor, err = configMaps.Get(ctx, Anchor, metav1.GetOptions{})
	}
	if err == nil && !c.Origin.Owns(anchor, home) {
		return nil, fmt.Errorf("remote namespace %s %w: it serves another peering or namespace; name another in the offer's namespaceMap", name, errTaken)
	}
	return anchor, err
}

func (c *Cluster) create(ctx context.Context, terms *Terms, home, name, level string) error {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: c.Origin.Labels(home)}}
	setLevel(namespace, level)
	_, err := c.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
	if refused(err) {
		return fmt.Errorf("remote namespace %s %w: %w", name, errTaken, err)
	} else if err == nil {
		err = c.enter(ctx, terms, name)
	}
	if err != nil {
		return err
	}
	// The remote's controller makes this account too, but the first pod would be refused until it had.
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
	if _, err = c.CoreV1().ServiceAccounts(name).Create(ctx, account, metav1.CreateOptions{}); apierrors.IsForbidden(err) {
		return nil
	}
	return cluster.IgnoreExists(err)
}

func (c *Cluster) secure(ctx context.Context, namespace *corev1.Namespace, level string) error {
	if namespace.Annotations[annotationPodSecurity] == level {
		return nil
	}
	setLevel(namespace, level)
	_, err := c.CoreV1().Namespaces().Update(ctx, namespace, metav1.UpdateOptions{})
	return err
}

// refused reports whether an error is the answer of authorisation or admission.
func refused(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

func setLevel(namespace *corev1.Namespace, level string) {
	metav1.SetMetaDataLabel(&namespace.ObjectMeta, LabelPodSecurity, level)
	metav1.SetMetaDataAnnotation(&namespace.ObjectMeta, annotationPodSecurity, level)
}
