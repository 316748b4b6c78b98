package tunnel

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/remote"
)

const (
	// HomeMend and RemoteMend say how to come by the Rights.
	HomeMend   = "the tunnel needs an administrator's rights at home, or the chart's tunnel.enabled"
	RemoteMend = "the tunnel needs an administrator's rights remotely, or a grant with --tunnel"

	account = "peerlet"
	// labelManager says who made a Base. We change and remove only one that we made.
	labelManager, us = "app.kubernetes.io/managed-by", "peerlet"
)

// HomeNamespace names the home namespace for the parts of the tunnels in a namespace, which need not allow privileged pods.
func HomeNamespace(namespace string) string {
	if name := namespace + "-tunnel"; len(name) <= validation.DNS1123LabelMaxLength {
		return name
	}
	return "peerlet-tunnel-" + remote.Digest(namespace)
}

// Rights lists what deploying the parts takes, once their Base is there.
func Rights(namespace string) []cluster.Right {
	return []cluster.Right{
		{Verbs: "create patch delete", Group: "apps", Resource: "deployments", Namespace: namespace},
		{Verbs: "create patch delete", Group: "apps", Resource: "daemonsets", Namespace: namespace},
		{Verbs: "list watch create patch delete", Resource: "services", Namespace: namespace},
		{Verbs: "get list watch create update delete", Resource: "secrets", Namespace: namespace},
		{Verbs: "list watch", Resource: "pods", Namespace: namespace},
		{Verbs: "get create", Resource: "pods/portforward", Namespace: namespace},
	}
}

// Base returns what the tunnels of one home cluster share on one side: a namespace for privileged pods, and their rights.
func Base(namespace, manager string, atHome bool) []cluster.Object {
	named, global := metav1.ObjectMeta{Namespace: namespace, Name: account}, metav1.ObjectMeta{Name: "peerlet:" + namespace}
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: account}}
	slices := cluster.Right{Verbs: "list update", Group: "discovery.k8s.io", Resource: "endpointslices"}
	if atHome {
		slices.Verbs = "list watch"
	}
	return []cluster.Object{
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace, Labels: map[string]string{remote.LabelPodSecurity: "privileged", labelManager: manager}}},
		// In a full cluster, a part that restarts would lose its place to the pods that are waiting.
		&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: namespace}, Value: 1_000_000_000},
		&corev1.ServiceAccount{ObjectMeta: named},
		&rbacv1.Role{ObjectMeta: named, Rules: cluster.Rules(
			cluster.Right{Verbs: "list watch", Resource: "secrets"},
			cluster.Right{Verbs: "patch", Resource: "pods"},
			cluster.Right{Verbs: "get", Group: "apps", Resource: "daemonsets"})},
		&rbacv1.RoleBinding{ObjectMeta: named, Subjects: subjects, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: named.Name}},
		&rbacv1.ClusterRole{ObjectMeta: global, Rules: cluster.Rules(
			cluster.Right{Verbs: "list watch", Resource: "pods"},
			cluster.Right{Verbs: "list watch", Resource: "services"},
			cluster.Right{Verbs: "get", Resource: "nodes"}, slices)},
		&rbacv1.ClusterRoleBinding{ObjectMeta: global, Subjects: subjects, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: global.Name}},
	}
}

// ownsBase reports whether the Base is ours to make, and not the chart's or a grant's.
func (s *site) ownsBase(ctx context.Context) (bool, error) {
	namespace, err := s.CoreV1().Namespaces().Get(ctx, s.namespace, metav1.GetOptions{})
	if apierrors.IsForbidden(err) {
		return false, nil
	}
	return apierrors.IsNotFound(err) || namespace.Labels[labelManager] == us, cluster.IgnoreNotFound(err)
}

func (s *site) applyBase(ctx context.Context) error {
	if ours, err := s.ownsBase(ctx); !ours || err != nil {
		return err
	}
	return s.Apply(ctx, Base(s.namespace, us, s.atHome)...)
}

// removeBase removes a Base of ours that no tunnel uses any more.
func (s *site) removeBase(ctx context.Context) error {
	if ours, err := s.ownsBase(ctx); !ours || err != nil {
		return err
	}
	others, err := s.CoreV1().Secrets(s.namespace).List(ctx, metav1.ListOptions{LabelSelector: v1alpha1.LabelOrigin, Limit: 1})
	if err != nil || len(others.Items) > 0 || others.Continue != "" {
		return err
	}
	return s.Remove(ctx, Base(s.namespace, us, s.atHome)...)
}
