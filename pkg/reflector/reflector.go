// Package reflector keeps remote copies of what offloaded pods depend on, for as long as they do.
package reflector

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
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
	// publications has the objects whose addresses are to be reported, and opened the namespaces to search for Ingresses.
	publications work.Queue[publication]
	opened       work.Queue[string]
	// offer is the last known, so that its removal changes no class.
	offer atomic.Pointer[v1alpha1.ResourceOfferSpec]
	// API is where offloaded pods reach the home API server.
	API Address

	// These start the home watch of a kind, which many peerings never need.
	configMaps, secrets func() *live.Cache[*live.Stamp]

	// homePods starts the watch of all home pods, which only policies under a tunnel need.
	homePods func() *live.Cache[*home.Pod]
	// selected has the namespaces whose pods a policy has asked for. The others' change no policy.
	selected sync.Map

	// changes counts those at home that a policy's copy can depend on. While settling, the policies are due to be looked at.
	changes  atomic.Int64
	settling atomic.Bool

	mu     sync.RWMutex
	scopes map[string]*scope // by home namespace
}

// New returns a reflector that follows both clusters until ctx ends.
func New(ctx context.Context, h *home.Cluster, r *remote.Cluster, api Address, events record.EventRecorder) *Reflector {
	f := &Reflector{home: h, remote: r, API: api, events: events, queue: work.NewQueue[key](ctx, "dependencies"), scopes: map[string]*scope{}}
	f.publications, f.opened = work.NewQueue[publication](ctx, "publications"), work.NewQueue[string](ctx, "ingresses")
	f.offer.Store(&v1alpha1.ResourceOfferSpec{})
	h.Offers().Follow(ctx, r.Origin.Peering, func(_, current *v1alpha1.ResourceOffer) {
		if current == nil {
			return
		}
		if old := f.offer.Swap(&current.Spec); !maps.Equal(old.IngressClassMap, current.Spec.IngressClassMap) || !maps.Equal(old.LoadBalancerClassMap, current.Spec.LoadBalancerClassMap) {
			f.each((*scope).review)
		}
	})
	follow := func(start func() *live.Cache[*live.Stamp], keyOf func(s *scope, name string) key) func() *live.Cache[*live.Stamp] {
		return sync.OnceValue(func() *live.Cache[*live.Stamp] {
			start().Subscribe(ctx, func(old, current *live.Stamp) {
				object := live.Either(old, current)
				if s := f.scope(object.GetNamespace()); s != nil {
					s.touch(keyOf(s, object.GetName()))
				}
			})
			return start()
		})
	}
	f.configMaps = follow(h.ConfigMaps, func(s *scope, name string) key { return key{s.configMaps, ConfigMapName(name)} })
	f.secrets = follow(h.Secrets, func(s *scope, name string) key { return key{s.secrets, name} })
	r.Follow(ctx, func(ctx context.Context, n *remote.Namespace) {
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
	})
	route(ctx, f, h.Services(), (*scope).serviceChanged)
	route(ctx, f, h.Ingresses(), (*scope).ingressChanged)
	followPublished(ctx, f, h.Services(), false)
	followPublished(ctx, f, h.Ingresses(), true)
	route(ctx, f, h.Policies(), (*scope).policyChanged)
	f.followPolicyPeers(ctx)
	followSlices := sync.OnceFunc(func() {
		route(ctx, f, h.Slices(), (*scope).sliceChanged)
		h.Slices().Subscribe(ctx, func(old, current *discoveryv1.EndpointSlice) {
			if service := serviceOf(live.Either(old, current)); service == apiName || service == dnsName {
				f.peersChanged()
			}
		})
	})
	h.Tunnels().Follow(ctx, r.Origin.Peering, func(old, current *v1alpha1.TunnelEndpoint) {
		if current.WireGuard() {
			followSlices()
		}
		if old == nil || current == nil || old.UID != current.UID || old.Down() != current.Down() || !slices.Equal(old.Status.HomeRanges, current.Status.HomeRanges) {
			f.each((*scope).review)
			f.peersChanged()
		}
		if current == nil {
			f.each((*scope).warnAll)
		}
	})
	return f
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
	others.Go(func() {
		f.opened.Run(ctx, 2, f.findIngresses)
	})
	_ = f.home.Ingresses().Wait(ctx) // they say which Services not to join; without the right to read them, none is published
	f.queue.Run(ctx, workers, func(ctx context.Context, k key) error {
		if err := f.remote.Usable(); err != nil {
			f.queue.AddAfter(k, recheck)
			return nil //nolint:nilerr // the node's conditions report it
		}
		return k.kind.repair(ctx, k.name)
	})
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

// Hold keeps what a pod refers to in its remote namespace, until Release.
func (f *Reflector) Hold(pod *corev1.Pod) {
	if s := f.scope(pod.Namespace); s != nil {
		s.holdPod(pod)
	}
}

// Release lets go of what a pod held, if anything.
func (f *Reflector) Release(namespace string, pod types.UID) {
	if s := f.scope(namespace); s != nil {
		s.releasePod(pod)
	}
}

// Prepare is Hold, and returns once the copies are in place. It gives the names to pin in the pod.
func (f *Reflector) Prepare(ctx context.Context, pod *corev1.Pod) ([]corev1.HostAlias, error) {
	if err := live.Wait(ctx, f.home.Services(), f.home.Policies(), f.home.Namespaces(), f.home.Tunnels()); err != nil {
		return nil, err
	}
	if f.tunnel().WireGuard() {
		_ = f.home.Slices().Wait(ctx) // without them, Services still lead to offloaded pods
	}
	s := f.scope(pod.Namespace)
	if s == nil {
		return nil, errors.New("the remote namespace is closed")
	}
	s.holdPod(pod)
	overQuota, err := s.deliver(ctx, pod)
	if err != nil {
		return nil, err
	}
	return s.pins(overQuota)
}
