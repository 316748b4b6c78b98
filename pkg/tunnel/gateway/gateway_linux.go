package gateway

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"golang.zx2c4.com/wireguard/tun"

	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/tunnel/part"
	"peerlet.dev/peerlet/pkg/work"
)

// Run carries the tunnel's traffic until ctx ends or the kernel refuses.
func Run(ctx context.Context, p *part.Part) (failure error) {
	packets, err := tun.CreateTUN(tunnelLink, p.Config.Get().MTU)
	if err != nil {
		return fmt.Errorf("the gateway needs a TUN device: %w", err)
	}
	k, err := newKernel(p.IP)
	if err != nil {
		return err
	}
	w, err := newWireGuard(ctx, packets, part.GatewayPort)
	if err != nil {
		return err
	}
	defer w.Close()
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	loop, known, filter, report := work.NewLoop(ctx, "routes"), world{self: p.IP}, part.Ours(p.Origin), part.Report{}
	services := func(context.Context) ([]*service, []*slice, error) { return nil, nil, nil }
	if p.Config.Get().Home {
		if report.NameServer, report.Domain, err = p.Resolver(); err != nil {
			return err
		}
		known.nameServer, filter, services = report.NameServer, live.Filter{}, watchServices(ctx, p, loop.Wake)
	} else {
		background.Go(func() { followOutages(ctx, p, &w.traffic) })
	}
	pods := p.WatchPods(ctx, "", filter, loop.Wake)
	p.Config.Follow(ctx, loop.Wake)
	var ranges live.Value[*part.Ranges]
	background.Go(func() { w.watch(ctx, &p.Config) })
	background.Go(func() { findPeer(ctx, p, w.paths) })
	background.Go(func() { publish(ctx, p, report, &ranges, &w.traffic) })
	announce := sync.OnceValue(func() error {
		listener, err := net.Listen("tcp", fmt.Sprint(":", part.StartedPort)) // the kernel answers the probe
		if err == nil {
			context.AfterFunc(ctx, func() { listener.Close() })
		}
		return err
	})
	loop.Run(ctx, func(ctx context.Context) (err error) {
		if err := pods.Wait(ctx); err != nil {
			return err
		}
		started, config := time.Now(), p.Config.Get()
		if known.services, known.slices, err = services(ctx); err != nil {
			return err
		}
		known.pods = pods.All()
		plan := known.plan(config)
		if failure = k.apply(config, plan); failure == nil {
			failure = w.configure(config)
		}
		if failure == nil {
			failure = announce()
		}
		if ranges.Set(&plan.ranges); failure != nil {
			stop()
		}
		// A large, busy cluster must leave most of the processor to the packets.
		work.Sleep(ctx, min(2*time.Since(started), time.Second))
		return nil
	})
	return failure
}
