// Package podreflector runs the pods of one virtual node in the remote cluster, and brings their status home.
package podreflector

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/metrics"
	"peerlet.dev/peerlet/pkg/placement"
	"peerlet.dev/peerlet/pkg/reflector"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/work"
)

// Config is what a Reflector works with.
type Config struct {
	Node, NodeIP string
	Home         *home.Cluster
	Remote       *remote.Cluster
	// Pods holds the node's home pods.
	Pods         *live.Cache[*corev1.Pod]
	Dependencies *reflector.Reflector
	Events       record.EventRecorder
	Workers      int
	Ledger       *placement.Ledger
}

// Reflector is the pod reconciler.
type Reflector struct {
	Config
	queue   work.Queue[types.NamespacedName]
	kept    keptFields
	metrics *metrics.Peering
	// doubtful is whether the last create got no clear answer.
	doubtful atomic.Bool

	mu     sync.Mutex
	traces map[types.UID]trace // of the pods in Pods
	// forced has the copies whose home pods were deleted with no grace period, by remote UID.
	forced map[types.UID]bool
}

// Run reconciles pods until ctx ends.
func Run(ctx context.Context, config Config) {
	r := &Reflector{Config: config, metrics: metrics.From(ctx), traces: map[types.UID]trace{}, forced: map[types.UID]bool{}}
	r.queue = work.NewFairQueue(ctx, "pods", r.lane)
	r.queue.Limit = r.Remote.PodWork
	if !work.Retry(ctx, "home caches", func(ctx context.Context) error {
		return live.Wait(ctx, r.Pods, r.Home.Namespaces(), r.Home.Offers(), r.Home.Tunnels())
	}) {
		return
	}
	r.Remote.Follow(ctx, func(ctx context.Context, n *remote.Namespace) {
		n.Pods.Subscribe(ctx, func(old, current *corev1.Pod) { r.twinChanged(n, old, current) })
		r.forwardWarnings(ctx, n)
	})
	r.Pods.Subscribe(ctx, r.homeChanged)
	r.Remote.Health.Follow(ctx, r.queueAll)
	r.Remote.Discovered.Follow(ctx, r.queueAll)
	r.Home.Offers().Follow(ctx, r.peering(), func(old, current *v1alpha1.ResourceOffer) {
		if old == nil || current != nil && (old.Generation != current.Generation || retiring(old, r.Node) != retiring(current, r.Node)) {
			r.queueAll()
		}
	})
	r.Home.Tunnels().Follow(ctx, r.peering(), func(old, current *v1alpha1.TunnelEndpoint) {
		if old == nil || current == nil || old.UID != current.UID || old.Down() != current.Down() ||
			old.Status.DNS != current.Status.DNS || !slices.Equal(old.Status.RemoteRanges, current.Status.RemoteRanges) {
			r.queueAll()
		}
	})
	r.Home.Namespaces().Subscribe(ctx, func(old, current *corev1.Namespace) {
		for _, pod := range r.Pods.In(live.Either(old, current).Name) {
			r.queue.Add(types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name})
		}
	})
	r.queue.Run(ctx, r.Workers, r.reconcile)
}

func (r *Reflector) peering() string { return r.Remote.Origin.Peering }

func (r *Reflector) queueAll() {
	for _, pod := range r.Pods.All() {
		r.queue.Add(types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name})
	}
	for home, n := range r.Remote.Namespaces() {
		for _, twin := range n.Pods.All() {
			if remote.NodeOf(twin) == r.Node {
				r.queue.Add(types.NamespacedName{Namespace: home, Name: twin.Name})
			}
		}
	}
}

func (r *Reflector) homeChanged(old, current *corev1.Pod) {
	pod := live.Either(old, current)
	if old != nil && (current == nil || old.UID != current.UID) {
		r.Dependencies.Release(old.Namespace, old.UID)
		r.mu.Lock()
		if t := r.traces[old.UID]; t.last != nil && !t.gone && old.DeletionGracePeriodSeconds != nil && *old.DeletionGracePeriodSeconds == 0 {
			r.forced[t.last.UID] = true
		}
		delete(r.traces, old.UID)
		r.mu.Unlock()
	}
	key := types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
	if old == nil || old.UID != pod.UID {
		r.note(key, pod.UID, func(t trace) trace { t.arrived = time.Now(); return t })
	}
	r.queue.Add(key)
}

func (r *Reflector) twinChanged(n *remote.Namespace, old, current *corev1.Pod) {
	twin := live.Either(old, current)
	if remote.NodeOf(twin) != r.Node {
		return
	}
	key := types.NamespacedName{Namespace: n.Home, Name: twin.Name}
	r.note(key, remote.HomeUID(twin), func(t trace) trace { return t.saw(twin, current == nil) })
	if current == nil {
		r.mu.Lock()
		delete(r.forced, twin.UID)
		r.mu.Unlock()
	}
	r.queue.Add(key)
}

// note changes the trace of a home pod, unless that has gone.
func (r *Reflector) note(key types.NamespacedName, uid types.UID, change func(trace) trace) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.present(key, uid) {
		r.traces[uid] = change(r.traces[uid])
	}
}

func (r *Reflector) present(key types.NamespacedName, uid types.UID) bool {
	pod := r.Pods.Get(key.Namespace, key.Name)
	return pod != nil && pod.UID == uid
}
