package grant

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/remote"
)

// policyDelay is longer than an API server takes to put a new admission policy in force, which nothing reports.
const policyDelay = 2 * time.Second

func (g Grant) namespaces(ctx context.Context, lender *cluster.Connection) ([]corev1.Namespace, error) {
	list, err := lender.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: v1alpha1.LabelHomeCluster + "=" + g.HomeID})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Items, func(n corev1.Namespace) bool { return n.DeletionTimestamp != nil }), nil
}

// Apply makes the grant, or changes its terms, and returns its token, which stays the same.
func (g Grant) Apply(ctx context.Context, lender *cluster.Connection) (token string, err error) {
	for _, name := range g.Namespaces {
		existing, err := lender.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
		if err == nil && existing.Labels[v1alpha1.LabelHomeCluster] != g.HomeID {
			return "", fmt.Errorf("namespace %s exists, and the borrower could read its Secrets; choose a new one, or hand it over with `kubectl label namespace %[1]s %s=%s`",
				name, v1alpha1.LabelHomeCluster, g.HomeID)
		} else if cluster.IgnoreNotFound(err) != nil {
			return "", err
		}
	}
	rights, err := g.rights()
	if err != nil {
		return "", err
	}
	if err := lender.Apply(ctx, g.policies()...); err != nil {
		return "", err
	}
	time.Sleep(policyDelay)
	if err := lender.Apply(ctx, append(rights, g.token())...); err != nil {
		return "", err
	}
	if !g.Tunnel {
		if err := g.closeTunnel(ctx, lender); err != nil {
			return "", err
		}
	}
	if err := g.amend(ctx, lender); err != nil {
		return "", err
	}
	err = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		secret, err := lender.CoreV1().Secrets(remote.GrantNamespace).Get(ctx, g.name(), metav1.GetOptions{})
		if err == nil {
			token = string(secret.Data[corev1.ServiceAccountTokenKey])
		}
		return token != "", err
	})
	if err != nil {
		return "", fmt.Errorf("the cluster has put no token into Secret %s/%s; check its controller manager: %w", remote.GrantNamespace, g.name(), err)
	}
	return token, nil
}

// closeTunnel takes back what an earlier grant gave for a tunnel. It leaves one that runs under other credentials.
func (g Grant) closeTunnel(ctx context.Context, lender *cluster.Connection) error {
	_, err := lender.RbacV1().RoleBindings(remote.TunnelNamespace(g.HomeID)).Get(ctx, g.name(), metav1.GetOptions{})
	if err != nil {
		return cluster.IgnoreNotFound(err)
	}
	return lender.Remove(ctx, g.tunnel()...)
}

// amend brings the namespaces that the home has already under the new terms.
func (g Grant) amend(ctx context.Context, lender *cluster.Connection) error {
	namespaces, err := g.namespaces(ctx, lender)
	for _, namespace := range namespaces {
		quota, binding := g.ResourceQuota(namespace.Name), remote.Binding(g.HomeID, namespace.Name)
		switch {
		case err != nil:
		case len(g.Namespaces) > 0 && !slices.Contains(g.Namespaces, namespace.Name):
			err = lender.Remove(ctx, binding)
		case len(g.Quota) == 0:
			err = errors.Join(lender.Remove(ctx, quota), lender.Apply(ctx, binding))
		default:
			// An update, because an apply would keep what the borrower's create had set.
			if _, err = lender.CoreV1().ResourceQuotas(namespace.Name).Update(ctx, quota, metav1.UpdateOptions{}); apierrors.IsNotFound(err) {
				err = lender.Apply(ctx, quota)
			}
			err = errors.Join(err, lender.Apply(ctx, binding))
		}
		if err == nil && slices.Index(levels, namespace.Labels[remote.LabelPodSecurity]) < slices.Index(levels, g.PodSecurity) {
			patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, remote.LabelPodSecurity, g.PodSecurity)
			_, err = lender.CoreV1().Namespaces().Patch(ctx, namespace.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		}
		if err == nil && !g.Ingresses { // or they would serve on, beyond the borrower's reach
			err = lender.NetworkingV1().Ingresses(namespace.Name).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: v1alpha1.LabelHomeCluster + "=" + g.HomeID})
		}
		if apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			err = nil // deleted since the list
		}
	}
	return err
}

// Revoke removes the grant to a home cluster, and returns that home's namespaces, which it leaves with their contents.
func Revoke(ctx context.Context, lender *cluster.Connection, homeID string) (left []string, err error) {
	g := Grant{HomeID: homeID}
	rights, err := g.rights()
	if err != nil {
		return nil, err
	}
	rights = slices.DeleteFunc(rights, func(object cluster.Object) bool { return object.GetName() == remote.GrantNamespace })
	namespaces, err := g.namespaces(ctx, lender)
	if err != nil {
		return nil, err
	}
	for _, namespace := range namespaces {
		left, rights = append(left, namespace.Name), append(rights, remote.Binding(homeID, namespace.Name))
	}
	if err := lender.Remove(ctx, append(rights, g.token())...); err != nil {
		return nil, err
	}
	if err := g.closeTunnel(ctx, lender); err != nil {
		return nil, err
	}
	// The limits stay until the rights have lapsed.
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: g.user(), ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "get", Resource: "namespaces", Name: metav1.NamespaceSystem},
	}}
	if err := wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, time.Minute, false, func(ctx context.Context) (bool, error) {
		answer, err := lender.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		return err == nil && !answer.Status.Allowed, err
	}); err != nil {
		return nil, fmt.Errorf("%s still has rights, so its admission policies stay: %w", g.user(), err)
	}
	return left, lender.Remove(ctx, g.policies()...)
}

// Homes returns the ids of the home clusters that have a grant.
func Homes(ctx context.Context, lender *cluster.Connection) (ids []string, err error) {
	accounts, err := lender.CoreV1().ServiceAccounts(remote.GrantNamespace).List(ctx, metav1.ListOptions{LabelSelector: v1alpha1.LabelHomeCluster})
	if err != nil {
		return nil, err
	}
	for _, account := range accounts.Items {
		ids = append(ids, account.Labels[v1alpha1.LabelHomeCluster])
	}
	return ids, nil
}
