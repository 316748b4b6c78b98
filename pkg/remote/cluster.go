// Package remote is one remote cluster: its clients and health, and the namespaces that we use there with their caches.
package remote

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/metrics"
	"peerlet.dev/peerlet/pkg/work"
)

// ErrRemapped says that a namespace must move. Namespaces move only between runs, when no pod is on its way there.
var ErrRemapped = errors.New("the namespace mapping has changed")

// Cluster is the remote cluster of one peering.
type Cluster struct {
	*cluster.Connection
	Origin Origin
	// ID is the cluster's identity: the offer's record, or else what it first answered.
	ID live.Value[string]
	// Discovered turns true once the namespaces that earlier runs used are open.
	Discovered live.Value[bool]
	// Remapped turns true when this Cluster must be replaced by a new one; see ErrRemapped.
	Remapped live.Value[bool]
	// PodWork bounds the pods that are reconciled at once, over all of the peering's nodes.
	PodWork *semaphore.Weighted

	home     *home.Cluster
	lifetime context.Context // of the caches
	verifier Verifier
	identity atomic.Pointer[Identity]
	limits   sync.Once
	claims   singleflight.Group
	// purged has the namespaces that earlier attempts at Purge have cleared, and whether each stays.
	purged sync.Map
	// impersonating is whether usage was last read through StatsAccount.
	impersonating atomic.Bool
	// recording keeps a burst of new namespaces from conflicting over the offer.
	recording sync.Mutex

	// opening orders the opening of namespaces with the arrival of followers, which it guards.
	opening   sync.Mutex
	followers map[*func(*Namespace)]struct{}

	mu         sync.RWMutex
	namespaces map[string]*Namespace // by home name
}

// Open connects to a peering's remote cluster for as long as ctx lasts. It returns once Health is known, good or bad.
func Open(ctx context.Context, config *rest.Config, h *home.Cluster, origin Origin) (*Cluster, error) {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return absence{next} })
	connection, err := cluster.Connect(ctx, config)
	if err != nil {
		return nil, err
	}
	// Read live: the cache may lag behind the last leader's records.
	offer, err := h.API.Offers.Get(ctx, origin.Peering, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading the offer: %w", err)
	}
	h.Offers().Put(offer)
	c := &Cluster{
		Connection: connection, Origin: origin, PodWork: semaphore.NewWeighted(128), home: h, lifetime: ctx,
		followers: map[*func(*Namespace)]struct{}{}, namespaces: map[string]*Namespace{},
	}
	c.verifier = Verifier{h, origin.HomeID, offer}
	c.identity.Store(new(Recorded(offer)))
	c.ID.Set(offer.Status.RemoteClusterID)
	h.Offers().Follow(ctx, origin.Peering, func(_, current *v1alpha1.ResourceOffer) {
		if current != nil && current.Generation > offer.Generation && !maps.Equal(current.Spec.NamespaceMap, offer.Spec.NamespaceMap) {
			c.Remapped.Set(true)
		}
	})
	var undiscovered cluster.Health
	roundTrip := metrics.From(ctx).RoundTrip
	c.Probe(ctx, "remote", func(ctx context.Context) error {
		started := time.Now()
		err := c.Verify(ctx, connection)
		if err == nil {
			roundTrip.Observe(time.Since(started).Seconds())
			if fault := undiscovered.Get(); fault != nil {
				return fault // no pod can be served, so the node must not be Ready
			}
		}
		return err
	})
	go func() {
		failures := 0
		c.Discovered.Set(c.AwaitHealth(ctx) && work.Retry(ctx, "remote namespaces", func(ctx context.Context) error {
			err := c.discover(ctx, offer)
			if failures++; err == nil {
				undiscovered.Set(nil)
			} else if failures > 5 {
				undiscovered.Set(&cluster.Fault{Reason: "NamespacesUnreadable", Message: "cannot read the peering's remote namespaces: " + err.Error()})
			}
			return err
		}))
		c.releaseDeleted(ctx, func(home string) bool { return offer.Spec.NamespaceMap[home] != "" })
	}()
	return c, nil
}

// Verify checks that a connection leads to this cluster.
func (c *Cluster) Verify(ctx context.Context, connection *cluster.Connection) error {
	identity, err := c.verifier.Verify(ctx, connection, *c.identity.Load())
	if err == nil && connection == c.Connection {
		c.identity.Store(&identity)
		c.ID.Set(identity.ID)
	}
	return err
}

// Usable returns nil if the cluster answers and its namespaces are known, or else why not.
func (c *Cluster) Usable() error {
	if fault := c.Health.Get(); fault != nil {
		return fault
	}
	if !c.Discovered.Get() {
		return ErrStarting
	}
	return nil
}

// ErrStarting says that the remote namespaces are still being read.
var ErrStarting = errors.New("still reading the remote cluster")

// Lookup returns the remote namespace of a home namespace, or nil if it has none yet.
func (c *Cluster) Lookup(home string) *Namespace {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.namespaces[home]
}

// Namespaces returns the open namespaces, by home name.
func (c *Cluster) Namespaces() map[string]*Namespace {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return maps.Clone(c.namespaces)
}

// Follow calls opened for each namespace, open now or later, until ctx ends, and before Lookup returns a new one.
// The context that it passes also ends with the namespace.
func (c *Cluster) Follow(ctx context.Context, follow func(context.Context, *Namespace)) {
	opened := func(n *Namespace) {
		ctx, stop := context.WithCancel(ctx)
		context.AfterFunc(n.lifetime, stop)
		follow(ctx, n)
	}
	c.opening.Lock()
	defer c.opening.Unlock()
	for _, namespace := range c.Namespaces() {
		opened(namespace)
	}
	c.followers[&opened] = struct{}{}
	context.AfterFunc(ctx, func() {
		c.opening.Lock()
		defer c.opening.Unlock()
		delete(c.followers, &opened)
	})
}

func (c *Cluster) open(home, name string) *Namespace {
	c.opening.Lock()
	defer c.opening.Unlock()
	if namespace := c.Lookup(home); namespace != nil {
		return namespace
	}
	namespace := c.watch(home, name)
	for opened := range c.followers {
		(*opened)(namespace)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.namespaces[home] = namespace
	return namespace
}
