// Package conditions turns facts about a peering into the conditions of its virtual node.
package conditions

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	nodeutil "k8s.io/component-helpers/node/util"
	"k8s.io/utils/ptr"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
)

// Terminating is True while the node is cordoned or its offer is withdrawn.
const Terminating corev1.NodeConditionType = "Terminating"

// The reasons of a True Terminating condition.
const (
	Draining = "Draining"
	Drained  = "Drained"
)

// Facts is all that the conditions depend on.
type Facts struct {
	// Offered is whether the offer exists, and Group is nil until its capacity is worked out.
	Offered bool
	Group   *v1alpha1.Group
	Tunnel  *v1alpha1.TunnelEndpoint
	// FaultReason and FaultMessage say why the remote cannot be used, and are empty if it can.
	FaultReason, FaultMessage string

	Cordoned, Withdrawing bool
	// Empty is whether it is certain that no offloaded pod is left on either side.
	Empty bool
}

// UnknownNodeConditions returns every condition of a virtual node, as it is before anything is known.
func UnknownNodeConditions() []corev1.NodeCondition {
	var node corev1.Node
	for _, kind := range []corev1.NodeConditionType{
		corev1.NodeReady, corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeNetworkUnavailable, Terminating,
	} {
		UpdateNodeCondition(&node, kind, func() (corev1.ConditionStatus, string, string) {
			return corev1.ConditionUnknown, "Starting", "nothing is known of the remote cluster yet"
		})
	}
	return node.Status.Conditions
}

// Of returns one of the node's conditions, or the zero value.
func Of(node *corev1.Node, kind corev1.NodeConditionType) corev1.NodeCondition {
	_, found := nodeutil.GetNodeCondition(&node.Status, kind)
	return ptr.Deref(found, corev1.NodeCondition{})
}

// Holds reports whether the node's condition is True.
func Holds(node *corev1.Node, kind corev1.NodeConditionType) bool {
	return Of(node, kind).Status == corev1.ConditionTrue
}

// UpdateNodeCondition sets or adds one condition. Its transition time moves only when its status does.
func UpdateNodeCondition(node *corev1.Node, kind corev1.NodeConditionType, state func() (status corev1.ConditionStatus, reason, message string)) {
	i, _ := nodeutil.GetNodeCondition(&node.Status, kind)
	if i < 0 {
		i, node.Status.Conditions = len(node.Status.Conditions), append(node.Status.Conditions, corev1.NodeCondition{Type: kind})
	}
	condition, now := &node.Status.Conditions[i], metav1.Now()
	status, reason, message := state()
	if condition.Status != status {
		condition.LastTransitionTime = now
	}
	condition.Status, condition.Reason, condition.Message, condition.LastHeartbeatTime = status, reason, message, now
}

// Apply sets every condition of the node from the facts.
func (f Facts) Apply(node *corev1.Node) {
	UpdateNodeCondition(node, corev1.NodeReady, f.ready)
	UpdateNodeCondition(node, corev1.NodeNetworkUnavailable, f.networkUnavailable)
	UpdateNodeCondition(node, Terminating, f.terminating)
	for _, kind := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure} {
		UpdateNodeCondition(node, kind, func() (corev1.ConditionStatus, string, string) { return f.pressure(kind) })
	}
}

func (f Facts) ready() (corev1.ConditionStatus, string, string) {
	switch {
	case !f.Offered:
		return corev1.ConditionFalse, "OfferMissing", "the node's ResourceOffer does not exist"
	case f.FaultReason != "":
		return corev1.ConditionFalse, "Remote" + f.FaultReason, f.FaultMessage
	case f.Group == nil:
		return corev1.ConditionFalse, v1alpha1.ReasonCapacityUnknown, "the ResourceOffer's capacity is not worked out yet; see its conditions"
	case f.Tunnel.Down():
		_, reason, message := f.networkUnavailable()
		return corev1.ConditionFalse, reason, message
	}
	return corev1.ConditionTrue, "RemoteReady", "the remote cluster answers and its capacity is known"
}

func (f Facts) networkUnavailable() (corev1.ConditionStatus, string, string) {
	switch {
	case f.Tunnel == nil:
		return corev1.ConditionFalse, "NoPodNetwork", "no TunnelEndpoint is asked for, so offloaded pods have no address in this cluster"
	case !f.Tunnel.Down():
		return corev1.ConditionFalse, "TunnelConnected", "the pod network to the remote cluster is connected"
	}
	reason, message := "TunnelConnecting", "the pod network to the remote cluster is not connected yet"
	if f.Tunnel.Status.Connection.Status == v1alpha1.ConnectionError {
		reason, message = "TunnelError", "the pod network to the remote cluster has failed"
	}
	if cause := f.Tunnel.Status.Connection.Message; cause != "" {
		message += ": " + cause
	}
	return corev1.ConditionTrue, reason, message
}

func (f Facts) pressure(kind corev1.NodeConditionType) (corev1.ConditionStatus, string, string) {
	switch {
	case f.Group == nil:
		return corev1.ConditionUnknown, v1alpha1.ReasonCapacityUnknown, "the remote nodes have not been read yet"
	case slices.Contains(f.Group.Pressures, kind):
		return corev1.ConditionTrue, "RemoteHas" + string(kind), "every usable remote node reports " + string(kind)
	}
	return corev1.ConditionFalse, "RemoteHasNo" + string(kind), "not every usable remote node reports " + string(kind)
}

func (f Facts) terminating() (corev1.ConditionStatus, string, string) {
	cause := "the node is cordoned"
	if f.Withdrawing {
		cause = "the offer is withdrawn, or has no such group of nodes any more"
	}
	switch {
	case !f.Cordoned && !f.Withdrawing:
		return corev1.ConditionFalse, "InService", "the node is not cordoned and its offer stands"
	case f.Empty:
		return corev1.ConditionTrue, Drained, cause + ", and no offloaded pod is left"
	}
	return corev1.ConditionTrue, Draining, cause + ", and offloaded pods may be left"
}
