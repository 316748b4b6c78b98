package peering

import (
	"context"
	"errors"
	"strings"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/placement"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/tunnel"
	"peerlet.dev/peerlet/pkg/vnode"
	"peerlet.dev/peerlet/pkg/work"
)

var errRestart = errors.New("a new session must take over")

// session serves a peering with one kubeconfig and one namespace mapping.
type session struct {
	Config
	// kubeconfig is the one in use, and after run the one to use next.
	kubeconfig cluster.Kubeconfig
	remote     *remote.Cluster
	// refused says why the newest kubeconfig is not in use.
	refused cluster.Health
	offer   types.UID
	ledger  placement.Ledger
}

func (s *session) run(ctx context.Context) (err error) {
	h, name := s.Node.Home, s.Node.NodeName
	// The finalizer comes before anything that a withdrawal would have to remove.
	if err := h.UpdateOffer(ctx, name, func(offer *v1alpha1.ResourceOffer) {
		if s.offer = offer.UID; offer.DeletionTimestamp == nil {
			v1alpha1.Hold(offer, true)
		}
	}); err != nil {
		return err
	}
	lifetime, end := work.Outlive(ctx)
	defer end()
	if s.remote, err = remote.Open(lifetime, s.kubeconfig.Config, h, remote.Origin{HomeID: s.Node.HomeClusterID, Peering: name}); err != nil {
		return err
	}
	parts, running := errgroup.WithContext(ctx)
	parts.Go(func() error { s.keepStatus(running); return nil })
	parts.Go(func() error { tunnel.Run(running, h, s.remote, s.Program); return nil })
	parts.Go(func() error { return s.awaitKubeconfig(running) })
	parts.Go(func() error { return s.awaitAbandonment(running) })
	parts.Go(func() error {
		switch err := s.runNodes(running, lifetime); {
		case errors.Is(err, vnode.ErrWithdrawn):
			work.Retry(running, "withdrawal", s.withdraw)
			return errRestart
		case errors.Is(err, remote.ErrRemapped):
			return errRestart
		default:
			return err
		}
	})
	return parts.Wait()
}

// awaitAbandonment ends the session if the offer is removed by force. Whoever did that removes the rest at home.
func (s *session) awaitAbandonment(ctx context.Context) error {
	var abandoned live.Value[bool]
	s.Node.Home.Offers().Follow(ctx, s.Node.NodeName, func(_, offer *v1alpha1.ResourceOffer) {
		if offer == nil || offer.UID != s.offer {
			abandoned.Set(true)
		}
	})
	if abandoned.Await(ctx, func(abandoned bool) bool { return abandoned }) {
		return errRestart
	}
	return nil
}

// withdraw does what is left once the node is drained. The finalizer goes last, so that a crash resumes here.
func (s *session) withdraw(ctx context.Context) error {
	h, name := s.Node.Home, s.Node.NodeName
	left, err := vnode.Withdraw(ctx, h, s.remote)
	if err != nil {
		return err
	}
	if err := h.API.Tunnels.Delete(ctx, name, metav1.DeleteOptions{}); cluster.IgnoreNotFound(err) != nil {
		return err
	}
	if offer := h.Offer(name); offer != nil && offer.Status.TunnelParts {
		return errors.New("the tunnel's parts are still being removed")
	}
	message := "nothing of this peering is left in the remote cluster"
	if len(left) > 0 {
		message = "these namespaces are left in the remote cluster, since they may be of use or hold data: " + strings.Join(left, ", ")
	}
	klog.FromContext(ctx).Info("Withdrawn: " + message)
	return cluster.IgnoreNotFound(h.UpdateOffer(ctx, name, func(offer *v1alpha1.ResourceOffer) {
		if offer.UID != s.offer {
			return // a new offer of the same name
		}
		offer.Status.Groups = nil
		for _, c := range []metav1.Condition{{Type: v1alpha1.OfferWithdrawn, Status: metav1.ConditionTrue}, {Type: v1alpha1.OfferReady, Status: metav1.ConditionFalse}} {
			c.Reason, c.Message, c.ObservedGeneration = "Withdrawn", message, offer.Generation
			meta.SetStatusCondition(&offer.Status.Conditions, c)
		}
		v1alpha1.Hold(offer, false)
	}))
}
