package grant

import (
	"context"
	"fmt"
	"slices"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/remote"
)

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
