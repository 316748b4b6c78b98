package tunnel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/tunnel/part"
	"peerlet.dev/peerlet/pkg/work"
)

const (
	// defaultMTU fits, with WireGuard's or VXLAN's headers, in the 1400 bytes that overlays on clouds leave.
	defaultMTU         = 1340
	defaultKeyLifetime = 30 * 24 * time.Hour
	redeployPeriod     = 10 * time.Second
)

// deploy brings one side in step, and notes why it cannot.
func (o *operator) deploy(ctx context.Context, s *site, loop work.Loop) error {
	tunnel, offer := o.tunnel(), o.h.Offer(o.name())
	// A fault of the remote is the status's to report, and its end brings us back.
	if usable := s.atHome || o.r.Usable() == nil; tunnel == nil || offer == nil || !usable || !offer.Status.TunnelParts && s.atHome {
		return nil
	}
	if !offer.Status.TunnelParts {
		return o.record(ctx, true) // its event brings us back
	}
	err := o.apply(ctx, s, tunnel, offer, loop)
	switch {
	case err == nil:
		s.refusal.Set("")
	case apierrors.IsConflict(err), apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause), errors.Is(err, remote.ErrStarting): // these pass
	case apierrors.IsForbidden(err) && s.atHome:
		s.refusal.Set(HomeMend + ": " + cluster.OneLine(err))
	case apierrors.IsForbidden(err):
		s.refusal.Set(RemoteMend + ": " + cluster.OneLine(err))
	default:
		s.refusal.Set(fmt.Sprintf("cannot deploy the %s parts: %s", s, cluster.OneLine(err)))
	}
	return err
}

func (o *operator) apply(ctx context.Context, s *site, tunnel *v1alpha1.TunnelEndpoint, offer *v1alpha1.ResourceOffer, loop work.Loop) error {
	other := o.here
	if s.atHome {
		other = o.there
	}
	if err := live.Wait(ctx, s.secrets, s.services, s.pods); err != nil {
		return err
	}
	// Nothing privileged starts at home until the remote has taken its share.
	if s.atHome && s.load().key == nil && other.load().key == nil {
		return nil
	}
	if err := o.applyWorkloads(ctx, s, tunnel, offer, loop); err != nil {
		s.deployed.Store(0)
		return err
	}
	// A key that the remote could not be told of would end a tunnel that works.
	if o.r.Usable() == nil && other.refusal.Get() == "" || s.load().key == nil {
		left, err := s.renew(ctx, cmp.Or(tunnel.Spec.KeyLifetime, &metav1.Duration{Duration: defaultKeyLifetime}).Duration)
		if err != nil {
			return err
		}
		loop.WakeAfter(left)
	}
	st := s.load()
	st.config = o.configure(st.config, s, other, tunnel, offer)
	return s.store(ctx, st)
}

func (o *operator) applyWorkloads(ctx context.Context, s *site, tunnel *v1alpha1.TunnelEndpoint, offer *v1alpha1.ResourceOffer, loop work.Loop) error {
	w := workloads{site: s, Program: Program{cmp.Or(o.Image, tunnel.Status.Image, localImage), o.Version}}
	// An agent cannot start beside the old one, so agents change only to what the gateway has shown to run here.
	proven := len(s.podsOf(v1alpha1.PartAgent)) == 0 || slices.ContainsFunc(s.podsOf(v1alpha1.PartGateway), func(p *pod) bool { return p.Ready && p.program == w.Program })
	missing, _ := s.problems()
	if len(missing) > 0 {
		loop.WakeAfter(redeployPeriod) // a workload that has no pod can go unnoticed
	}
	if last := s.deployed.Load(); last != 0 && (!proven || s.agents == w.Program) && (len(missing) == 0 || time.Since(time.Unix(last, 0)) < redeployPeriod) {
		return nil
	}
	s.deployed.Store(time.Now().Unix())
	if err := s.applyBase(ctx); err != nil {
		return err
	}
	if !s.atHome {
		w.tolerations = offer.Spec.PodDefaults.Tolerations
		if err := o.applyNameServer(ctx, w, tunnel); err != nil {
			return err
		}
	}
	objects := w.gateway()
	if proven {
		objects, s.agents = append(objects, w.agents()), w.Program
	}
	return s.Apply(ctx, objects...)
}

// applyNameServer keeps the address that running pods have in their resolv.conf, where it can.
func (o *operator) applyNameServer(ctx context.Context, w workloads, tunnel *v1alpha1.TunnelEndpoint) error {
	present := w.serviceOf(v1alpha1.PartDNS).ClusterIP
	address := cmp.Or(present, tunnel.Status.DNS.Address)
	if address == "" {
		// An earlier tunnel's may be in use, though the lender has removed it.
		var sure bool
		if address, sure = o.nameServerInUse(); !sure {
			return remote.ErrStarting
		}
	}
	err := w.Apply(ctx, w.nameServer(address)...)
	if apierrors.IsInvalid(err) && address != present { // another Service has taken it meanwhile
		return w.Apply(ctx, w.nameServer("")...)
	}
	return err
}

// configure returns a side's settings. What is not known of the other side just now stays as it was.
func (o *operator) configure(c part.Config, s, other *site, tunnel *v1alpha1.TunnelEndpoint, offer *v1alpha1.ResourceOffer) part.Config {
	c.Home, c.MTU, c.Unmapped = s.atHome, cmp.Or(int(tunnel.Spec.MTU), defaultMTU), tunnel.Spec.Unmapped
	c.Own, c.Peer = tunnel.Status.HomeRanges, tunnel.Status.RemoteRanges
	declared := tunnel.Spec.RemoteEndpoint
	if key := other.load().publicKey(); key != nil {
		c.PeerKey = key
	}
	if !s.atHome {
		c.Own, c.Peer, declared, c.Domain = c.Peer, c.Own, tunnel.Spec.HomeEndpoint, cmp.Or(tunnel.Status.DNS.Domain, c.Domain)
		if _, report := other.gateway(); report.NameServer.IsValid() {
			c.NameServer, _ = c.Peer.Seen(report.NameServer)
			c.Aliases = aliases(&tunnel.Status, report.Ranges.Inner)
		}
		c.Namespaces = map[string]string{}
		for home, name := range offer.Status.Namespaces {
			c.Namespaces[name] = home
		}
		for home, n := range o.r.Namespaces() {
			c.Namespaces[n.Name] = home
		}
	}
	if found := other.endpoints(); found != nil {
		c.Endpoints = slices.DeleteFunc(append(found, string(declared)), func(endpoint string) bool { return endpoint == "" })
	}
	return c
}
