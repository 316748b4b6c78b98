package peering

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/utils/ptr"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/work"
)

const (
	leaseDuration = 11 * time.Second
	renewDeadline = 7 * time.Second
	renewPeriod   = 2 * time.Second
	// fenceAfter is how long after a renewal was sent this process may still write.
	fenceAfter = leaseDuration - time.Second
)

// Replica is this process, as one of those that compete for peerings.
type Replica struct {
	// place is an address that only one live process can have, so another holder from it must be dead.
	place    string
	identity string

	mu   sync.Mutex
	load int // peerings held or being taken
}

// NewReplica returns the replica that has the listener, which must stay open as long as it is in use.
func NewReplica(ip string, listener *net.TCPListener) (*Replica, error) {
	host, err := os.Hostname()
	place := fmt.Sprintf("%s_%s_%d_", host, ip, listener.Addr().(*net.TCPAddr).Port)
	return &Replica{place: place, identity: place + strings.ToLower(rand.Text()[:8])}, err
}

// take counts one more peering, unless this replica should first give less loaded ones longer to claim it.
func (r *Replica) take(vacantFor time.Duration) (wait time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if wait = time.Second*time.Duration(r.load)/time.Duration(r.load+6) - vacantFor; wait <= 0 {
		r.load++
	}
	return wait
}

func (r *Replica) drop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.load--
}

// election is one replica's competition for one lease. A standby watches the lease and makes no requests, and calls
// on client-go's elector only when the lease is vacant.
type election struct {
	home    *home.Cluster
	replica *Replica
	name    string
}

// term waits for the lease, and calls lead with a context that ends when the lease is lost and that fences its writes.
// It returns when lead has, or at once if another replica was quicker.
func (e election) term(ctx context.Context, lead func(context.Context)) {
	vacant, ok := e.awaitVacancy(ctx)
	if !ok {
		return
	}
	defer e.replica.drop()
	lock := &fencingLock{vacant: vacant, LeaseLock: resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: e.home.Namespace, Name: e.name}, Client: e.home.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: e.replica.identity},
	}}
	won := make(chan context.Context, 1)
	// The elector outlives ctx, so that the lease is renewed until lead has stopped.
	electing, resign := context.WithCancel(work.Quiet(context.WithoutCancel(ctx)))
	var elector sync.WaitGroup
	elector.Go(func() {
		leaderelection.RunOrDie(electing, leaderelection.LeaderElectionConfig{
			Lock: lock, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: renewPeriod,
			Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(held context.Context) { won <- held }, OnStoppedLeading: func() {}},
		})
	})
	select {
	case held := <-won:
		leading, stop := context.WithCancel(cluster.WithFence(ctx, lock.held))
		context.AfterFunc(held, stop)
		lead(leading)
		stop()
	case <-time.After(renewPeriod):
	case <-ctx.Done():
	}
	resign()
	elector.Wait()
	lock.release(ctx)
}

// awaitVacancy returns the lease once it is free, expired or our predecessor's, and it is this replica's turn.
func (e election) awaitVacancy(ctx context.Context) (coordinationv1.LeaseSpec, bool) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	leases, changed := e.home.Leases(), make(chan struct{}, 1)
	if !work.Retry(ctx, "leases", leases.Wait) {
		return coordinationv1.LeaseSpec{}, false
	}
	leases.Follow(ctx, e.name, func(_, _ *coordinationv1.Lease) {
		select {
		case changed <- struct{}{}:
		default:
		}
	})
	// Expiry goes by our own clock, from when we last saw a renewal.
	for seen := time.Now(); ; {
		var spec coordinationv1.LeaseSpec
		lease := leases.Get(e.home.Namespace, e.name)
		if lease != nil {
			spec = lease.Spec
		}
		vacantFor := time.Since(seen)
		if holder := ptr.Deref(spec.HolderIdentity, ""); holder != "" && !strings.HasPrefix(holder, e.replica.place) {
			vacantFor -= leaseDuration
		}
		wait := e.replica.take(vacantFor)
		if wait <= 0 {
			return spec, true
		}
		select {
		case <-changed:
			seen = time.Now()
		case <-time.After(wait):
		case <-ctx.Done():
			return spec, false
		}
	}
}

// fencingLock shows the elector a lease that was found vacant as free, and knows until when ours is safe.
type fencingLock struct {
	resourcelock.LeaseLock
	vacant  coordinationv1.LeaseSpec
	renewed atomic.Pointer[time.Time]
}

func (l *fencingLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.LeaseLock.Get(ctx)
	if err == nil && record.HolderIdentity != l.Identity() {
		l.renewed.Store(nil)
		if l.vacant.RenewTime != nil && record.RenewTime.Time.Equal(l.vacant.RenewTime.Time) {
			record.HolderIdentity = ""
		}
	}
	return record, raw, err
}

func (l *fencingLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	sent, err := time.Now(), l.LeaseLock.Create(ctx, record)
	// Deleting the namespace takes the lease and withdraws the offer. Someone must finish that, and it is safe for
	// several to: a withdrawal only deletes.
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		err = nil
	}
	return l.wrote(sent, err)
}

func (l *fencingLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.wrote(time.Now(), l.LeaseLock.Update(ctx, record))
}

func (l *fencingLock) wrote(sent time.Time, err error) error {
	if err == nil {
		l.renewed.Store(&sent)
	}
	return err
}

// held asks both clocks: the monotonic one stands still while a machine sleeps, and the other can be set back.
func (l *fencingLock) held() bool {
	renewed := l.renewed.Load()
	return renewed != nil && time.Since(*renewed) < fenceAfter && time.Since(renewed.Round(0)) < fenceAfter
}

// release frees the lease if it is ours. If that fails, the lease expires.
func (l *fencingLock) release(ctx context.Context) {
	l.renewed.Store(nil)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if record, _, err := l.LeaseLock.Get(ctx); err == nil && record.HolderIdentity == l.Identity() {
		record.HolderIdentity = ""
		_ = l.LeaseLock.Update(ctx, *record)
	}
}

// Elect calls lead whenever this replica holds the named lease, which does not count as load, until ctx ends.
func (r *Replica) Elect(ctx context.Context, h *home.Cluster, name string, lead func(context.Context)) {
	for e := (election{h, &Replica{place: r.place, identity: r.identity}, name}); ctx.Err() == nil; {
		e.term(ctx, lead)
	}
}
