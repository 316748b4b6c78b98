package remote

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"peerlet.dev/peerlet/pkg/cluster"
)

const (
	// GrantNamespace holds the ServiceAccount, token and terms of each grant.
	GrantNamespace = "peerlet-grants"
	// TermsKey is the key of the terms in a grant's ConfigMap.
	TermsKey = "terms"
	// GrantedName names the RoleBinding and ResourceQuota of a granted namespace.
	GrantedName = "peerlet"
)

// GrantName names the objects of the grant to a home cluster.
func GrantName(homeID string) string { return "peerlet-" + Digest(homeID) }

// Terms is what a grant tells the borrower. They are advice: the lender's admission policies enforce them.
type Terms struct {
	// Namespaces, if any, are the only ones, and the lender has made them.
	Namespaces []string `json:"namespaces,omitempty"`
	// Quota bounds each namespace.
	Quota corev1.ResourceList `json:"quota,omitempty"`
	// PodSecurity is the most lenient level allowed.
	PodSecurity string `json:"podSecurity"`
}

// ReadTerms returns the terms of the grant to a home cluster, or nil if these credentials know of none.
func ReadTerms(ctx context.Context, connection *cluster.Connection, homeID string) (*Terms, error) {
	published, err := connection.CoreV1().ConfigMaps(GrantNamespace).Get(ctx, GrantName(homeID), metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	terms := new(Terms)
	if err := json.Unmarshal([]byte(published.Data[TermsKey]), terms); err != nil {
		return nil, fmt.Errorf("the grant's ConfigMap %s/%s is damaged, so the lender must grant again: %w", published.Namespace, published.Name, err)
	}
	return terms, nil
}

// Binding returns the RoleBinding that lets a home cluster's grant work in a namespace.
func Binding(homeID, namespace string) *rbacv1.RoleBinding {
	return &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: GrantedName},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: GrantName(homeID) + "-tenant"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: GrantNamespace, Name: GrantName(homeID)}},
	}
}

// ResourceQuota returns the quota that a namespace must have.
func (t *Terms) ResourceQuota(namespace string) *corev1.ResourceQuota {
	return &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: GrantedName}, Spec: corev1.ResourceQuotaSpec{Hard: t.Quota}}
}

// Level returns the stricter of the offer's Pod Security level and the grant's. The receiver may be nil.
func (t *Terms) Level(offered string) string {
	if t != nil && (t.PodSecurity == "restricted" || offered == "privileged") {
		return t.PodSecurity
	}
	return offered
}

// enter gives the grant its rights and quota in a namespace of ours, and waits until they hold.
func (c *Cluster) enter(ctx context.Context, terms *Terms, namespace string) error {
	if terms == nil || len(terms.Namespaces) > 0 {
		return nil
	}
	_, err := c.RbacV1().RoleBindings(namespace).Create(ctx, Binding(c.Origin.HomeID, namespace), metav1.CreateOptions{})
	if cluster.IgnoreExists(err) != nil {
		return err
	}
	// The binding, and then the quota, take a moment to come into force. If they take longer, the first pod says so.
	err = wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, 3*time.Second, true, func(ctx context.Context) (bool, error) {
		quota, err := c.CoreV1().ResourceQuotas(namespace).Get(ctx, GrantedName, metav1.GetOptions{})
		switch {
		case apierrors.IsForbidden(err):
			return false, nil
		case len(terms.Quota) == 0:
			return true, cluster.IgnoreNotFound(err)
		case apierrors.IsNotFound(err):
			_, err = c.CoreV1().ResourceQuotas(namespace).Create(ctx, terms.ResourceQuota(namespace), metav1.CreateOptions{})
			return false, cluster.IgnoreExists(err)
		}
		return err == nil && len(quota.Status.Hard) > 0, err
	})
	if wait.Interrupted(err) {
		return ctx.Err()
	}
	return err
}
