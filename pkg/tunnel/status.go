package tunnel

import (
	"cmp"
	"context"
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/tunnel/part"
	"peerlet.dev/peerlet/pkg/work"
)

// findings is what a tunnel's connection status is made from.
type findings struct {
	traffic part.Traffic
	// missing keeps the tunnel from working, and may pass by itself. A fault will not, and may spare most traffic.
	missing []string
	fault   string
	// failing is how long it has not worked.
	failing time.Duration
}

func (f findings) works() bool { return f.traffic.Transport != "" && len(f.missing) == 0 }

// connection lets a tunnel that was connected stay so through a gateway's restart, which must not unsettle the node.
func (f findings) connection(old v1alpha1.Connection) v1alpha1.Connection {
	switch {
	case f.works():
		return v1alpha1.Connection{
			Status: v1alpha1.Connected, Message: f.fault, Transport: f.traffic.Transport,
			RoundTrip: metav1.Duration{Duration: f.traffic.RoundTrip.Round(10 * time.Microsecond)}, LastHandshake: metav1.Unix(f.traffic.Handshake, 0),
		}
	case old.Status == v1alpha1.Connected && f.failing < part.Grace:
		return old
	}
	down := v1alpha1.Connection{Status: v1alpha1.ConnectionError, Message: f.fault, LastHandshake: old.LastHandshake}
	if f.fault == "" {
		down.Message = cmp.Or(append(f.missing, "nothing arrives from the remote gateway")...)
		if old.LastHandshake.IsZero() {
			down.Status = v1alpha1.Connecting
		}
	}
	return down
}

// keepStatus writes the TunnelEndpoint's status, and says which gateways need the relay, until ctx ends.
func (o *operator) keepStatus(ctx context.Context, loop work.Loop, ends *live.Value[gateways]) {
	var failed time.Time
	loop.Run(ctx, func(ctx context.Context) error {
		old := o.tunnel()
		if old == nil {
			return nil
		}
		homePod, here := o.here.gateway()
		remotePod, there := o.there.gateway()
		if here.Traffic.Transport == v1alpha1.TransportUDP || homePod == "" || remotePod == "" {
			ends.Set(gateways{})
		} else {
			ends.Set(gateways{homePod, remotePod})
		}

		tunnel := old.DeepCopy()
		status := &tunnel.Status
		sides, err := mapRanges(old, o.h.Tunnels().All(), o.r.Origin.ID(), [2][]netip.Prefix{here.Ranges.All, there.Ranges.All})
		status.HomeRanges, status.RemoteRanges = sides[0], sides[1]
		status.Image = cmp.Or(o.Image, status.Image)
		status.DNS = v1alpha1.DNS{Address: cmp.Or(o.there.serviceOf(v1alpha1.PartDNS).ClusterIP, status.DNS.Address), Domain: cmp.Or(here.Domain, status.DNS.Domain)}
		found := o.find(here.Traffic, there.Traffic, status, err)
		if found.works() {
			failed = time.Time{}
		} else {
			failed = cmp.Or(failed, time.Now())
			if found.failing = time.Since(failed); found.failing < part.Grace {
				loop.WakeAfter(part.Grace - found.failing)
			}
		}
		if status.Connection = found.connection(status.Connection); equality.Semantic.DeepEqual(status, &old.Status) {
			return nil
		}
		written, err := o.h.API.Tunnels.UpdateStatus(ctx, tunnel, metav1.UpdateOptions{})
		if err == nil {
			o.h.Tunnels().Put(written)
		}
		return cluster.IgnoreNotFound(err)
	})
}

// find takes the traffic as the home gateway and the remote one report it.
func (o *operator) find(traffic, remoteTraffic part.Traffic, status *v1alpha1.TunnelEndpointStatus, unmappable error) findings {
	found, faults := findings{traffic: traffic}, []string{}
	for _, s := range []*site{o.there, o.here} {
		missing, stuck := s.problems()
		// A remote that we cannot read may well run its parts. The traffic tells.
		if s.synced() || traffic.Transport == "" {
			found.missing = append(found.missing, missing...)
		}
		faults = append(faults, s.refusal.Get(), stuck)
	}
	if len(status.HomeRanges) == 0 || len(status.RemoteRanges) == 0 || status.DNS.Address == "" || status.DNS.Domain == "" {
		found.missing = append(found.missing, "the gateways have not reported their addresses")
	}
	if unmappable != nil {
		faults = append(faults, unmappable.Error())
	}
	if fault := o.r.Health.Get(); fault != nil && traffic.Transport == "" {
		faults = []string{fault.Message}
	} else if fault := o.relayFault.Get(); fault != "" && traffic.Transport == "" {
		found.missing = append(found.missing, "no UDP passes between the gateways, and "+fault)
	}
	// A home gateway whose node has died leaves its last report standing.
	if remoteTraffic.Transport == "" && o.r.Health.Get() == nil {
		found.missing = append(found.missing, "nothing arrives from the home gateway")
	}
	found.fault = cmp.Or(faults...)
	return found
}
