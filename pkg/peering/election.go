package peering

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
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
	racing, lose := context.WithCancel(ctx)
	defer lose()
	e.home.Leases().Follow(racing, e.name, func(_, current *coordinationv1.Lease) {
		if current != nil && !slices.Contains([]string{"", e.replica.identity, holder(vacant)}, holder(current.Spec)) {
			lose()
		}
	})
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
	case <-racing.Done():
	}
	resign()
	elector.Wait()
	lock.release(ctx)
}

func holder(lease coordinationv1.LeaseSpec) string { return ptr.Deref(lease.HolderIdentity, "") }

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
		if holder(spec) != "" && !strings.HasPrefix(holder(spec), e.replica.place) {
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
