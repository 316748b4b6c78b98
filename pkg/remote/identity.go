package remote

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
)

const (
	rootCA = "kube-root-ca.crt"
	// unreadableID stands for the UID of a cluster whose kube-system we may not read.
	unreadableID = "unreadable"
)

// Identity tells clusters apart by the UID of kube-system or, with rights in some namespaces only, by the keys of the
// root CAs that every namespace holds. Its zero value is no cluster yet.
type Identity struct {
	ID          string
	Authorities []string
}

// Recorded returns the identity in an offer's status.
func Recorded(offer *v1alpha1.ResourceOffer) Identity {
	return Identity{offer.Status.RemoteClusterID, offer.Status.RemoteAuthorities}
}

func (i Identity) hasUID() bool { return i.ID != "" && i.ID != unreadableID }

// differs reports whether two identities are known to be of different clusters. While a CA is rotated, both keys show.
func (i Identity) differs(other Identity) bool {
	if i.hasUID() && other.hasUID() {
		return i.ID != other.ID
	}
	shared := slices.ContainsFunc(i.Authorities, func(key string) bool { return slices.Contains(other.Authorities, key) })
	return len(i.Authorities) > 0 && len(other.Authorities) > 0 && !shared
}

// Verifier checks that a connection leads to a peering's cluster. In any other, every pod would look lost.
type Verifier struct {
	Home   *home.Cluster
	HomeID string
	Offer  *v1alpha1.ResourceOffer
}

// Verify returns what is known of the cluster after asking it, given what was known before.
func (v Verifier) Verify(ctx context.Context, connection *cluster.Connection, known Identity) (Identity, error) {
	id, denied := connection.Identify(ctx)
	if denied != nil && !apierrors.IsForbidden(denied) {
		return known, denied
	}
	found, isHome := Identity{ID: cmp.Or(id, unreadableID)}, id == v.HomeID
	if denied != nil || id != known.ID {
		published, err := v.rootCA(ctx, connection)
		switch {
		case apierrors.IsForbidden(err) && denied != nil:
			if len(v.Offer.Spec.NamespaceMap) > 0 {
				denied = err // which names a namespace that the credentials should be for
			}
			return known, &cluster.Fault{Reason: cluster.CredentialsRejected, Message: fmt.Sprintf(
				"%s denies a right (%v); use credentials that have it, or name the namespaces that these are for with --remote-namespace HOME=REMOTE",
				connection.Config.Host, denied)}
		case apierrors.IsForbidden(err), apierrors.IsNotFound(err):
		case err != nil:
			return known, err
		default:
			found.Authorities = keysOf(published)
			if denied != nil && !slices.Equal(found.Authorities, known.Authorities) {
				if isHome, err = v.atHome(ctx, published); err != nil {
					return known, err
				}
			}
		}
	}
	switch host := connection.Config.Host; {
	case isHome:
		return known, &cluster.Fault{Reason: cluster.WrongCluster, Message: host + " is the home cluster itself; give the kubeconfig or context of another cluster"}
	case found.differs(known):
		return known, &cluster.Fault{Reason: cluster.WrongCluster, Message: fmt.Sprintf(
			"%s is a different cluster from the one that peering %s is with; give that cluster's kubeconfig, or another name for a new peering", host, v.Offer.Name)}
	}
	if found.hasUID() || known.ID == "" {
		known.ID = found.ID
	}
	if found.Authorities != nil {
		known.Authorities = found.Authorities
	}
	return known, nil
}

// rootCA reads the CAs from the first namespace that we may.
func (v Verifier) rootCA(ctx context.Context, connection *cluster.Connection) (published *corev1.ConfigMap, err error) {
	ctx, cancel := context.WithTimeout(ctx, cluster.ProbeTimeout)
	defer cancel()
	namespaces := slices.Sorted(maps.Values(v.Offer.Spec.NamespaceMap))
	if len(namespaces) == 0 {
		namespaces = append(namespaces, metav1.NamespaceDefault)
	}
	for _, namespace := range namespaces {
		if published, err = connection.CoreV1().ConfigMaps(string(namespace)).Get(ctx, rootCA, metav1.GetOptions{}); !apierrors.IsForbidden(err) {
			break
		}
	}
	return published, err
}

func (v Verifier) atHome(ctx context.Context, published *corev1.ConfigMap) (bool, error) {
	ours, err := v.Home.CoreV1().ConfigMaps(published.Namespace).Get(ctx, rootCA, metav1.GetOptions{})
	return err == nil && ours.UID == published.UID, cluster.IgnoreNotFound(err)
}

func keysOf(published *corev1.ConfigMap) (keys []string) {
	certificates, _ := certutil.ParseCertsPEM([]byte(published.Data["ca.crt"])) // none is no evidence either way
	for _, certificate := range certificates {
		keys = append(keys, Digest(string(certificate.RawSubjectPublicKeyInfo)))
	}
	return keys
}
