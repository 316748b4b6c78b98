package tunnel

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/tunnel/part"
	"peerlet.dev/peerlet/pkg/work"
)

// dismantle removes the parts of a tunnel that has gone. The name server goes last, with the last pod that relies on it.
func (o *operator) dismantle(ctx context.Context) {
	// The record may land after the tunnel has gone.
	var recorded live.Value[bool]
	o.h.Offers().Follow(ctx, o.name(), func(_, offer *v1alpha1.ResourceOffer) { recorded.Set(offer != nil && offer.Status.TunnelParts) })
	if !recorded.Await(ctx, func(parts bool) bool { return parts }) {
		return
	}
	step := func(try func(context.Context) error) {
		work.Retry(ctx, "removing the tunnel", func(ctx context.Context) error { return unlessForbidden(try(ctx)) })
	}
	w := workloads{site: o.there}
	step(o.here.removeAll)
	step(func(ctx context.Context) error { return o.there.Remove(ctx, append(w.gateway(), w.agents())...) })
	watching, stop := context.WithCancel(ctx)
	o.there.watch(watching, func() {})
	step(o.there.disarm)
	stop()
	for address, sure := o.nameServerInUse(); (address != "" || !sure) && work.Sleep(ctx, time.Second); {
		address, sure = o.nameServerInUse()
	}
	step(o.there.removeAll)
	step(func(ctx context.Context) error { return cluster.IgnoreNotFound(o.record(ctx, false)) })
}

// unlessForbidden passes over what we may not remove: we have made nothing there, or the owner has taken it back.
func unlessForbidden(err error) error {
	if apierrors.IsForbidden(err) {
		return nil
	}
	return err
}

// disarm leaves in the Secret only what the name server needs without a tunnel.
func (s *site) disarm(ctx context.Context) error {
	if err := s.secrets.Wait(ctx); err != nil {
		return err
	}
	st := s.load()
	if st.secret == nil {
		return nil
	}
	c := st.config
	return s.store(ctx, stored{secret: st.secret, config: part.Config{LinkKey: c.LinkKey, MTU: c.MTU, Namespaces: c.Namespaces, Domain: c.Domain}})
}

// nameServerInUse returns the address that some offloaded pod has in its resolv.conf, and whether all pods are known.
func (o *operator) nameServerInUse() (address string, sure bool) {
	sure = o.r.Discovered.Get()
	for _, n := range o.r.Namespaces() {
		sure = sure && (n.Pods.Synced() || apierrors.IsForbidden(n.Pods.Err()))
		for _, pod := range n.Pods.All() {
			if remote.TunnelDNS(pod) && !remote.Ended(pod) {
				return pod.Annotations[v1alpha1.AnnotationTunnelDNS], true
			}
		}
	}
	return "", sure
}

func (s *site) removeAll(ctx context.Context) error {
	w := workloads{site: s}
	if err := s.Remove(ctx, slices.Concat([]cluster.Object{&corev1.Secret{ObjectMeta: s.meta(v1alpha1.PartGateway)}}, w.nameServer(""), w.gateway(), []cluster.Object{w.agents()})...); err != nil {
		return err
	}
	return s.removeBase(ctx)
}

// Abandon removes the home parts of a peering's tunnel, if there are any.
func Abandon(ctx context.Context, h *home.Cluster, peering string) error {
	homeID, err := h.Identify(ctx)
	if err != nil {
		return err
	}
	return unlessForbidden(homeSite(h, remote.Origin{HomeID: homeID, Peering: peering}).removeAll(ctx))
}
