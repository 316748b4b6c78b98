package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"

	"k8s.io/klog/v2"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/peering"
	"peerlet.dev/peerlet/pkg/vnode"
)

// serve is the main job. It changes neither cluster until every check has passed.
func (o *options) serve(ctx context.Context) error {
	if err := o.validate(); err != nil {
		return err
	}
	homeConfig, loadHome, err := pinned(o.home, o.homeContext)
	if err != nil {
		return fmt.Errorf("home kubeconfig: %w", err)
	}
	config := peering.Config{Options: []vnode.Option{vnode.WithTLS(o.tls)}}
	var remoteConfig cluster.Kubeconfig
	if o.single {
		if remoteConfig, config.Remote, err = pinned(o.remote, o.remoteContext); err != nil {
			return fmt.Errorf("remote kubeconfig: %w", err)
		}
		if o.nodeName = cmp.Or(o.nodeName, nameFromContext(remoteConfig.Context)); o.nodeName == "" {
			return fmt.Errorf("context %q makes no name for a node; give --node-name", remoteConfig.Context)
		}
		config.Node.NodeName = o.nodeName
	}
	if config.Listener, err = net.ListenTCP("tcp", &net.TCPAddr{Port: int(o.port)}); err != nil {
		return fmt.Errorf("the kubelet API cannot have port %d (%w); choose another with --kubelet-port", o.port, err)
	}
	defer config.Listener.Close()
	if err := o.prepare(ctx, homeConfig, remoteConfig, &config); err != nil {
		return err
	}
	if config.Replica, err = peering.NewReplica(config.Node.InternalIP, config.Listener); err != nil {
		return err
	}

	welcome := sync.OnceFunc(func() { o.welcome(homeConfig.Context) })
	for ctx.Err() == nil && err == nil {
		homeConfig, err = o.serveWith(ctx, homeConfig, loadHome, config, welcome)
	}
	if errors.Is(err, vnode.ErrWithdrawn) {
		fmt.Fprintf(o.stdout, "The peering %s is withdrawn. To peer again, delete its ResourceOffer if that is still there, and run this command again.\n", o.nodeName)
		return nil
	}
	return err
}

// pinned loads a kubeconfig, and returns a loader that stays with its context, whatever kubectl switches to later.
func pinned(path, name string) (cluster.Kubeconfig, cluster.Loader, error) {
	first, err := cluster.Load(path, name)
	return first, func(context.Context) (cluster.Kubeconfig, error) { return cluster.Load(path, first.Context) }, err
}

// prepare checks both clusters, and then creates what is missing at home.
func (o *options) prepare(ctx context.Context, homeConfig, remoteConfig cluster.Kubeconfig, config *peering.Config) error {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	h, err := home.Connect(ctx, homeConfig.Config, o.namespace)
	if err == nil {
		err = o.inspectHome(ctx, h, config)
	}
	if err != nil {
		return fmt.Errorf("home cluster: %w", err)
	}
	if o.single {
		if err := o.inspectRemote(ctx, h, config.Node.HomeClusterID, remoteConfig); err != nil {
			return fmt.Errorf("remote cluster: %w", err)
		}
	}
	if err = h.Install(ctx); err == nil && o.single {
		err = ensurePeering(ctx, h, o.nodeName, o.network)
	}
	if err != nil {
		return fmt.Errorf("home cluster: %w", explain(err))
	}
	return nil
}

// serveWith serves until the home kubeconfig changes, and returns the new one.
func (o *options) serveWith(ctx context.Context, kubeconfig cluster.Kubeconfig, load cluster.Loader, config peering.Config, welcome func()) (next cluster.Kubeconfig, err error) {
	var reloading sync.WaitGroup
	defer reloading.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	// The leases are released last, over these connections.
	lifetime, disconnect := context.WithCancel(context.WithoutCancel(ctx))
	defer disconnect()
	h, err := home.Connect(lifetime, kubeconfig.Config, o.namespace)
	if err != nil {
		return next, err
	}
	config.Node.Home = h
	h.Probe(ctx, "home", h.Ping)

	var refused cluster.Health
	refused.Follow(ctx, func() {
		if fault := refused.Get(); fault != nil {
			klog.FromContext(ctx).Error(fault, "Cannot use the newest home kubeconfig")
		}
	})
	changed := make(chan cluster.Kubeconfig, 1)
	reloading.Go(func() {
		defer stop()
		next, _ := load.AwaitChange(ctx, kubeconfig, func(ctx context.Context, connection *cluster.Connection) error {
			id, err := connection.Identify(ctx)
			if err == nil && id != config.Node.HomeClusterID {
				return &cluster.Fault{Reason: cluster.WrongCluster, Message: "it leads to another cluster; restart the process to serve that one"}
			}
			return err
		}, &refused)
		changed <- next
	})

	if o.single {
		onceReady(ctx, h, o.nodeName, welcome)
		if err := peering.New(config).Run(ctx); err != nil {
			return next, err
		}
	} else {
		klog.FromContext(ctx).Info("Serving the offers that name a kubeconfig Secret", "namespace", o.namespace)
		peering.RunAll(ctx, config, o.trustSecrets)
	}
	return <-changed, nil
}
