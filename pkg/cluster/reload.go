package cluster

import (
	"context"
	"time"

	"peerlet.dev/peerlet/pkg/work"
)

const reloadPeriod = 2 * time.Second

// Loader returns a kubeconfig as it is now. It is called every few seconds, so it should be cheap.
type Loader func(context.Context) (Kubeconfig, error)

// AwaitChange returns the first kubeconfig other than current that accept passes, or false if ctx ends first. While
// the loaded one cannot be used, refused holds the reason.
func (load Loader) AwaitChange(ctx context.Context, current Kubeconfig, accept func(context.Context, *Connection) error, refused *Health) (Kubeconfig, bool) {
	for work.Sleep(ctx, reloadPeriod) {
		var fault *Fault
		next, err := load(ctx)
		if err != nil {
			fault = &Fault{BadKubeconfig, err.Error()}
		} else if !next.Equal(current) {
			if fault = next.try(ctx, accept); fault == nil {
				return next, true
			}
		}
		// The text of a network error differs each time.
		if old := refused.Get(); ctx.Err() == nil && (old == nil || fault == nil || old.Reason != fault.Reason || fault.Reason != Unreachable && *old != *fault) {
			refused.Set(fault)
		}
	}
	return Kubeconfig{}, false
}

func (k Kubeconfig) try(ctx context.Context, accept func(context.Context, *Connection) error) *Fault {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	connection, err := Connect(ctx, k.Config)
	if err != nil {
		return &Fault{BadKubeconfig, err.Error()}
	}
	return connection.Diagnose(accept(ctx, connection))
}
