// Package grant gives a home cluster narrow rights in a lender's cluster, which RBAC and admission policies enforce.
package grant

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/tunnel"
)

// levels are the Pod Security levels, strictest last.
var levels = []string{"privileged", "baseline", "restricted"}

// Grant is what a lender allows one home cluster.
type Grant struct {
	HomeID string
	remote.Terms
	// ReadNodes allows listing all nodes and pods, for capacity. ReadStats allows reading kubelets' usage summaries.
	ReadNodes, ReadStats bool
	// Tunnel allows privileged pods in one namespace, for the tunnel's parts. Ingresses allows those, for any host name.
	Tunnel, Ingresses bool
}

// Validate checks all that goes into names and policy expressions.
func (g Grant) Validate() error {
	if len(validation.IsDNS1123Label(g.HomeID)) > 0 {
		return fmt.Errorf("%q is not a cluster's id; get it at home with `kubectl get namespace kube-system -o jsonpath={.metadata.uid}`", g.HomeID)
	}
	if !slices.Contains(levels, g.PodSecurity) {
		return fmt.Errorf("there is no Pod Security level %q; use one of %s", g.PodSecurity, strings.Join(levels, ", "))
	}
	for _, name := range g.Namespaces {
		if len(validation.IsDNS1123Label(name)) > 0 || strings.HasPrefix(name, "kube-") || name == remote.GrantNamespace || name == remote.TunnelNamespace(g.HomeID) {
			return fmt.Errorf("namespace %q cannot be granted; give a valid name that is not the system's", name)
		}
	}
	for name, quantity := range g.Quota {
		if len(validation.IsQualifiedName(string(name))) > 0 || quantity.Sign() < 0 {
			return errors.New("a quota is a list of names and amounts, such as requests.cpu=8,requests.memory=32Gi,pods=50")
		}
	}
	return nil
}

func (g Grant) name() string { return remote.GrantName(g.HomeID) }

func (g Grant) user() string { return remote.GrantUser(g.name()) }

func (g Grant) meta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{v1alpha1.LabelHomeCluster: g.HomeID}}
}

// Objects returns the grant in the order to create it: the limits come before the rights, and the token last.
func (g Grant) Objects() ([]cluster.Object, error) {
	rights, err := g.rights()
	return slices.Concat(g.policies(), rights, []cluster.Object{g.token()}), err
}

func (g Grant) rights() ([]cluster.Object, error) {
	terms, err := json.Marshal(g.Terms)
	if err != nil {
		return nil, err
	}
	name, tenantRole := g.name(), remote.Binding(g.HomeID, "").RoleRef.Name
	stats, own := remote.StatsAccount(g.HomeID), []cluster.Right{{Verbs: "get", Resource: "configmaps", Name: name}}
	var proxy []cluster.Right
	if g.ReadStats {
		own, proxy = append(own, remote.StatsFeature(g.HomeID, true).Rights...), remote.StatsFeature(g.HomeID, false).Rights
	}
	objects := slices.Concat([]cluster.Object{
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: remote.GrantNamespace}},
		&corev1.ServiceAccount{ObjectMeta: g.meta(remote.GrantNamespace, name)},
		&corev1.ConfigMap{ObjectMeta: g.meta(remote.GrantNamespace, name), Data: map[string]string{remote.TermsKey: string(terms)}},
		&rbacv1.ClusterRole{ObjectMeta: g.meta("", tenantRole), Rules: cluster.Rules(g.tenantRights()...)},
	}, g.allow(name, remote.GrantNamespace, own), g.allow(name, "", g.clusterRights(tenantRole)), g.allow(stats, "", proxy))
	for _, namespace := range g.Namespaces {
		lent := &corev1.Namespace{ObjectMeta: g.meta("", namespace)}
		lent.Labels[remote.LabelPodSecurity] = g.PodSecurity
		if objects = append(objects, lent); len(g.Quota) > 0 {
			objects = append(objects, g.ResourceQuota(namespace))
		}
		objects = append(objects, remote.Binding(g.HomeID, namespace))
	}
	if g.Tunnel {
		objects = append(objects, g.tunnel()...)
	}
	return objects, nil
}

// tunnel is the namespace for the tunnel's parts, and the right to deploy them there.
func (g Grant) tunnel() []cluster.Object {
	namespace := remote.TunnelNamespace(g.HomeID)
	return append(tunnel.Base(namespace, "peerlet-grant", false), g.allow(g.name(), namespace, tunnel.Rights(namespace))...)
}

// allow returns the role and binding, both named as one of the grant's accounts, that give it rights in a namespace or,
// without one, in the cluster.
func (g Grant) allow(account, namespace string, rights []cluster.Right) []cluster.Object {
	meta, rules := g.meta(namespace, account), cluster.Rules(rights...)
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: remote.GrantNamespace, Name: account}}
	role := func(kind string) rbacv1.RoleRef {
		return rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: account}
	}
	if namespace == "" {
		return []cluster.Object{&rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}, &rbacv1.ClusterRoleBinding{ObjectMeta: meta, RoleRef: role("ClusterRole"), Subjects: subjects}}
	}
	return []cluster.Object{&rbacv1.Role{ObjectMeta: meta, Rules: rules}, &rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: role("Role"), Subjects: subjects}}
}

// token lasts until it is revoked, since a peering has nobody to log in again.
func (g Grant) token() *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: g.meta(remote.GrantNamespace, g.name()), Type: corev1.SecretTypeServiceAccountToken}
	secret.Annotations = map[string]string{corev1.ServiceAccountNameKey: g.name()}
	return secret
}

// tenantRights hold inside the home's namespaces only.
func (g Grant) tenantRights() []cluster.Right {
	rights := remote.Rights("")
	for _, feature := range remote.Features("") {
		rights = append(rights, feature.Rights...)
	}
	if g.Ingresses {
		rights = append(rights, remote.IngressFeature("").Rights...)
	}
	if len(g.Namespaces) > 0 {
		return rights
	}
	return append(rights,
		cluster.Right{Verbs: "update delete", Resource: "namespaces"},
		cluster.Right{Verbs: "create", Resource: "serviceaccounts"},
		cluster.Right{Verbs: "create", Resource: "resourcequotas"})
}

func (g Grant) clusterRights(tenantRole string) []cluster.Right {
	rights := []cluster.Right{{Verbs: "get", Resource: "namespaces", Name: metav1.NamespaceSystem + " " + strings.Join(g.Namespaces, " ")}}
	if len(g.Namespaces) == 0 {
		rights = []cluster.Right{
			{Verbs: "get create", Resource: "namespaces"},
			{Verbs: "create", Group: rbacv1.GroupName, Resource: "rolebindings"},
			{Verbs: "bind", Group: rbacv1.GroupName, Resource: "clusterroles", Name: tenantRole},
		}
	}
	if g.ReadNodes {
		rights = append(rights, remote.NodeFeature().Rights...)
	}
	// The advertised address stands in for a loopback one when the kubeconfig is stored for pods.
	return append(rights, cluster.Right{Verbs: "get", Group: "discovery.k8s.io", Resource: "endpointslices", Name: "kubernetes"})
}
