package grant

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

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
		err := g.amendNamespace(ctx, lender, namespace)
		if deleted := apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause); err != nil && !deleted {
			return err
		}
	}
	return err
}

func (g Grant) amendNamespace(ctx context.Context, lender *cluster.Connection, namespace corev1.Namespace) (err error) {
	switch quota, binding := g.ResourceQuota(namespace.Name), remote.Binding(g.HomeID, namespace.Name); {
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
	return err
}
