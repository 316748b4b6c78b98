package work

import (
	"context"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
)

// Outlive returns a context that ends a second after ctx, or when stopped. Writes under way at a shutdown finish under
// it, so that few are left in doubt.
func Outlive(ctx context.Context) (context.Context, context.CancelFunc) {
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	unhook := context.AfterFunc(ctx, func() {
		Sleep(lingering, time.Second)
		cancel()
	})
	return lingering, func() {
		unhook()
		cancel()
	}
}

// Quiet returns a context for a library that logs each failed request as an error. It logs only at level 2, since the
// health probes report an outage once.
func Quiet(ctx context.Context) context.Context {
	if klog.FromContext(ctx).V(2).Enabled() {
		return ctx
	}
	return klog.NewContext(ctx, logr.Discard())
}
