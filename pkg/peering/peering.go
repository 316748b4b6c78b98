// Package peering serves one ResourceOffer under its lease: the remote cluster, its capacity, the virtual node, and
// withdrawal.
package peering

import (
	"context"
	"errors"
	"net"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/metrics"
	"peerlet.dev/peerlet/pkg/nodeprovider"
	"peerlet.dev/peerlet/pkg/reflector"
	"peerlet.dev/peerlet/pkg/tunnel"
	"peerlet.dev/peerlet/pkg/vnode"
	"peerlet.dev/peerlet/pkg/work"
)

// Config describes one peering.
type Config struct {
	// Node needs Home, HomeClusterID, InternalIP and NodeName, which is also the offer's name.
	Node nodeprovider.InitConfig
	// Options go to the virtual node.
	Options []vnode.Option
	// Remote gives the remote cluster's kubeconfig, which may change.
	Remote cluster.Loader
	// HomeAPI is where offloaded pods reach the home API server.
	HomeAPI reflector.Address
	// Program is what a tunnel's pods run.
	Program tunnel.Program
	// Listener is for the kubelet API. It stays open when Run returns.
	Listener *net.TCPListener
	// Replica is shared by the peerings of one process.
	Replica *Replica
	// Metrics, if set, has the peering's metrics while it runs.
	Metrics prometheus.Registerer
}

// Peering is one offer, as one replica serves it.
type Peering struct {
	Config

	lost live.Value[chan struct{}] // nil while this replica does not lead
}

// New returns a peering that has not started.
func New(config Config) *Peering { return &Peering{Config: config} }

// IsLeader reports whether this replica serves the peering now.
func (p *Peering) IsLeader() bool { return p.lost.Get() != nil }

// Lost returns a channel that is closed when this replica stops leading. It is closed already if it does not lead.
func (p *Peering) Lost() <-chan struct{} {
	lost := p.lost.Get()
	if lost == nil {
		lost = make(chan struct{})
		close(lost)
	}
	return lost
}

// over reports whether nothing is left to do for an offer, which may be nil.
func over(offer *v1alpha1.ResourceOffer) bool {
	return offer == nil || meta.IsStatusConditionTrue(offer.Status.Conditions, v1alpha1.OfferWithdrawn) && !v1alpha1.Held(offer)
}

// Run competes for the peering and serves it, again and again. It returns nil when ctx ends, and vnode.ErrWithdrawn
// once this or another replica has withdrawn the offer.
func (p *Peering) Run(ctx context.Context) error {
	h, name := p.Node.Home, p.Node.NodeName
	log := klog.FromContext(ctx).WithValues("peering", name)
	ctx, unregister := metrics.Register(klog.NewContext(ctx, log), p.Metrics, name)
	defer unregister()
	if !work.Retry(ctx, "offers", h.Offers().Wait) {
		return nil
	}
	for ctx.Err() == nil && !over(h.Offer(name)) {
		// A standby stops waiting when the offer goes, but a leader must finish the withdrawal that this starts.
		competing, stop := context.WithCancel(ctx)
		h.Offers().Follow(competing, name, func(_, offer *v1alpha1.ResourceOffer) {
			if over(offer) && !p.IsLeader() {
				stop()
			}
		})
		election{h, p.Replica, name}.term(competing, func(ctx context.Context) {
			lost := make(chan struct{})
			defer close(lost)
			p.lost.Set(lost)
			defer p.lost.Set(nil)
			metrics.From(ctx).Leader.Set(1)
			defer metrics.From(ctx).Leader.Set(0)
			log.Info("Serving the peering")
			p.lead(ctx)
			if competing.Err() == nil && ctx.Err() != nil {
				log.Info("Lost the lease; competing for it again")
			}
		})
		stop()
	}
	if ctx.Err() != nil {
		return nil
	}
	if err := cluster.IgnoreNotFound(h.CoordinationV1().Leases(h.Namespace).Delete(ctx, name, metav1.DeleteOptions{})); err != nil {
		log.Error(err, "Cannot delete the peering's lease")
	}
	return vnode.ErrWithdrawn
}

// lead runs sessions until ctx ends or the offer is over. A session ends when the kubeconfig or the namespace mapping
// changes, which is as safe as a restart of the process.
func (p *Peering) lead(ctx context.Context) {
	kubeconfig, err := p.Remote(ctx)
	if err != nil {
		kubeconfig = unusable(err)
	}
	for ctx.Err() == nil && !over(p.Node.Home.Offer(p.Node.NodeName)) {
		work.Retry(ctx, "starting", func(context.Context) error {
			s := &session{Config: p.Config, kubeconfig: kubeconfig}
			err := s.run(ctx)
			if kubeconfig = s.kubeconfig; errors.Is(err, errRestart) || over(p.Node.Home.Offer(p.Node.NodeName)) {
				return nil
			}
			return err
		})
	}
}
