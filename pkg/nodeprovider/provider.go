// Package nodeprovider derives a virtual node from its ResourceOffer and TunnelEndpoint, for virtual-kubelet's
// NodeController to publish.
package nodeprovider

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/conditions"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/work"
)

// InitConfig describes one virtual node.
type InitConfig struct {
	HomeConfig, RemoteConfig *rest.Config
	// HomeClusterID and RemoteClusterID are the UIDs of the clusters' kube-system namespaces. They annotate the node.
	HomeClusterID, RemoteClusterID string
	// Namespace holds the ResourceOffer and TunnelEndpoint, which are named as the peering.
	Namespace, NodeName string
	// Peering is needed only for the node of one group of an offer. It defaults to NodeName.
	Peering string
	// InternalIP and DaemonPort are where the kubelet API listens.
	InternalIP string
	DaemonPort uint16
	// AddressType is what InternalIP is published as, where that type would be unsafe. Optional.
	AddressType corev1.NodeAddressType
	// Version is reported as the kubelet's.
	Version string

	ExtraLabels, ExtraAnnotations map[string]string
	ExtraTaints                   []corev1.Taint

	// InformerResyncPeriod, if set, is how often the node is checked although nothing has changed.
	InformerResyncPeriod time.Duration
	// PingDisabled takes the remote cluster to be healthy, without asking it.
	PingDisabled bool
	// PodProviderStopper, if set, is closed once a withdrawal has drained the node.
	PodProviderStopper chan struct{}

	// Home, Pods and Health are shared with other parts where set, and are otherwise the provider's own.
	Home   *home.Cluster
	Pods   *live.Cache[*corev1.Pod]
	Health *cluster.Health
	// RemoteEmpty, if set, reports whether it is certain that the node has no pods left remotely.
	RemoteEmpty func() bool
}

func (c *InitConfig) peering() string { return cmp.Or(c.Peering, c.NodeName) }

// LiqoNodeProvider is a virtual-kubelet NodeProvider. It also writes what NodeController does not: the node's spec and
// finalizer, and a new node in place of a deleted one.
type LiqoNodeProvider struct {
	config InitConfig
	loop   work.Loop
	done   chan struct{}

	offloaded   atomic.Int64 // home pods
	withdrawing atomic.Bool  // final once true
	terminating atomic.Bool
	gone        atomic.Bool // withdrawn and drained, so the node may be deleted
	drained     func()

	// These belong to the loop.
	last        *corev1.Node // the newest state of the node in the cluster, even if it has since gone
	published   *corev1.Node
	publishedAt time.Time
	evicting    bool

	mu     sync.Mutex // guards the fields below
	node   *corev1.Node
	notify func(*corev1.Node)
	err    error
}

// NewLiqoNodeProvider returns a provider that has not started.
func NewLiqoNodeProvider(config *InitConfig) *LiqoNodeProvider {
	p := &LiqoNodeProvider{config: *config, done: make(chan struct{})}
	p.config.Namespace = cmp.Or(config.Namespace, home.DefaultNamespace)
	p.node = describe(&p.config, nil)
	p.drained = sync.OnceFunc(func() {
		if config.PodProviderStopper != nil {
			close(config.PodProviderStopper)
		}
	})
	return p
}

// Ping fails only if the provider could not start. A fault of the remote cluster goes into the node's conditions
// instead, because NodeController publishes nothing while Ping fails.
func (p *LiqoNodeProvider) Ping(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return cmp.Or(p.err, ctx.Err())
}

// NotifyNodeStatus registers the function that is given each new state of the node.
func (p *LiqoNodeProvider) NotifyNodeStatus(_ context.Context, notify func(*corev1.Node)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.notify = notify
}

// GetNode returns the node as it should be. Its conditions are Unknown until StartProvider has returned.
func (p *LiqoNodeProvider) GetNode() *corev1.Node {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.node.DeepCopy()
}

// IsTerminating reports whether the node is cordoned or its offer withdrawn.
func (p *LiqoNodeProvider) IsTerminating() bool { return p.terminating.Load() }

// Done is closed once a started provider has stopped. Stop the NodeController after that, since it receives the
// provider's last notifications.
func (p *LiqoNodeProvider) Done() <-chan struct{} { return p.done }

// StartProvider reads the facts, so that a node that is already Ready stays so, and follows them until ctx ends. It
// writes nothing until the caller has closed ready, which it does once the NodeController runs.
func (p *LiqoNodeProvider) StartProvider(ctx context.Context) (ready chan struct{}) {
	ready, p.loop = make(chan struct{}), work.NewLoop(ctx, "node")
	if err := p.connect(ctx); err != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.err = err
		close(p.done)
		return ready
	}
	p.follow(ctx)
	p.refresh()
	go func() {
		defer close(p.done)
		select {
		case <-ready:
			p.loop.Run(ctx, func(job context.Context) error { return p.reconcile(job, ctx) })
		case <-ctx.Done():
		}
	}()
	return ready
}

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
	c.Home.Nodes().Follow(ctx, c.NodeName, func(_, _ *corev1.Node) { p.loop.Wake() })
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
	if current != nil {
		p.last = current
	}
	facts := conditions.Facts{Offered: offer != nil, Tunnel: c.Home.Tunnel(c.peering()), Cordoned: p.last != nil && p.last.Spec.Unschedulable}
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
