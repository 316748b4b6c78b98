package cluster

import (
	"cmp"
	"context"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Right is permission for some verbs on a resource.
type Right struct {
	// Verbs are separated by spaces. Resource may have a subresource after a slash.
	Verbs, Group, Resource string
	// An empty Namespace or Name means all.
	Namespace, Name string
}

// Rules returns the rights as a role has them. A Name may then be several, separated by spaces.
func Rules(rights ...Right) (rules []rbacv1.PolicyRule) {
	for _, right := range rights {
		rules = append(rules, rbacv1.PolicyRule{
			Verbs: strings.Fields(right.Verbs), APIGroups: []string{right.Group}, Resources: []string{right.Resource}, ResourceNames: strings.Fields(right.Name),
		})
	}
	return rules
}

// Missing returns the rights that the credentials lack, in words.
func (c *Connection) Missing(ctx context.Context, rights ...Right) ([]string, error) {
	lacking := make([][]string, len(rights))
	var reviews errgroup.Group
	reviews.SetLimit(8)
	for i, right := range rights {
		reviews.Go(func() error {
			resource, subresource, _ := strings.Cut(right.Resource, "/")
			for verb := range strings.FieldsSeq(right.Verbs) {
				review, err := c.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
					Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
						Verb: verb, Group: right.Group, Resource: resource, Subresource: subresource, Namespace: right.Namespace, Name: right.Name,
					}},
				}, metav1.CreateOptions{})
				if err != nil {
					return err
				}
				if !review.Status.Allowed {
					lacking[i] = append(lacking[i], verb)
				}
			}
			return nil
		})
	}
	if err := reviews.Wait(); err != nil {
		return nil, err
	}
	var missing []string
	for i, verbs := range lacking {
		if len(verbs) > 0 {
			missing = append(missing, strings.Join(verbs, ",")+" "+rights[i].Resource+" in "+cmp.Or(rights[i].Namespace, "the cluster"))
		}
	}
	return missing, nil
}
