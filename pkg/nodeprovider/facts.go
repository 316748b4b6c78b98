package nodeprovider

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/conditions"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/work"
)

func (p *LiqoNodeProvider) connect(ctx context.Context) (err error) {
	c := &p.config
	if c.Home == nil {
		if c.Home, err = home.Connect(ctx, c.HomeConfig, c.Namespace); err != nil {
			return err
		}
	}
	if c.Pods == nil {
		c.Pods = c.Home.WatchPods(ctx, c.NodeName)
	}
	if c.PingDisabled {
		c.Health = new(cluster.Health)
	} else if c.Health == nil {
		connection, err := cluster.Connect(ctx, c.RemoteConfig)
		if err != nil {
			return err
		}
		connection.Probe(ctx, "remote", connection.Ping)
		c.Health = &connection.Health
	}
	work.Retry(ctx, "home caches", func(ctx context.Context) error {
		return live.Wait(ctx, c.Home.Offers(), c.Home.Tunnels(), c.Home.Nodes(), c.Home.Namespaces(), c.Pods)
	})
	return ctx.Err()
}

func (p *LiqoNodeProvider) follow(ctx context.Context) {
	c := &p.config
	c.Health.Follow(ctx, p.loop.Wake)
	c.Home.Bursting().Follow(ctx, p.loop.Wake)
	c.Home.Nodes().Follow(ctx, c.NodeName, func(old, current *corev1.Node) {
		p.last.Store(live.Either(old, current))
		p.loop.Wake()
	})
	c.Home.Tunnels().Follow(ctx, c.peering(), func(_, _ *v1alpha1.TunnelEndpoint) { p.loop.Wake() })
	c.Home.Offers().Follow(ctx, c.peering(), func(_, current *v1alpha1.ResourceOffer) {
		if current == nil {
			p.withdrawing.Store(true)
		}
		p.loop.Wake()
	})
	c.Pods.Subscribe(ctx, func(old, current *corev1.Pod) {
		if change := weight(current) - weight(old); change != 0 && p.offloaded.Add(change) <= 1 {
			p.loop.Wake()
		}
	})
}

// refresh works out the node from the present facts, and returns it with its state in the cluster, if any.
func (p *LiqoNodeProvider) refresh() (want, current *corev1.Node) {
	c := &p.config
	offer, current := c.Home.Offer(c.peering()), c.Home.Nodes().Get("", c.NodeName)
	last := cmp.Or(current, p.last.Load())
	facts := conditions.Facts{Offered: offer != nil, Tunnel: c.Home.Tunnel(c.peering()), Cordoned: last != nil && last.Spec.Unschedulable}
	if offer != nil {
		facts.Group = offer.Group(c.NodeName)
		if offer.Withdrawing(time.Now()) || p.retired(facts.Group) {
			p.withdrawing.Store(true)
		} else if at := offer.Spec.WithdrawalTimestamp; at != nil {
			p.loop.WakeAfter(time.Until(at.Time))
		}
	}
	if fault := c.Health.Get(); fault != nil {
		facts.FaultReason, facts.FaultMessage = fault.Reason, fault.Message
	}
	facts.Withdrawing = p.withdrawing.Load()
	p.terminating.Store(facts.Cordoned || facts.Withdrawing)
	if p.IsTerminating() && p.offloaded.Load() == 0 {
		if facts.Empty = p.empty(); !facts.Empty {
			p.loop.WakeAfter(recheck)
		}
	}

	want = describe(c, offer)
	want.Spec.Unschedulable = facts.Withdrawing
	if c.Home.Bursting().Get() { // so that home fills first
		want.Spec.Taints = append(want.Spec.Taints, corev1.Taint{Key: v1alpha1.TaintKey, Value: v1alpha1.TaintValue, Effect: corev1.TaintEffectPreferNoSchedule})
	}
	if p.offloaded.Load() > 0 {
		want.Finalizers = []string{v1alpha1.Finalizer}
	}
	inheritConditions(want, current)
	facts.Apply(want)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.node = want
	return want, current
}

// retired reports whether the node's group has gone and its pods have ended. The node then ends as in a withdrawal.
func (p *LiqoNodeProvider) retired(group *v1alpha1.Group) bool {
	if group == nil || !group.Retiring {
		return false
	}
	p.loop.WakeAfter(2 * recheck)
	return !slices.ContainsFunc(p.config.Pods.All(), func(pod *corev1.Pod) bool { return weight(pod) > 0 && !remote.Ended(pod) })
}

func (p *LiqoNodeProvider) empty() bool {
	return p.offloaded.Load() == 0 && (p.config.RemoteEmpty == nil || p.config.RemoteEmpty())
}
