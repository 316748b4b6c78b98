package cluster

import (
	"context"
	"errors"
	"net/http"
)

// ErrFenced is the error of a write that was not sent, because the writer's lease may have passed to another.
var ErrFenced = errors.New("the lease on this peering has lapsed")

type fenceKey struct{}

// WithFence returns a context under which writes are sent only while held returns true. Leader election alone does
// not stop a process that wakes from a freeze.
func WithFence(ctx context.Context, held func() bool) context.Context {
	return context.WithValue(ctx, fenceKey{}, held)
}

type fenced struct{ next http.RoundTripper }

func (f fenced) WrappedRoundTripper() http.RoundTripper { return f.next }

func (f fenced) RoundTrip(request *http.Request) (*http.Response, error) {
	if held, ok := request.Context().Value(fenceKey{}).(func() bool); ok && request.Method != http.MethodGet && !held() {
		return nil, ErrFenced
	}
	return f.next.RoundTrip(request)
}
