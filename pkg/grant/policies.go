package grant

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	admission "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/remote"
)

// policies bound what RBAC cannot: which namespaces the grant may make and bind itself in, and what it may put there.
// The same set exists whatever the terms, so that granting again replaces all of them.
func (g Grant) policies() []cluster.Object {
	tenantRole := remote.Binding(g.HomeID, "").RoleRef.Name
	ours := func(object string) string {
		return fmt.Sprintf("%s.metadata.?labels[?%q].orValue('') == %q", object, v1alpha1.LabelHomeCluster, g.HomeID)
	}
	rank := func(object string) string {
		return fmt.Sprintf("%s.indexOf(%s.metadata.?labels[?%q].orValue(''))", list(levels), object, remote.LabelPodSecurity)
	}
	// Any other label or annotation could opt the namespace out of the lender's own policies.
	untouched := func(kind string, free ...string) string {
		return fmt.Sprintf(`object.metadata.?%[1]s.orValue({}).all(k, k.startsWith(%[2]q) || k in %[3]s || oldObject != null && oldObject.metadata.?%[1]s[?k] == object.metadata.?%[1]s[?k])`+
			` && (oldObject == null || oldObject.metadata.?%[1]s.orValue({}).all(k, k in object.metadata.?%[1]s.orValue({})))`, kind, v1alpha1.Prefix, list(free))
	}
	on := func(resource, expression string) string {
		return fmt.Sprintf("object == null || request.resource.resource != %q || request.?subResource.orValue('') != '' || %s", resource, expression)
	}

	quota := g.policy("quota", rule("", admission.Create, "pods", "services", "secrets", "persistentvolumeclaims"),
		check("params.status.?hard.orValue({}).size() > 0", "the namespace's quota is not in force yet"))
	binding := quota[1].(*admission.ValidatingAdmissionPolicyBinding)
	quota[0].(*admission.ValidatingAdmissionPolicy).Spec.ParamKind = &admission.ParamKind{APIVersion: "v1", Kind: "ResourceQuota"}
	binding.Spec.ParamRef = &admission.ParamRef{Name: remote.GrantedName, ParameterNotFoundAction: new(admission.AllowAction)}
	if len(g.Quota) > 0 {
		binding.Spec.ParamRef.ParameterNotFoundAction = new(admission.DenyAction)
	}
	// A missing parameter denies before the user is looked at, so this binding must not reach others' namespaces.
	binding.Spec.MatchResources = &admission.MatchResources{NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{v1alpha1.LabelHomeCluster: g.HomeID}}}

	return slices.Concat(quota,
		g.policy("namespaces", rule("", admission.OperationAll, "namespaces"),
			check("(object == null || "+ours("object")+") && (oldObject == null || "+ours("oldObject")+")", "only this home cluster's namespaces may be made or changed"),
			check("object == null || !object.metadata.name.startsWith('kube-')", "names that start with kube- are the system's"),
			check(fmt.Sprintf("object == null || %[1]s >= %[2]d && (oldObject == null || %[1]s >= %[3]s)", rank("object"), slices.Index(levels, g.PodSecurity), rank("oldObject")),
				"the Pod Security level must be "+g.PodSecurity+" or stricter, and can only be tightened"),
			check("object == null || "+untouched("labels", remote.LabelPodSecurity, "kubernetes.io/metadata.name")+" && "+untouched("annotations"),
				"only Peerlet's own labels and annotations may be set")),
		g.policy("contents", append(rule("", admission.Create, "pods", "serviceaccounts", "resourcequotas"), slices.Concat(
			rule("", admission.OperationAll, "secrets", "services", "persistentvolumeclaims"), rule("rbac.authorization.k8s.io", admission.Create, "rolebindings"), rule("discovery.k8s.io", admission.Create, "endpointslices"))...),
			check(fmt.Sprintf("%s || %t && request.namespace == %q && request.resource.resource in ['secrets', 'services']", ours("namespaceObject"), g.Tunnel, remote.TunnelNamespace(g.HomeID)),
				"the namespace is not this home cluster's"),
			check(on("rolebindings", fmt.Sprintf("object.roleRef.kind == 'ClusterRole' && object.roleRef.name == %q && object.?subjects.orValue([]).all(s, s.kind == 'ServiceAccount' && s.?namespace.orValue('') == %q && s.name == %q)",
				tenantRole, remote.GrantNamespace, g.name())), "only the grant's own role may be bound, and only to itself"),
			check(on("resourcequotas", fmt.Sprintf("object.metadata.name == %q && object.spec.?hard.orValue({}) == %s && !has(object.spec.scopes) && !has(object.spec.scopeSelector)", remote.GrantedName, g.quota())),
				"the quota must be the granted one"),
			check(on("serviceaccounts", "object.metadata.name == 'default' && !has(object.metadata.annotations)"), "only a plain default ServiceAccount may be made"),
			check(on("secrets", "object.type != 'kubernetes.io/service-account-token'"), "no credentials of this cluster may be had"),
			check(on("services", "!has(object.spec.externalIPs)"), "external IPs could draw others' traffic"),
			check(on("persistentvolumeclaims", "object.spec.?volumeName.orValue('') == (oldObject == null ? '' : oldObject.spec.?volumeName.orValue(''))"+
				" && (oldObject != null || !has(object.spec.selector) && !has(object.spec.dataSourceRef))"), "a claim may not pick among this cluster's volumes"),
			check(on("endpointslices", fmt.Sprintf("%t || object.metadata.name == 'peerlet-home-api'", g.Tunnel)), "only the home API server's endpoints may be written"),
			check(on("pods", "object.spec.?automountServiceAccountToken.orValue(true) == false && object.spec.?serviceAccountName.orValue('default') == 'default'"+
				" && !object.spec.?volumes.orValue([]).exists(v, v.?projected.?sources.orValue([]).exists(s, has(s.serviceAccountToken) || has(s.podCertificate)))"),
				"no credentials of this cluster may be had"),
			// Pod Security judges host paths. A controller makes an ephemeral volume's claim, out of these policies' sight.
			check(on("pods", "object.spec.?volumes.orValue([]).all(v, has(v.emptyDir) || has(v.configMap) || has(v.secret) || has(v.downwardAPI)"+
				" || has(v.projected) || has(v.persistentVolumeClaim) || has(v.hostPath) || has(v.image))"), "a pod may not name this cluster's storage"),
			check(on("pods", "!has(object.spec.nodeName) && !object.spec.?priorityClassName.orValue('').matches('^system-|^peerlet-tunnel-|-tunnel$')"), "pods must go through the scheduler, at no system priority")),
		// The right to proxy to a node is otherwise the right to exec into any of its pods.
		g.policy("stats", rule("", admission.Connect, "nodes/proxy"),
			check("object.?path.orValue('') in ['stats/summary', '/stats/summary'] && !request.name.contains(':')", "only a node's usage summary may be read")))
}

func (g Grant) policy(name string, rules []admission.NamedRuleWithOperations, checks ...admission.Validation) []cluster.Object {
	name = g.name() + "-" + name
	return []cluster.Object{
		&admission.ValidatingAdmissionPolicy{ObjectMeta: g.meta("", name), Spec: admission.ValidatingAdmissionPolicySpec{
			FailurePolicy:    new(admission.Fail),
			MatchConstraints: &admission.MatchResources{ResourceRules: rules},
			MatchConditions:  []admission.MatchCondition{{Name: "grantee", Expression: "request.userInfo.username in " + list([]string{g.user(), remote.GrantUser(remote.StatsAccount(g.HomeID))})}},
			Validations:      checks,
		}},
		&admission.ValidatingAdmissionPolicyBinding{ObjectMeta: g.meta("", name), Spec: admission.ValidatingAdmissionPolicyBindingSpec{
			PolicyName: name, ValidationActions: []admission.ValidationAction{admission.Deny},
		}},
	}
}

func rule(group string, operation admission.OperationType, resources ...string) []admission.NamedRuleWithOperations {
	return []admission.NamedRuleWithOperations{{RuleWithOperations: admission.RuleWithOperations{
		Operations: []admission.OperationType{operation},
		Rule:       admission.Rule{APIGroups: []string{group}, APIVersions: []string{"v1"}, Resources: resources},
	}}}
}

func check(expression, message string) admission.Validation {
	return admission.Validation{Expression: expression, Message: message, Reason: new(metav1.StatusReasonForbidden)}
}

func list(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = strconv.Quote(word)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// quota returns the granted quota as a CEL map, with amounts in the canonical form in which the API server has them.
func (g Grant) quota() string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(g.Quota)) {
		amount := g.Quota[name]
		pairs = append(pairs, fmt.Sprintf("%q: %q", name, amount.String()))
	}
	return "{" + strings.Join(pairs, ", ") + "}"
}
