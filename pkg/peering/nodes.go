package peering

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/reflector"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/storage"
	"peerlet.dev/peerlet/pkg/vnode"
	"peerlet.dev/peerlet/pkg/work"
)

// nodes runs the virtual nodes of a session, as the offer's groups come and go.
type nodes struct {
	*session
	dependencies *reflector.Reflector
	loop         work.Loop
	workers      sync.WaitGroup

	mu sync.Mutex
	// running has the nodes that have started and not ended, and drained those that a withdrawal has finished with.
	running, drained sets.Set[string]
}

// runNodes returns vnode.ErrWithdrawn once a withdrawal has drained every node, or remote.ErrRemapped.
func (s *session) runNodes(ctx, lifetime context.Context) error {
	h, name := s.Node.Home, s.Node.NodeName
	running, end := context.WithCancelCause(ctx)
	n := &nodes{
		session: s, dependencies: reflector.New(lifetime, h, s.remote, s.HomeAPI, h.Events()),
		loop: work.NewLoop(running, "nodes"), running: sets.Set[string]{}, drained: sets.Set[string]{},
	}
	n.workers.Go(func() { n.dependencies.Run(running) })
	n.workers.Go(func() { s.collectStrays(running) })
	n.workers.Go(func() { storage.Run(running, h, s.remote) })
	s.remote.Remapped.Follow(running, n.loop.Wake)
	h.Offers().Follow(running, name, func(_, _ *v1alpha1.ResourceOffer) { n.loop.Wake() })
	n.loop.Run(running, func(ctx context.Context) error {
		if err := live.Wait(ctx, h.Nodes()); err != nil {
			return err
		}
		if s.remote.Remapped.Get() {
			end(remote.ErrRemapped)
		} else if n.reconcile(running) {
			end(vnode.ErrWithdrawn)
		}
		return nil
	})
	end(nil)
	n.workers.Wait()
	if ctx.Err() == nil {
		return context.Cause(running)
	}
	return nil
}

// reconcile starts the nodes that are missing, and reports whether a withdrawal has drained them all. A node ends by
// itself, once it is drained.
func (n *nodes) reconcile(ctx context.Context) (withdrawn bool) {
	h, peering := n.Node.Home, n.Node.NodeName
	offer, withdrawing := n.current()
	wanted := sets.Set[string]{}
	for _, node := range h.NodesOf(peering) {
		wanted.Insert(node.Name)
	}
	if !withdrawing {
		for _, group := range offer.Status.Groups {
			if !group.Retiring {
				wanted.Insert(group.Name)
			}
		}
	}
	// Until the groups are known, the peering's own node says why they are not.
	if len(wanted) == 0 && !withdrawing && len(offer.Spec.GroupBy) == 0 {
		wanted.Insert(peering)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for name := range wanted.Difference(n.running).Difference(n.drained) {
		n.running.Insert(name)
		n.workers.Go(func() {
			n.serve(ctx, name)
			n.loop.Wake()
		})
	}
	return withdrawing && len(n.running) == 0
}

// current returns the offer, which is nil only if it counts as withdrawing.
func (n *nodes) current() (offer *v1alpha1.ResourceOffer, withdrawing bool) {
	offer = n.Node.Home.Offer(n.Node.NodeName)
	return offer, offer == nil || offer.UID != n.offer || offer.Withdrawing(time.Now())
}

// serve runs one node until it is drained for good or ctx ends.
func (n *nodes) serve(ctx context.Context, name string) {
	h := n.Node.Home
	work.Retry(ctx, "node "+name, func(context.Context) error {
		err := n.runNode(ctx, name)
		if err == nil || errors.Is(err, vnode.ErrWithdrawn) || errors.Is(err, remote.ErrRemapped) {
			return nil
		}
		if _, withdrawing := n.current(); withdrawing && len(h.NodesOf(n.Node.NodeName)) == 0 {
			return nil // it was never registered
		}
		h.Events().Event(h.OfferReference(n.Node.NodeName, n.offer), corev1.EventTypeWarning, "NodeFailed", err.Error())
		return err
	})
	_, withdrawing := n.current()
	if !withdrawing && !n.remote.Remapped.Get() {
		work.Retry(ctx, "deleting node "+name, func(ctx context.Context) error { return h.DeleteNode(ctx, n.Node.NodeName, name) })
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.running.Delete(name); withdrawing {
		n.drained.Insert(name)
	}
}

func (n *nodes) runNode(ctx context.Context, name string) error {
	listener, err := n.listen(name)
	if err != nil {
		return err
	}
	defer listener.Close()
	config := n.Node
	config.Peering, config.NodeName, config.RemoteClusterID = n.Node.NodeName, name, n.remote.ID.Get()
	node, err := vnode.New(config, append(slices.Clone(n.Options), vnode.WithListener(listener), vnode.WithRemote(n.remote, n.dependencies, &n.ledger))...)
	if err != nil {
		return err
	}
	return node.Run(ctx)
}

// listen gives the peering's own node a duplicate of its listener, so that the port stays ours between sessions.
func (n *nodes) listen(name string) (net.Listener, error) {
	if name != n.Node.NodeName {
		return listenAfter(n.Listener)
	}
	socket, err := n.Listener.File()
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	return net.FileListener(socket)
}
