package peering

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/capacity"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/metrics"
	"peerlet.dev/peerlet/pkg/work"
)

// keepStatus writes the offer's capacity and conditions until ctx ends.
func (s *session) keepStatus(ctx context.Context) {
	h, name := s.Node.Home, s.Node.NodeName
	loop := work.NewLoop(ctx, "offer status")
	gauges := metrics.From(ctx)
	defer findings{fault: &cluster.Fault{}}.measure(gauges)
	watcher := capacity.NewWatcher(ctx, s.remote, loop.WakeAfter)
	s.remote.Health.Follow(ctx, loop.Wake)
	s.ledger.Changed.Follow(ctx, loop.Wake)
	h.Nodes().Subscribe(ctx, func(old, current *corev1.Node) {
		if (old == nil || current == nil) && live.Either(old, current).Labels[v1alpha1.LabelPeering] == name {
			loop.WakeAfter(100 * time.Millisecond)
		}
	})
	s.refused.Follow(ctx, func() {
		if fault := s.refused.Get(); fault != nil {
			klog.FromContext(ctx).Error(fault, "Cannot use the newest remote kubeconfig")
		}
		loop.Wake()
	})
	h.Offers().Follow(ctx, name, func(_, _ *v1alpha1.ResourceOffer) { loop.Wake() })
	loop.Run(ctx, func(ctx context.Context) error {
		offer := h.Offer(name)
		if offer == nil {
			return nil
		}
		if at := offer.Spec.WithdrawalTimestamp; at != nil && time.Until(at.Time) > 0 {
			loop.WakeAfter(time.Until(at.Time))
		}
		found := findings{fault: s.remote.Health.Get(), refused: s.refused.Get()}
		if err := live.Wait(ctx, h.Nodes()); err != nil {
			return err
		}
		if found.fault == nil {
			var facts capacity.Facts
			if facts, found.err = watcher.Facts(ctx, &offer.Spec); found.err == nil {
				found.groups, found.terms = s.groups(offer, facts, watcher, loop), watcher.Terms(&offer.Spec)
			}
			if found.err == nil && len(offer.Spec.GroupBy) > 0 && !facts.NodesKnown {
				found.note = "; groupBy has no effect, since the remote's nodes cannot be read"
			}
		}
		found.measure(gauges)
		return errors.Join(found.err, cluster.IgnoreNotFound(h.UpdateOffer(ctx, name, found.apply)))
	})
}

// groups returns the offer's groups, and as retiring those that are gone and still have a virtual node.
func (s *session) groups(offer *v1alpha1.ResourceOffer, facts capacity.Facts, watcher *capacity.Watcher, loop work.Loop) []v1alpha1.Group {
	now, groups, sizes := time.Now(), []v1alpha1.Group{}, map[string][]corev1.ResourceList{}
	if slices.ContainsFunc(offer.Status.Groups, func(g v1alpha1.Group) bool { return s.ledger.Squeezed(g.Name, now) }) {
		facts.Ours = watcher.Ours()
		loop.WakeAfter(500 * time.Millisecond) // the gaps change with our own pods too
	}
	for _, group := range capacity.Groups(offer, facts) {
		if s.ledger.Squeezed(group.Name, now) {
			group.Allocatable = group.Squeezed()
		}
		groups, sizes[group.Name] = append(groups, group.Group), group.Sizes
	}
	s.ledger.SetSizes(sizes)
	for _, node := range s.Node.Home.NodesOf(offer.Name) {
		if _, offered := sizes[node.Name]; !offered {
			old := cmp.Or(offer.Group(node.Name), &v1alpha1.Group{})
			nothing := corev1.ResourceList{corev1.ResourcePods: {}}
			groups = append(groups, v1alpha1.Group{Name: node.Name, Retiring: true, Resources: nothing, Selector: old.Selector, Labels: old.Labels, Taints: old.Taints})
		}
	}
	return groups
}

// findings is what an offer's status is made from.
type findings struct {
	fault, refused *cluster.Fault
	// groups is nil if there is a fault or err, and the last known capacity then stands.
	groups []v1alpha1.Group
	terms  v1alpha1.Terms
	err    error
	note   string
}

func (f findings) measure(gauges *metrics.Peering) {
	gauges.Capacity.Reset()
	if f.fault != nil {
		gauges.RemoteUp.Set(0)
		return
	}
	gauges.RemoteUp.Set(1)
	for _, group := range f.groups {
		for name, quantity := range group.Resources {
			gauges.Capacity.WithLabelValues(group.Name, string(name)).Set(quantity.AsApproximateFloat64())
		}
	}
}

func (f findings) apply(offer *v1alpha1.ResourceOffer) {
	if meta.IsStatusConditionTrue(offer.Status.Conditions, v1alpha1.OfferWithdrawn) {
		return
	}
	set := func(kind string, fault *cluster.Fault, reason, message string) {
		condition := metav1.Condition{Type: kind, Status: metav1.ConditionTrue, Reason: reason, Message: message, ObservedGeneration: offer.Generation}
		if fault != nil {
			condition.Status, condition.Reason, condition.Message = metav1.ConditionFalse, fault.Reason, fault.Message
		}
		meta.SetStatusCondition(&offer.Status.Conditions, condition)
	}
	if f.groups != nil {
		offer.Status.Groups, offer.Status.Terms = f.groups, f.terms
	}
	unready, credentials := f.fault, f.fault
	if credentials != nil && credentials.Reason == cluster.Unreachable {
		credentials = nil
	}
	if f.err != nil {
		unready = &cluster.Fault{Reason: v1alpha1.ReasonCapacityUnknown, Message: "cannot read the remote's capacity: " + f.err.Error()}
	}
	if offer.Withdrawing(time.Now()) {
		withdrawing := &cluster.Fault{Reason: "Withdrawing", Message: "the node is being drained, within its pods' disruption budgets"}
		if f.fault != nil {
			withdrawing.Message = "the withdrawal waits for the remote cluster: " + f.fault.Message
		}
		set(v1alpha1.OfferWithdrawn, withdrawing, "", "")
		unready = withdrawing
	}
	set(v1alpha1.OfferReady, unready, "Offered", "the remote cluster answers and its capacity is known"+f.note)
	set(v1alpha1.OfferCredentialsAccepted, cmp.Or(f.refused, credentials), "Accepted", "the newest kubeconfig is in use")
}
