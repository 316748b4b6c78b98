package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"

	"k8s.io/klog/v2"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/peering"
	"peerlet.dev/peerlet/pkg/tunnel"
	"peerlet.dev/peerlet/pkg/vnode"
	"peerlet.dev/peerlet/pkg/webhook"
)

// serve is the main job. It changes neither cluster until every check has passed.
func (o *options) serve(ctx context.Context) error {
	if err := o.validate(); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	homeConfig, err := o.loadHome(ctx)
	if err != nil {
		return err
	}
	config := peering.Config{Options: []vnode.Option{vnode.WithTLS(o.tls)}, Program: tunnel.Program{Image: o.image, Version: o.version}}
	var remoteConfig cluster.Kubeconfig
	if o.single {
		if remoteConfig, err = o.loadPeer(ctx); err != nil {
			return err
		}
		config.Node.NodeName, config.Remote = o.nodeName, o.loadRemote
	}
	if config.Listener, err = o.listenKubelet(); err != nil {
		return err
	}
	defer config.Listener.Close()
	admissions, err := net.ListenTCP("tcp", &net.TCPAddr{Port: int(o.webhookPort)})
	if err != nil {
		return fmt.Errorf("the webhook cannot have port %d (%w); choose another with --webhook-port", o.webhookPort, err)
	}
	defer admissions.Close()
	if config.Metrics, err = o.observe(ctx); err != nil {
		return err
	}
	if err := o.prepare(ctx, remoteConfig, &config); err != nil {
		return err
	}
	if config.Replica, err = peering.NewReplica(config.Node.InternalIP, config.Listener); err != nil {
		return err
	}
	if o.webhook, err = webhook.New(o.namespace, o.webhookService, config.Node.InternalIP, admissions.Addr().(*net.TCPAddr).Port); err != nil {
		return err
	}
	go o.webhook.Serve(ctx, admissions, o.serving.Load)

	welcome := sync.OnceFunc(func() {
		o.welcome(o.serving.Load(), fmt.Sprintf("%s --namespace %s delete resourceoffer %s", o.kubectl(), o.namespace, o.nodeName))
	})
	for ctx.Err() == nil && err == nil {
		homeConfig, err = o.serveWith(ctx, homeConfig, config, welcome)
	}
	if errors.Is(err, vnode.ErrWithdrawn) {
		fmt.Fprintf(o.stdout, "The peering %s is withdrawn. To peer again, delete its ResourceOffer if that is still there, and run this command again.\n", o.nodeName)
		return nil
	}
	return err
}

// prepare checks both clusters, and then creates what is missing at home.
func (o *options) prepare(ctx context.Context, remoteConfig cluster.Kubeconfig, config *peering.Config) error {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	h, homeID, err := o.connectHome(ctx)
	if err != nil {
		return err
	}
	config.Node.HomeClusterID = homeID
	if err := o.inspectHome(ctx, h, config); err != nil {
		return fmt.Errorf("home cluster: %w", err)
	}
	if o.single {
		if err := o.inspectRemote(ctx, h, homeID, remoteConfig, true); err != nil {
			return fmt.Errorf("remote cluster: %w", err)
		}
	}
	if err = h.Install(ctx); err == nil && o.single {
		_, err = o.ensurePeering(ctx, h, nil)
	}
	return prefixed("home cluster", explain(err))
}

// serveWith serves until the home kubeconfig changes, and returns the new one.
func (o *options) serveWith(ctx context.Context, kubeconfig cluster.Kubeconfig, config peering.Config, welcome func()) (next cluster.Kubeconfig, err error) {
	// The leases are released last, over these connections.
	lifetime, disconnect := context.WithCancel(context.WithoutCancel(ctx))
	defer disconnect()
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	h, err := home.Connect(lifetime, kubeconfig.Config, o.namespace)
	if err != nil {
		return next, err
	}
	config.Node.Home = h
	h.Probe(ctx, "home", h.Ping)
	o.serving.Store(h)
	background.Go(func() {
		if o.webhookService != "" {
			o.webhook.Register(ctx, h)
		} else {
			config.Replica.Elect(ctx, h, "webhook.peerlet.dev", func(ctx context.Context) { o.webhook.Register(ctx, h) })
		}
	})

	var refused cluster.Health
	refused.Follow(ctx, func() {
		if fault := refused.Get(); fault != nil {
			klog.FromContext(ctx).Error(fault, "Cannot use the newest home kubeconfig")
		}
	})
	changed := make(chan cluster.Kubeconfig, 1)
	background.Go(func() {
		defer stop()
		next, _ := cluster.Loader(o.loadHome).AwaitChange(ctx, kubeconfig, func(ctx context.Context, connection *cluster.Connection) error {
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
