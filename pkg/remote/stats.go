package remote

import (
	"context"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// StatsAccount names the ServiceAccount, without a token, that a grant impersonates to read usage. A kubelet lets
// whoever may proxy to it exec into any pod, and no admission policy sees a direct call; but it ignores impersonation.
func StatsAccount(homeID string) string { return GrantName(homeID) + "-stats" }

// GrantUser returns the user name of one of a grant's ServiceAccounts.
func GrantUser(account string) string {
	return "system:serviceaccount:" + GrantNamespace + ":" + account
}

// Summary returns a node's usage summary in JSON, if brief of CPU and memory only.
func (c *Cluster) Summary(ctx context.Context, node string, brief bool) (body []byte, err error) {
	first := c.impersonating.Load()
	for _, impersonate := range []bool{first, !first} {
		request := c.CoreV1().RESTClient().Get().Resource("nodes").Name(node).SubResource("proxy").Suffix("stats", "summary").
			Param("only_cpu_and_memory", strconv.FormatBool(brief)).SetHeader("Accept", "application/json")
		if impersonate {
			request.SetHeader("Impersonate-User", GrantUser(StatsAccount(c.Origin.HomeID)))
		}
		answer, problem := request.Do(ctx).Raw()
		if !apierrors.IsForbidden(problem) {
			c.impersonating.Store(impersonate)
			return answer, problem
		} else if !impersonate {
			err = problem // the denial that names the right
		}
	}
	return nil, err
}
