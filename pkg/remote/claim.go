package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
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

// errTaken says that another name must be tried.
var errTaken = errors.New("cannot be used")

// claim makes the named namespace ours and returns its anchor, or fails with errTaken.
func (c *Cluster) claim(ctx context.Context, offer *v1alpha1.ResourceOffer, home, name string) (*corev1.ConfigMap, error) {
	mapped := string(offer.Spec.NamespaceMap[home]) == name
	// A namespace's first pod waits for each round trip here, so requests that do not depend on each other overlap.
	var terms *Terms
	var beside errgroup.Group
	beside.Go(func() (err error) {
		terms, err = ReadTerms(ctx, c.Connection, c.Origin.HomeID)
		return err
	})
	namespace, err := c.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	if err := beside.Wait(); err != nil {
		return nil, err
	}
	level := terms.Level(offer.Spec.PodSecurity)
	switch {
	case terms != nil && len(terms.Namespaces) > 0 && !slices.Contains(terms.Namespaces, name):
		return nil, fmt.Errorf("a remote namespace for %s %w: the lender grants only %s; name one in the offer's namespaceMap", home, errTaken, strings.Join(terms.Namespaces, ", "))
	case apierrors.IsNotFound(err):
		if err = c.create(ctx, terms, home, name, level); err == nil {
			beside.Go(func() error { return c.createAccount(ctx, name) })
		}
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
	anchor, err := c.anchor(ctx, home, name)
	return anchor, cmp.Or(beside.Wait(), err)
}

func (c *Cluster) anchor(ctx context.Context, home, name string) (*corev1.ConfigMap, error) {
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
	} else if err != nil {
		return err
	}
	return c.enter(ctx, terms, name)
}

// createAccount makes what the remote's controller would, since the first pod would be refused until that had.
func (c *Cluster) createAccount(ctx context.Context, name string) error {
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
	_, err := c.CoreV1().ServiceAccounts(name).Create(ctx, account, metav1.CreateOptions{})
	if apierrors.IsForbidden(err) {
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
