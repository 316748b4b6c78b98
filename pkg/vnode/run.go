package vnode

import (
	"context"
	"errors"
	"fmt"
	"net"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/kubeletapi"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/podreflector"
	"peerlet.dev/peerlet/pkg/reflector"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/storage"
	"peerlet.dev/peerlet/pkg/work"
)

func (n *Node) run(ctx context.Context) (err error) {
	c := &n.config
	if n.listener == nil {
		if n.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprintf(":%d", c.DaemonPort)); err != nil {
			return err
		}
	}
	defer n.listener.Close()
	if address, ok := n.listener.Addr().(*net.TCPAddr); ok {
		c.DaemonPort = address.AddrPort().Port()
	}
	// Connections and caches outlive the workers, which finish their last writes on them.
	lifetime, end := work.Outlive(ctx)
	defer end()
	alone := n.remote == nil // with no peering to do what its nodes share
	if err := n.connect(ctx, lifetime); err != nil {
		return err
	}

	drained, callersStopper := make(chan struct{}), c.PodProviderStopper
	c.PodProviderStopper, c.Health, c.RemoteEmpty = drained, &n.remote.Health, func() bool { return n.remote.Empty(c.NodeName) }
	parts, running := errgroup.WithContext(ctx)
	registered := make(chan struct{})
	parts.Go(func() error { return n.runController(running, lifetime, registered) })
	parts.Go(func() error {
		select {
		case <-registered:
			n.startWorkers(running, parts, alone)
			close(n.ready)
		case <-running.Done():
		}
		select {
		case <-drained:
			return ErrWithdrawn
		case <-running.Done():
			return nil
		}
	})
	parts.Go(func() error {
		if n.remote.Remapped.Await(running, func(remapped bool) bool { return remapped }) {
			return remote.ErrRemapped
		}
		return nil
	})
	if err = parts.Wait(); errors.Is(err, ErrWithdrawn) && callersStopper != nil {
		close(callersStopper)
	}
	if errors.Is(err, ErrWithdrawn) && alone {
		work.Retry(ctx, "withdrawal", func(ctx context.Context) error {
			_, err := Withdraw(ctx, c.Home, n.remote)
			return err
		})
	}
	return err
}

// connect makes what the options have not given.
func (n *Node) connect(ctx, lifetime context.Context) (err error) {
	c := &n.config
	if c.Home == nil {
		connection, err := cluster.Connect(lifetime, c.HomeConfig)
		if err != nil {
			return err
		}
		if n.client != nil {
			connection.Interface = n.client
		}
		if c.Home, err = home.New(lifetime, connection, c.Namespace); err != nil {
			return err
		}
	}
	if n.events == nil {
		n.events = c.Home.Events()
	}
	if n.informer != nil {
		if c.Pods, err = live.FromInformer(lifetime, n.informer, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == c.NodeName }); err != nil {
			return err
		}
	} else if c.Pods == nil {
		c.Pods = c.Home.WatchPods(lifetime, c.NodeName)
	}
	if n.remote != nil {
		return nil
	}
	if c.HomeClusterID == "" {
		if c.HomeClusterID, err = c.Home.Identify(ctx); err != nil {
			return err
		}
	}
	address, err := c.Home.APIAddress(ctx)
	if err != nil {
		return err
	}
	api, err := reflector.ParseAddress(address)
	if err != nil {
		return err
	}
	if n.remote, err = remote.Open(lifetime, c.RemoteConfig, c.Home, remote.Origin{HomeID: c.HomeClusterID, Peering: c.Peering}); err == nil {
		n.dependencies = reflector.New(lifetime, c.Home, n.remote, api, n.events)
	}
	return err
}

func (n *Node) startWorkers(ctx context.Context, parts *errgroup.Group, alone bool) {
	c := &n.config
	if alone {
		parts.Go(func() error { n.dependencies.Run(ctx); return nil })
		parts.Go(func() error { storage.Run(ctx, c.Home, n.remote); return nil })
	}
	parts.Go(func() error {
		podreflector.Run(ctx, podreflector.Config{
			Node: c.NodeName, NodeIP: c.InternalIP, Home: c.Home, Remote: n.remote, Pods: c.Pods, Dependencies: n.dependencies, Events: n.events, Workers: n.workers,
			Ledger: n.ledger,
		})
		return nil
	})
	parts.Go(func() error {
		return kubeletapi.Serve(ctx, n.listener, kubeletapi.Config{
			TLS: n.tls, Node: c.NodeName, NodeIP: c.InternalIP, Home: c.Home, Remote: n.remote, Pods: c.Pods, Events: n.events,
		})
	})
}
