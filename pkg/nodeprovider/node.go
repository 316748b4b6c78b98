package nodeprovider

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/conditions"
	"peerlet.dev/peerlet/pkg/home"
)

// annotationTaints lists the taints that we put on the node, so that we remove only those.
const annotationTaints = v1alpha1.Prefix + "taints"

// describe returns our part of the node, with Unknown conditions. The offer may be nil.
func describe(c *InitConfig, offer *v1alpha1.ResourceOffer) *corev1.Node {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: c.NodeName, Labels: map[string]string{}, Annotations: map[string]string{}},
		Spec: corev1.NodeSpec{
			ProviderID: home.ProviderID(c.Namespace, c.peering(), c.NodeName),
			Taints:     []corev1.Taint{{Key: v1alpha1.TaintKey, Value: v1alpha1.TaintValue, Effect: corev1.TaintEffectNoSchedule}},
		},
		Status: corev1.NodeStatus{
			Conditions:      conditions.UnknownNodeConditions(),
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(c.DaemonPort)}},
		},
	}
	if c.InternalIP != "" {
		// No Hostname address: API servers prefer it by default, and the node's name does not resolve.
		node.Status.Addresses = []corev1.NodeAddress{{Type: cmp.Or(c.AddressType, corev1.NodeInternalIP), Address: c.InternalIP}}
	}
	taints := slices.Clone(c.ExtraTaints)
	if offer != nil {
		group := cmp.Or(offer.Group(c.NodeName), &v1alpha1.Group{})
		maps.Copy(node.Labels, group.Labels)
		node.Status.Capacity, node.Status.Allocatable = group.Resources.DeepCopy(), group.Resources.DeepCopy()
		maps.Copy(node.Status.Allocatable, group.Allocatable)
		maps.Copy(node.Labels, offer.Spec.Labels.Strings())
		for _, taint := range slices.Concat(offer.Spec.Taints, group.Taints) {
			taints = append(taints, corev1.Taint{Key: taint.Key, Value: string(taint.Value), Effect: taint.Effect})
		}
	}
	for _, taint := range taints {
		if !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }) {
			node.Spec.Taints = append(node.Spec.Taints, taint)
		}
	}
	maps.Copy(node.Labels, c.ExtraLabels)
	maps.Copy(node.Labels, map[string]string{
		corev1.LabelHostname:  c.NodeName,
		v1alpha1.LabelPeering: c.peering(),
		// These keep clouds' controllers from deleting the node or sending it traffic.
		"type":                           "virtual-kubelet",
		"kubernetes.azure.com/managed":   "false",
		corev1.LabelNodeExcludeBalancers: "true",
	})
	maps.Copy(node.Annotations, c.ExtraAnnotations)
	for key, id := range map[string]string{v1alpha1.LabelHomeCluster: c.HomeClusterID, v1alpha1.Prefix + "remote-cluster": c.RemoteClusterID} {
		if id != "" {
			node.Annotations[key] = id
		}
	}
	node.Status.NodeInfo = corev1.NodeSystemInfo{
		KubeletVersion: c.Version, OSImage: "Peerlet", ContainerRuntimeVersion: "peerlet://remote",
		OperatingSystem: node.Labels[corev1.LabelOSStable], Architecture: node.Labels[corev1.LabelArchStable],
	}
	return node
}

// inheritConditions starts our conditions from their published state, which keeps their transition times.
func inheritConditions(want, current *corev1.Node) {
	if current == nil {
		return
	}
	for i, ours := range want.Status.Conditions {
		if found := conditions.Of(current, ours.Type); found.Type != "" {
			want.Status.Conditions[i] = found
		}
	}
}

// withSpec returns the node with our taints, cordon and finalizer as wanted, and all else as it was.
func withSpec(current, want *corev1.Node) *corev1.Node {
	node := current.DeepCopy()
	id := func(taint corev1.Taint) string { return taint.Key + ":" + string(taint.Effect) }
	before, ours := strings.Fields(node.Annotations[annotationTaints]), []string{}
	for _, taint := range want.Spec.Taints {
		ours = append(ours, id(taint))
		if i := slices.IndexFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }); i >= 0 {
			node.Spec.Taints[i].Value = taint.Value
		} else {
			node.Spec.Taints = append(node.Spec.Taints, taint)
		}
	}
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return slices.Contains(before, id(t)) && !slices.Contains(ours, id(t))
	})
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, annotationTaints, strings.Join(ours, " "))
	metav1.SetMetaDataLabel(&node.ObjectMeta, v1alpha1.LabelPeering, want.Labels[v1alpha1.LabelPeering])
	node.Spec.Unschedulable = node.Spec.Unschedulable || want.Spec.Unschedulable

	// A node that is being deleted is let go, so that it can be created again.
	v1alpha1.Hold(node, len(want.Finalizers) > 0 && node.DeletionTimestamp == nil)
	return node
}

// successor returns a node to replace a deleted one, with what others had put on that.
func successor(last, want *corev1.Node) *corev1.Node {
	node := want.DeepCopy()
	if last != nil {
		node.Labels, node.Annotations = last.Labels, last.Annotations
		node.Spec.Taints, node.Spec.Unschedulable = last.Spec.Taints, last.Spec.Unschedulable
	}
	return withSpec(node, want)
}

// shows reports whether a node has all of want's labels, annotations and status, times aside.
func shows(node, want *corev1.Node) bool {
	for _, c := range want.Status.Conditions {
		if !slices.ContainsFunc(node.Status.Conditions, func(have corev1.NodeCondition) bool {
			return have.Type == c.Type && have.Status == c.Status && have.Reason == c.Reason && have.Message == c.Message
		}) {
			return false
		}
	}
	same, have, status := equality.Semantic.DeepEqual, &node.Status, &want.Status
	return within(want.Labels, node.Labels) && within(want.Annotations, node.Annotations) && within(status.Allocatable, have.Allocatable) &&
		same(status.Addresses, have.Addresses) && status.DaemonEndpoints == have.DaemonEndpoints && status.NodeInfo.KubeletVersion == have.NodeInfo.KubeletVersion
}

func within[M ~map[K]V, K comparable, V any](part, whole M) bool {
	for key, value := range part {
		if have, ok := whole[key]; !ok || !equality.Semantic.DeepEqual(value, have) {
			return false
		}
	}
	return true
}
