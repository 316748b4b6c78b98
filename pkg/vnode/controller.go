package vnode

import (
	"context"
	"fmt"
	"time"

	"github.com/virtual-kubelet/virtual-kubelet/node"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/nodeprovider"
)

// runController publishes the node until ctx ends, and closes registered once it exists.
func (n *Node) runController(ctx, lifetime context.Context, registered chan struct{}) error {
	c := &n.config
	ctx, stopProvider := context.WithCancel(ctx)
	defer stopProvider()
	provider := nodeprovider.NewLiqoNodeProvider(c)
	ready := provider.StartProvider(ctx)
	controller, err := node.NewNodeController(provider, provider.GetNode(), ownNode{c.Home.CoreV1().Nodes(), c.Home, c.Peering, lifetime},
		node.WithNodeEnableLeaseV1(c.Home.CoordinationV1().Leases(corev1.NamespaceNodeLease), node.DefaultLeaseDuration),
		node.WithNodeStatusUpdateInterval(5*time.Minute), // as a kubelet's; the lease is the heartbeat
		node.WithNodeStatusUpdateErrorHandler(n.statusFailed))
	if err != nil || ctx.Err() != nil {
		return err
	}
	// The controller stops last, however long that takes, since the provider blocks on handing it a change.
	controlling, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	go func() { _ = controller.Run(controlling) }() // its error comes through Err
	select {
	case <-controller.Ready():
		close(ready)
		close(registered)
	case <-controller.Done():
		return fmt.Errorf("registering node %s: %w", c.NodeName, controller.Err())
	case <-ctx.Done():
	}
	select {
	case <-provider.Done():
	case <-controller.Done():
	}
	return nil
}

// ownNode keeps NodeController, which reads before each write, off a node of the same name that is not ours.
type ownNode struct {
	typedcorev1.NodeInterface
	home    *home.Cluster
	peering string
	// lifetime ends a status write that hangs, which the controller's own context must outlast.
	lifetime context.Context
}

func (o ownNode) Patch(_ context.Context, name string, kind types.PatchType, data []byte, options metav1.PatchOptions, subresources ...string) (*corev1.Node, error) {
	return o.NodeInterface.Patch(o.lifetime, name, kind, data, options, subresources...)
}

func (o ownNode) Get(_ context.Context, name string, options metav1.GetOptions) (*corev1.Node, error) {
	found, err := o.NodeInterface.Get(o.lifetime, name, options)
	if err != nil {
		return nil, err
	}
	return found, o.home.CheckOwns(found, o.peering)
}
