package peering

import (
	"context"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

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
