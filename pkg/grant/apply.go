package grant

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/remote"
)

// policyDelay is longer than an API server takes to put a new admission policy in force, which nothing reports.
const policyDelay = 2 * time.Second

// Export writes objects as YAML documents.
func Export(w io.Writer, objects ...Object) error {
	for _, object := range objects {
		if err := setKind(object); err != nil {
			return err
		}
		document, err := yaml.Marshal(object)
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintf(w, "---\n%s", document); err != nil {
			return err
		}
	}
	return nil
}

func setKind(object Object) error {
	if !object.GetObjectKind().GroupVersionKind().Empty() {
		return nil
	}
	kinds, _, err := scheme.Scheme.ObjectKinds(object)
	if err == nil {
		object.GetObjectKind().SetGroupVersionKind(kinds[0])
	}
	return err
}

// at points a request at an object.
func at(request *rest.Request, object Object) *rest.Request {
	resource, _ := meta.UnsafeGuessKindToResource(object.GetObjectKind().GroupVersionKind()) // right for these kinds
	prefix := "/apis/" + resource.Group
	if resource.Group == "" {
		prefix = "/api"
	}
	return request.AbsPath(prefix, resource.Version).NamespaceIfScoped(object.GetNamespace(), object.GetNamespace() != "").Resource(resource.Resource).Name(object.GetName())
}

func apply(ctx context.Context, lender *cluster.Connection, objects ...Object) error {
	for _, object := range objects {
		err := setKind(object)
		var body []byte
		if err == nil {
			body, err = json.Marshal(object)
		}
		if err == nil {
			err = at(lender.CoreV1().RESTClient().Patch(types.ApplyPatchType), object).Param("fieldManager", "peerlet-grant").Param("force", "true").Body(body).Do(ctx).Error()
		}
		if err != nil {
			return fmt.Errorf("writing %s %s: %w", object.GetObjectKind().GroupVersionKind().Kind, object.GetName(), err)
		}
	}
	return nil
}

func remove(ctx context.Context, lender *cluster.Connection, objects ...Object) error {
	for _, object := range slices.Backward(objects) {
		if _, keep := object.(*corev1.Namespace); keep {
			continue
		}
		err := setKind(object)
		if err == nil {
			err = cluster.IgnoreNotFound(at(lender.CoreV1().RESTClient().Delete(), object).Do(ctx).Error())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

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
	if err := apply(ctx, lender, g.policies()...); err != nil {
		return "", err
	}
	time.Sleep(policyDelay)
	if err := apply(ctx, lender, append(rights, g.token())...); err != nil {
		return "", err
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

// amend brings the namespaces that the home has already under the new terms.
func (g Grant) amend(ctx context.Context, lender *cluster.Connection) error {
	namespaces, err := g.namespaces(ctx, lender)
	for _, namespace := range namespaces {
		quota, binding := g.ResourceQuota(namespace.Name), remote.Binding(g.HomeID, namespace.Name)
		switch {
		case err != nil:
		case len(g.Namespaces) > 0 && !slices.Contains(g.Namespaces, namespace.Name):
			err = remove(ctx, lender, binding)
		case len(g.Quota) == 0:
			err = errors.Join(remove(ctx, lender, quota), apply(ctx, lender, binding))
		default:
			// An update, because an apply would keep what the borrower's create had set.
			if _, err = lender.CoreV1().ResourceQuotas(namespace.Name).Update(ctx, quota, metav1.UpdateOptions{}); apierrors.IsNotFound(err) {
				err = apply(ctx, lender, quota)
			}
			err = errors.Join(err, apply(ctx, lender, binding))
		}
		if err == nil && slices.Index(levels, namespace.Labels[remote.LabelPodSecurity]) < slices.Index(levels, g.PodSecurity) {
			patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, remote.LabelPodSecurity, g.PodSecurity)
			_, err = lender.CoreV1().Namespaces().Patch(ctx, namespace.Name, types.MergePatchType, patch, metav1.PatchOptions{})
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
	namespaces, err := g.namespaces(ctx, lender)
	if err != nil {
		return nil, err
	}
	for _, namespace := range namespaces {
		left, rights = append(left, namespace.Name), append(rights, remote.Binding(homeID, namespace.Name))
	}
	if err := remove(ctx, lender, append(rights, g.token())...); err != nil {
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
	return left, remove(ctx, lender, g.policies()...)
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
