package peering

import (
	"context"
	"fmt"
	"net"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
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
		if offer := h.Offer(name); running.Has(name) || Over(offer) || offer.Spec.KubeconfigSecret == nil {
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

// fromSecret loads an offer's kubeconfig, and reads its Secret only when that has changed.
func fromSecret(h *home.Cluster, offerName string, trusted bool) cluster.Loader {
	var (
		read       string // the Secret, key and version behind the results below
		kubeconfig cluster.Kubeconfig
		problem    error
	)
	return func(ctx context.Context) (cluster.Kubeconfig, error) {
		offer := h.Offer(offerName)
		if offer == nil || offer.Spec.KubeconfigSecret == nil {
			return kubeconfig, problem
		}
		// A failed read says nothing of the kubeconfig, and must not make a healthy node NotReady.
		if !work.Retry(ctx, "secrets", h.Secrets().Wait) {
			return cluster.Kubeconfig{}, ctx.Err()
		}
		ref := offer.Spec.KubeconfigSecret
		stamp := h.Secrets().Get(h.Namespace, ref.Name)
		if stamp == nil {
			return cluster.Kubeconfig{}, fmt.Errorf("there is no Secret %s/%s; create it with the remote kubeconfig under the key %q", h.Namespace, ref.Name, ref.Key)
		}
		if version := fmt.Sprint(*ref, stamp.GetResourceVersion()); version != read {
			var data map[string][]byte
			if !work.Retry(ctx, "reading the kubeconfig Secret", func(ctx context.Context) error {
				secret, err := h.CoreV1().Secrets(h.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
				if err == nil {
					data = secret.Data
				}
				return cluster.IgnoreNotFound(err)
			}) {
				return cluster.Kubeconfig{}, ctx.Err()
			}
			if kubeconfig, problem = cluster.Parse(data[ref.Key], trusted); data[ref.Key] == nil {
				problem = fmt.Errorf("the Secret %s/%s has no key %q; put the remote kubeconfig there", h.Namespace, ref.Name, ref.Key)
			} else if problem != nil {
				problem = fmt.Errorf("the kubeconfig in Secret %s/%s is refused: %w", h.Namespace, ref.Name, problem)
			}
			read = version
		}
		return kubeconfig, problem
	}
}
