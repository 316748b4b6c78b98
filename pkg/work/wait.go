package work

import (
	"context"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"
)

// Retry calls try about once a second, or as an overloaded server allows, until it succeeds, and reports false if ctx ended first.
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
		Sleep(ctx, max(time.Second, Overload(err, failures)))
	}
	return false
}

// Overload returns how long to leave a server alone that has answered with the error after that many failures. It is
// zero unless the server says that it has too many requests.
func Overload(err error, failures int) time.Duration {
	if !apierrors.IsTooManyRequests(err) || apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause) {
		return 0
	}
	asked, _ := apierrors.SuggestsClientDelay(err)
	return min(time.Duration(max(asked, 1<<min(failures, 8)))*time.Second, maxBackoff)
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
