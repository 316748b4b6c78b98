// Package placement decides when a pod that does not fit the remote cluster is handed back, and keeps its replacement
// from coming straight back.
package placement

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"peerlet.dev/peerlet/pkg/live"
)

const (
	// settle is the time for a squeeze to reach the scheduler, before the pod fails and its replacement is placed.
	settle = 1500 * time.Millisecond
	// An owner's second hand-back waits firstDelay, and each further one twice as long. After memory without any, it
	// starts afresh.
	firstDelay, maxDelay = 10 * time.Second, 10 * time.Minute
	memory               = time.Hour
	// squeeze is how long a node offers only its largest gap, beyond the delay.
	squeeze = 2 * time.Minute
)

// Ledger is what one peering remembers of hand-backs. A restart forgets it, which costs one early retry.
type Ledger struct {
	// Changed is set anew when a node is squeezed.
	Changed live.Value[time.Time]

	mu       sync.Mutex
	sizes    map[string][]corev1.ResourceList
	squeezed map[string]time.Time // until
	owners   map[types.UID]round
}

// round is the hand-backs of the pods that an owner had at one time.
type round struct {
	count int
	due   time.Time
}

// SetSizes records the sizes of the remote nodes behind each virtual node, where those bound what can run.
func (l *Ledger) SetSizes(sizes map[string][]corev1.ResourceList) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sizes = sizes
}

// TooLarge says why no remote node behind the virtual node could hold the requests, even if empty. Otherwise, or if
// that is not known, it is empty.
func (l *Ledger) TooLarge(node string, requests corev1.ResourceList) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	sizes := l.sizes[node]
	holds := func(size corev1.ResourceList) bool {
		for name, wanted := range requests {
			// A node lists none of a device while its plugin restarts.
			if has, listed := size[name]; wanted.Cmp(has) > 0 && (!listed || !has.IsZero() || !strings.Contains(string(name), "/")) {
				return false
			}
		}
		return true
	}
	if len(sizes) == 0 || slices.ContainsFunc(sizes, holds) {
		return ""
	}
	var amounts []string
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		amounts = append(amounts, fmt.Sprintf("%s %s", name, new(requests[name])))
	}
	return "no remote node is large enough for its requests (" + strings.Join(amounts, ", ") + ")"
}

// Plan squeezes the node, and returns when to hand back a pod of the owner that arrived at the given time. Pods that
// arrived before the owner's last hand-back share its turn.
func (l *Ledger) Plan(node string, owner types.UID, arrived, now time.Time) time.Time {
	defer l.Changed.Set(now)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.owners == nil {
		l.owners, l.squeezed = map[types.UID]round{}, map[string]time.Time{}
	}
	r := l.owners[owner]
	if r.count == 0 || arrived.After(r.due) {
		maps.DeleteFunc(l.owners, func(_ types.UID, r round) bool { return now.Sub(r.due) > memory })
		r = round{count: l.owners[owner].count + 1, due: now}
		if r.count > 1 {
			r.due = now.Add(min(maxDelay, firstDelay<<min(r.count-2, 10)))
		}
	}
	if r.due.Before(now.Add(settle)) && (r.due.Equal(now) || l.squeezed[node].Before(now)) {
		r.due = now.Add(settle)
	}
	l.owners[owner] = r
	if until := now.Add(squeeze + 2*max(0, r.due.Sub(now))); until.After(l.squeezed[node]) {
		l.squeezed[node] = until
	}
	return r.due
}

// Squeezed reports whether the node should offer no more than its largest gap.
func (l *Ledger) Squeezed(node string, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return now.Before(l.squeezed[node])
}
