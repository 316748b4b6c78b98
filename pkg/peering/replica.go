package peering

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"peerlet.dev/peerlet/pkg/home"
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

// Elect calls lead whenever this replica holds the named lease, which does not count as load, until ctx ends.
func (r *Replica) Elect(ctx context.Context, h *home.Cluster, name string, lead func(context.Context)) {
	for e := (election{h, &Replica{place: r.place, identity: r.identity}, name}); ctx.Err() == nil; {
		e.term(ctx, lead)
	}
}
