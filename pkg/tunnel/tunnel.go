// Package tunnel joins the pod networks of a peering whose TunnelEndpoint asks for WireGuard. It deploys the parts in
// both clusters, gives them keys and addresses, carries their packets while UDP cannot, and reports how they fare.
package tunnel

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/work"
)

// operator serves one TunnelEndpoint, or the absence of one.
type operator struct {
	Program
	h           *home.Cluster
	r           *remote.Cluster
	uid         types.UID
	here, there *site
	// relayFault says why the relay does not work.
	relayFault live.Value[string]
}

// Run keeps the peering's tunnel, or removes what is left of one, until ctx ends. The parts run on without it.
func Run(ctx context.Context, h *home.Cluster, r *remote.Cluster, program Program) {
	if !work.Retry(ctx, "tunnels", h.Tunnels().Wait) {
		return
	}
	var wanted live.Value[types.UID]
	h.Tunnels().Follow(ctx, r.Origin.Peering, func(_, tunnel *v1alpha1.TunnelEndpoint) {
		if tunnel.WireGuard() {
			wanted.Set(tunnel.UID)
		} else {
			wanted.Set("")
		}
	})
	for ctx.Err() == nil {
		o := &operator{
			Program: program, h: h, r: r, uid: wanted.Get(), here: homeSite(h, r.Origin),
			there: &site{Connection: r.Connection, namespace: remote.TunnelNamespace(r.Origin.HomeID), origin: r.Origin},
		}
		serving, stop := context.WithCancel(ctx)
		var jobs sync.WaitGroup
		if o.uid == "" {
			jobs.Go(func() { o.dismantle(serving) })
		} else {
			o.start(serving, &jobs)
		}
		wanted.Await(ctx, func(uid types.UID) bool { return uid != o.uid })
		stop()
		jobs.Wait()
	}
}

func homeSite(h *home.Cluster, origin remote.Origin) *site {
	return &site{Connection: h.Connection, atHome: true, namespace: HomeNamespace(h.Namespace), origin: origin}
}

// start runs the jobs apart, so that a cluster that hangs holds up neither the status nor the other side.
func (o *operator) start(ctx context.Context, jobs *sync.WaitGroup) {
	status, here, there := work.NewLoop(ctx, "tunnel status"), work.NewLoop(ctx, "home tunnel parts"), work.NewLoop(ctx, "remote tunnel parts")
	var ends live.Value[gateways]
	wake := func() {
		status.Wake()
		here.Wake()
		there.Wake()
	}
	o.here.watch(ctx, wake)
	o.there.watch(ctx, wake)
	o.h.Tunnels().Subscribe(ctx, func(_, _ *v1alpha1.TunnelEndpoint) { wake() })
	var generation int64
	o.h.Offers().Follow(ctx, o.name(), func(_, offer *v1alpha1.ResourceOffer) {
		if offer != nil && offer.Generation != generation {
			generation = offer.Generation
			o.there.deployed.Store(0) // for the lender's tolerations
		}
		wake()
	})
	o.r.Health.Follow(ctx, wake)
	o.r.Discovered.Follow(ctx, wake)
	o.relayFault.Follow(ctx, status.Wake)
	for s, loop := range map[*site]work.Loop{o.here: here, o.there: there} {
		s.refusal.Follow(ctx, status.Wake)
		jobs.Go(func() { loop.Run(ctx, func(ctx context.Context) error { return o.deploy(ctx, s, loop) }) })
	}
	jobs.Go(func() { o.keepStatus(ctx, status, &ends) })
	jobs.Go(func() { o.relay(ctx, &ends) })
}

func (o *operator) name() string { return o.r.Origin.Peering }

// tunnel returns the TunnelEndpoint from the cache, or nil if it has gone.
func (o *operator) tunnel() *v1alpha1.TunnelEndpoint {
	if tunnel := o.h.Tunnel(o.name()); tunnel != nil && tunnel.UID == o.uid {
		return tunnel
	}
	return nil
}

// record notes on the offer whether parts may exist, since the TunnelEndpoint goes before they do.
func (o *operator) record(ctx context.Context, parts bool) error {
	return o.h.UpdateOffer(ctx, o.name(), func(offer *v1alpha1.ResourceOffer) {
		offer.Status.TunnelParts = parts && (offer.Status.TunnelParts || !offer.Withdrawing(time.Now()))
	})
}
