package gateway

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"time"

	"peerlet.dev/peerlet/pkg/tunnel/part"
	"peerlet.dev/peerlet/pkg/work"
)

// findPeer looks up the other gateway's endpoints until ctx ends. A load balancer's name moves.
func findPeer(ctx context.Context, p *part.Part, paths *paths) {
	loop := work.NewLoop(ctx, "endpoints")
	p.Config.Follow(ctx, loop.Wake)
	loop.Run(ctx, func(ctx context.Context) (failures error) {
		loop.WakeAfter(5 * time.Second)
		var candidates []netip.AddrPort
		for _, endpoint := range p.Config.Get().Endpoints {
			host, portText, splitErr := net.SplitHostPort(endpoint)
			port, portErr := strconv.ParseUint(portText, 10, 16)
			ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip4", host)
			for _, ip := range ips {
				candidates = append(candidates, netip.AddrPortFrom(ip.Unmap(), uint16(port)))
			}
			failures = errors.Join(failures, splitErr, portErr, err)
			paths.setCandidates(candidates) // names come last, and a slow one must not hold up the addresses
		}
		return failures
	})
}
