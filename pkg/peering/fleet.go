package peering

import (
	"context"
	"net"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/work"
)

// RunAll serves every offer that names a kubeconfig Secret, as offers come and go, until ctx ends. Each takes the
// template's settings, and the first free port after the template's listener. Secrets that are trusted may run
// credential plugins and refer to files.
func RunAll(ctx context.Context, template Config, trusted bool) {
	h := template.Node.Home
	var (
		peerings sync.WaitGroup
		mu       sync.Mutex
		running  = sets.Set[string]{}
	)
	defer peerings.Wait()
	queue := work.NewQueue[string](ctx, "offers")
	h.Offers().Subscribe(ctx, func(old, current *v1alpha1.ResourceOffer) { queue.Add(live.Either(old, current).Name) })
	queue.Run(ctx, 1, func(_ context.Context, name string) error {
		mu.Lock()
		defer mu.Unlock()
		if offer := h.Offer(name); running.Has(name) || over(offer) || offer.Spec.KubeconfigSecret == nil {
			return nil
		}
		listener, err := listenAfter(template.Listener)
		if err != nil {
			return err
		}
		running.Insert(name)
		config := template
		config.Node.NodeName, config.Listener, config.Remote = name, listener, fromSecret(h, name, trusted)
		peerings.Go(func() {
			defer queue.Add(name) // it may have been created again
			defer listener.Close()
			serve(ctx, config)
			mu.Lock()
			defer mu.Unlock()
			running.Delete(name)
		})
		return nil
	})
}

// serve runs a peering until it is withdrawn, or no longer names a Secret.
func serve(ctx context.Context, config Config) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	config.Node.Home.Offers().Follow(ctx, config.Node.NodeName, func(_, offer *v1alpha1.ResourceOffer) {
		if offer != nil && offer.Spec.KubeconfigSecret == nil {
			stop()
		}
	})
	_ = New(config).Run(ctx) // its only error is that it is withdrawn
}

// listenAfter finds a port for one more node, since metrics-server tells nodes apart by address and port.
func listenAfter(first *net.TCPListener) (listener *net.TCPListener, err error) {
	const span = 4096
	address := *first.Addr().(*net.TCPAddr)
	for range span {
		address.Port++
		if listener, err = net.ListenTCP("tcp", &address); err == nil {
			break
		}
	}
	return listener, err
}
