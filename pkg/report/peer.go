package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelpers "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/capacity"
	"peerlet.dev/peerlet/pkg/conditions"
	"peerlet.dev/peerlet/pkg/remote"
)

// facts is what home holds of one peer. All but the offer may be nil.
type facts struct {
	offer  *v1alpha1.ResourceOffer
	nodes  []*corev1.Node
	tunnel *v1alpha1.TunnelEndpoint
	lease  *coordinationv1.Lease
	pods   []*corev1.Pod
	now    time.Time
}

func (f facts) peer() Peer {
	peer := Peer{Name: f.offer.Name, Network: f.network(), Offered: corev1.ResourceList{}, Used: corev1.ResourceList{}, Nodes: []Node{}, Stuck: []Stuck{}}
	used := map[string]corev1.ResourceList{} // by node
	for _, node := range f.nodes {
		used[node.Name] = corev1.ResourceList{corev1.ResourcePods: {}}
		entry := Node{Name: node.Name, Ready: conditions.Holds(node, corev1.NodeReady), Used: used[node.Name], Offered: cmp.Or(f.offer.Group(node.Name), &v1alpha1.Group{}).Resources}
		if c := conditions.Of(node, conditions.Terminating); c.Status == corev1.ConditionTrue {
			entry.Terminating = c.Reason
		}
		peer.Nodes = append(peer.Nodes, entry)
		capacity.Add(peer.Offered, entry.Offered)
	}
	f.health(&peer)
	for _, pod := range f.pods {
		if reason, message := stuck(pod, f.now); reason != "" {
			entry := Stuck{Namespace: pod.Namespace, Name: pod.Name, Reason: reason, Message: message}
			if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
				entry.Owner = owner.Kind + "/" + owner.Name
			}
			peer.Stuck = append(peer.Stuck, entry)
		}
		if !offloaded(pod) {
			continue
		}
		peer.Pods++
		requests := resourcehelpers.PodRequests(pod, resourcehelpers.PodResourcesOptions{})
		requests[corev1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
		capacity.Add(used[pod.Spec.NodeName], requests)
	}
	for _, requests := range used {
		capacity.Add(peer.Used, requests)
	}
	return peer
}

func (f facts) network() string {
	if f.tunnel == nil {
		return "none"
	}
	connection := f.tunnel.Status.Connection
	text := fmt.Sprintf("%s, %s", f.tunnel.Spec.Backend, cmp.Or(connection.Status, v1alpha1.Connecting))
	if connection.Transport != "" {
		text += fmt.Sprintf(" over %s, round trip %s, last handshake at %s", connection.Transport, connection.RoundTrip.Duration, connection.LastHandshake.Format(time.RFC3339))
	}
	if (f.tunnel.Down() || f.tunnel.WireGuard()) && connection.Message != "" {
		text += ": " + connection.Message
	}
	return text
}

func offloaded(pod *corev1.Pod) bool {
	return !remote.Ended(pod) && !remote.NodeBound(pod) && pod.Status.Reason != v1alpha1.ReasonRefused
}

func (f facts) health(peer *Peer) {
	// The allowance over the lease's duration is for this machine's clock.
	if l := f.lease; l != nil && l.Spec.RenewTime != nil && f.now.Sub(l.Spec.RenewTime.Time) < 30*time.Second {
		peer.Leader = ptr.Deref(l.Spec.HolderIdentity, "")
	}
	// A peer is as well as its best node. Without any, its offer knows why.
	peer.Reason, peer.Message = "Starting", "no node is registered yet"
	if c := meta.FindStatusCondition(f.offer.Status.Conditions, v1alpha1.OfferReady); c != nil && c.Status == metav1.ConditionFalse && len(f.offer.Spec.GroupBy) > 0 {
		peer.Reason, peer.Message = "Remote"+c.Reason, c.Message
	}
	for _, node := range f.nodes {
		if c := conditions.Of(node, corev1.NodeReady); !peer.Ready {
			peer.Ready, peer.Reason, peer.Message = c.Status == corev1.ConditionTrue, c.Reason, c.Message
		}
	}
	if len(peer.Nodes) == 1 {
		peer.Terminating = peer.Nodes[0].Terminating
	}
	peer.Unreachable = !peer.Ready && strings.HasPrefix(peer.Reason, "Remote")
	stated := f.offer.Status.Conditions
	if c := meta.FindStatusCondition(stated, v1alpha1.OfferCredentialsAccepted); c != nil && c.Status == metav1.ConditionFalse && c.Message != peer.Message {
		peer.Credentials = c.Message
	}
	switch c := meta.FindStatusCondition(stated, v1alpha1.OfferReady); {
	case meta.IsStatusConditionTrue(stated, v1alpha1.OfferWithdrawn):
		peer.Ready, peer.Reason, peer.Message = false, c.Reason, c.Message
	case peer.Leader == "":
		peer.Ready, peer.Unreachable, peer.Reason = false, true, NotServed
		peer.Message = "no process serves this peer; start `virtual-kubelet` with its --remote"
		if f.offer.Spec.KubeconfigSecret != nil {
			peer.Message = "no process serves this peer; install the Helm chart, or start `virtual-kubelet` without --remote"
		}
	case c != nil && c.Reason == v1alpha1.ReasonCapacityUnknown && !peer.Ready:
		peer.Message = c.Message
	}
}

// stuck returns no reason for a pod that is running, finished, or on its way.
func stuck(pod *corev1.Pod, now time.Time) (reason, message string) {
	switch {
	case pod.DeletionTimestamp != nil && (pod.Status.Message != "" || now.Sub(pod.DeletionTimestamp.Time) > 10*time.Second):
		return "Terminating", cmp.Or(pod.Status.Message, "its grace period is over, and its remote copy or a finalizer still holds it")
	case remote.Ended(pod):
		return "", ""
	case pod.Status.Message != "":
		return cmp.Or(pod.Status.Reason, "ChangeRefused"), pod.Status.Message
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := c.State.Waiting; waiting != nil && waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing" {
			return waiting.Reason, "container " + c.Name + ": " + waiting.Message
		}
	}
	if pod.Status.Phase == corev1.PodPending && now.Sub(pod.CreationTimestamp.Time) > 2*time.Minute {
		return "Pending", "it has not started in two minutes; `kubectl describe pod` shows the remote's warnings"
	}
	return "", ""
}
