package work

import (
	"context"
	"time"

	"k8s.io/klog/v2"
)

// Retry calls try about once a second until it succeeds, and reports false if ctx ended first.
func Retry(ctx context.Context, what string, try func(context.Context) error) bool {
	for failures := 0; ctx.Err() == nil; failures++ {
		attempt, cancel := context.WithTimeout(ctx, timeout)
		err := try(attempt)
		cancel()
		if err == nil {
			return true
		}
		if failures%300 == 2 && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Still retrying", "key", what)
		}
		Sleep(ctx, time.Second)
	}
	return false
}

// Sleep waits for the delay, and reports false if ctx ended first.
func Sleep(ctx context.Context, delay time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(delay):
		return true
	}
}
