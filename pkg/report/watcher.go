package report

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/live"
)

// Watcher reports from caches, so it can be asked often. Its methods are for one goroutine.
type Watcher struct {
	lifetime context.Context
	home     *home.Cluster
	pods     map[string]*live.Cache[*corev1.Pod] // by node
}

// Watch returns a watcher whose caches last until ctx ends.
func Watch(ctx context.Context, h *home.Cluster) *Watcher {
	return &Watcher{ctx, h, map[string]*live.Cache[*corev1.Pod]{}}
}

// Report returns the named peers, or all, by name.
func (w *Watcher) Report(ctx context.Context, homeID string, names []string) (Summary, error) {
	report := Summary{HomeClusterID: homeID, Peers: []Peer{}}
	if err := w.home.Offers().Wait(ctx); apierrors.IsNotFound(err) {
		return report, nil // the CRDs are not installed
	} else if err != nil {
		return report, err
	}
	if len(names) == 0 {
		for _, offer := range w.home.Offers().All() {
			names = append(names, offer.Name)
		}
	}
	for _, name := range slices.Sorted(slices.Values(names)) {
		peer, err := w.Peer(ctx, name)
		if err != nil {
			return report, err
		} else if peer != nil {
			report.Peers = append(report.Peers, *peer)
		}
	}
	return report, nil
}

// Peer returns one peer, or nil if there is no such offer.
func (w *Watcher) Peer(ctx context.Context, name string) (*Peer, error) {
	h := w.home
	if err := live.Wait(ctx, h.Offers(), h.Tunnels(), h.Nodes(), h.Leases()); err != nil {
		return nil, err
	}
	nodes, caches := h.NodesOf(name), []live.Waiter{}
	for _, node := range nodes {
		if w.pods[node.Name] == nil {
			w.pods[node.Name] = h.WatchPods(w.lifetime, node.Name)
		}
		caches = append(caches, w.pods[node.Name])
	}
	if err := live.Wait(ctx, caches...); err != nil {
		return nil, err
	}
	offer := h.Offer(name)
	if offer == nil {
		return nil, nil
	}
	return new(facts{offer, nodes, h.Tunnel(name), h.Leases().Get(h.Namespace, name), w.sorted(nodes), time.Now()}.peer()), nil
}

// Pods returns the unfinished offloaded pods of a peer that has been asked for.
func (w *Watcher) Pods(name string) []*corev1.Pod {
	return slices.DeleteFunc(w.sorted(w.home.NodesOf(name)), func(pod *corev1.Pod) bool { return !offloaded(pod) })
}

func (w *Watcher) sorted(nodes []*corev1.Node) (pods []*corev1.Pod) {
	for _, node := range nodes {
		if cache := w.pods[node.Name]; cache != nil {
			pods = append(pods, cache.All()...)
		}
	}
	return slices.SortedFunc(slices.Values(pods), func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
}
