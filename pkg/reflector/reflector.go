// Package reflector keeps remote copies of what offloaded pods depend on, for as long as they do.
package reflector

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/record"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/work"
)

const workers = 16

// Reflector serves all the pods of one peering.
type Reflector struct {
	home   *home.Cluster
	remote *remote.Cluster
	events record.EventRecorder
	queue  work.Queue[key]
	// publications has the objects whose addresses are to be reported, and opened the namespaces to search for leftovers.
	publications work.Queue[publication]
	opened       work.Queue[string]
	// offer is the last known, so that its removal changes no class.
	offer atomic.Pointer[v1alpha1.ResourceOfferSpec]
	// api is where offloaded pods reach the home API server.
	api Address

	// These start the home watch of a kind, which many peerings never need.
	configMaps, secrets func() *live.Cache[*live.Stamp]

	// homePods starts the watch of all home pods, which only policies under a tunnel need.
	homePods func() *live.Cache[*home.Pod]
	// inputs has an *atomic.Int64 for each input that a policy has read, which counts its changes.
	inputs sync.Map
	// settling is whether the policies are due to be looked at.
	settling atomic.Bool

	mu     sync.RWMutex
	scopes map[string]*scope // by home namespace
}

// New returns a reflector that follows both clusters until ctx ends.
func New(ctx context.Context, h *home.Cluster, r *remote.Cluster, api Address, events record.EventRecorder) *Reflector {
	f := &Reflector{home: h, remote: r, api: api, events: events, queue: work.NewQueue[key](ctx, "dependencies"), scopes: map[string]*scope{}}
	f.publications, f.opened = work.NewQueue[publication](ctx, "publications"), work.NewQueue[string](ctx, "leftovers")
	f.configMaps = followOriginals(ctx, f, h.ConfigMaps, func(s *scope, name string) key { return key{s.configMaps, ConfigMapName(name)} })
	f.secrets = followOriginals(ctx, f, h.Secrets, func(s *scope, name string) key { return key{s.secrets, name} })
	f.followOffer(ctx)
	r.Follow(ctx, f.open)
	route(ctx, f, h.Services(), (*scope).serviceChanged)
	route(ctx, f, h.Ingresses(), (*scope).ingressChanged)
	route(ctx, f, h.Policies(), (*scope).policyChanged)
	followPublished(ctx, f, h.Services(), false)
	followPublished(ctx, f, h.Ingresses(), true)
	f.followInputs(ctx)
	f.followTunnel(ctx)
	return f
}

// open gives a remote namespace its scope, until ctx ends.
func (f *Reflector) open(ctx context.Context, n *remote.Namespace) {
	s := newScope(ctx, f, n)
	f.mu.Lock()
	f.scopes[n.Home] = s
	f.mu.Unlock()
	s.follow()
	context.AfterFunc(ctx, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.scopes[n.Home] == s {
			delete(f.scopes, n.Home)
		}
	})
}

func (f *Reflector) followOffer(ctx context.Context) {
	f.offer.Store(&v1alpha1.ResourceOfferSpec{})
	f.home.Offers().Follow(ctx, f.remote.Origin.Peering, func(_, current *v1alpha1.ResourceOffer) {
		if current == nil {
			return
		}
		if old := f.offer.Swap(&current.Spec); !maps.Equal(old.IngressClassMap, current.Spec.IngressClassMap) || !maps.Equal(old.LoadBalancerClassMap, current.Spec.LoadBalancerClassMap) {
			f.each((*scope).review)
		}
	})
}

func (f *Reflector) followTunnel(ctx context.Context) {
	followSlices := sync.OnceFunc(func() {
		route(ctx, f, f.home.Slices(), (*scope).sliceChanged)
		f.home.Slices().Subscribe(ctx, f.endpointsChanged)
	})
	f.home.Tunnels().Follow(ctx, f.remote.Origin.Peering, func(old, current *v1alpha1.TunnelEndpoint) {
		if current.WireGuard() {
			followSlices()
		}
		if old == nil || current == nil || old.UID != current.UID || old.Down() != current.Down() || !slices.Equal(old.Status.HomeRanges, current.Status.HomeRanges) {
			f.each((*scope).review)
			f.changed(input{kind: theTunnel})
		}
		if current == nil {
			f.each((*scope).warnAll)
		}
	})
}

// followOriginals returns start, which then also has a copy looked at when its original changes.
func followOriginals(ctx context.Context, f *Reflector, start func() *live.Cache[*live.Stamp], copyOf func(s *scope, name string) key) func() *live.Cache[*live.Stamp] {
	return sync.OnceValue(func() *live.Cache[*live.Stamp] {
		route(ctx, f, start(), func(s *scope, old, current *live.Stamp) { s.touch(copyOf(s, live.Either(old, current).GetName())) })
		return start()
	})
}

// route tells each scope of the changes in its home namespace.
func route[T live.Object](ctx context.Context, f *Reflector, cache *live.Cache[T], changed func(s *scope, old, current T)) {
	cache.Subscribe(ctx, func(old, current T) {
		if s := f.scope(live.Either(old, current).GetNamespace()); s != nil {
			changed(s, old, current)
		}
	})
}

func (f *Reflector) tunnel() *v1alpha1.TunnelEndpoint { return f.home.Tunnel(f.remote.Origin.Peering) }

// ownNode reports whether a home node is one of this peering's.
func (f *Reflector) ownNode(name string) bool {
	node := f.home.Nodes().Get("", name)
	return node != nil && node.Spec.ProviderID == home.ProviderID(f.home.Namespace, f.remote.Origin.Peering, name)
}

// Run keeps the copies in step until ctx ends.
func (f *Reflector) Run(ctx context.Context) {
	var others sync.WaitGroup
	defer others.Wait()
	others.Go(func() { f.publications.Run(ctx, 2, f.report) })
	others.Go(func() { f.opened.Run(ctx, 2, f.findLeftovers) })
	if !work.Retry(ctx, "home Ingresses", f.awaitIngresses) {
		return
	}
	f.queue.Run(ctx, workers, func(ctx context.Context, k key) error {
		if err := f.remote.Usable(); err != nil {
			f.queue.AddAfter(k, recheck)
			return nil //nolint:nilerr // the node's conditions report it
		}
		return k.kind.repair(ctx, k.name)
	})
}

// awaitIngresses waits for what says which Services not to join. Without the right to read them, none is published.
func (f *Reflector) awaitIngresses(ctx context.Context) error {
	if err := f.home.Ingresses().Wait(ctx); !apierrors.IsForbidden(err) {
		return err
	}
	return nil
}

func (f *Reflector) scope(home string) *scope {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.scopes[home]
}

func (f *Reflector) each(visit func(*scope)) {
	f.mu.RLock()
	scopes := maps.Clone(f.scopes)
	f.mu.RUnlock()
	for _, s := range scopes {
		visit(s)
	}
}
