// Package nodeprovider derives a virtual node from its ResourceOffer and TunnelEndpoint, for virtual-kubelet's
// NodeController to publish.
package nodeprovider

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/work"
)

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

	// last is the newest state of the node in the cluster, even if it has since gone. The loop may not see every state.
	last atomic.Pointer[corev1.Node]

	// These belong to the loop.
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
	if config.Home != nil {
		p.config.Namespace = config.Home.Namespace
	}
	p.node = describe(&p.config, nil)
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
