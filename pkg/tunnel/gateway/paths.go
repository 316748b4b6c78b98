package gateway

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.zx2c4.com/wireguard/conn"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/tunnel/part"
)

// A probe is its kind, the asker's clock, and a code made with the receiver's public key, which only the other gateway
// knows. No WireGuard message starts with these kinds.
const (
	ping, pong = 0xf0, 0xf1
	probeBody  = 1 + 8
	probeSize  = probeBody + sha256.Size

	probePeriod = 500 * time.Millisecond
	// wireGuardOverhead is what WireGuard adds to a packet, inside UDP.
	wireGuardOverhead = 32
)

// paths is WireGuard's socket. Whatever endpoint WireGuard names, packets take the UDP path that answers pings, or else
// the relay. The gateways only ever ping and answer, so it is enough that either can reach the other.
type paths struct {
	conn.Bind
	started time.Time

	mu              sync.Mutex // guards the fields below
	relay           *relay
	ownKey, peerKey []byte
	candidates      []netip.AddrPort
	// caller is where the last ping came from, and direct the path in use, which last answered at that time.
	caller, direct conn.Endpoint
	answered       time.Time
	roundTrip      time.Duration
}

func newPaths() *paths { return &paths{Bind: conn.NewStdNetBind(), started: time.Now()} }

func (p *paths) Open(port uint16) ([]conn.ReceiveFunc, uint16, error) {
	receivers, port, err := p.Bind.Open(port)
	if err != nil {
		return nil, 0, err
	}
	// Only a port-forward reaches a pod's loopback.
	listener, err := net.Listen("tcp4", fmt.Sprintf("127.0.0.1:%d", port))
	if err != nil {
		return nil, 0, errors.Join(err, p.Bind.Close())
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.relay = newRelay(listener)
	receivers = append(receivers, p.relay.receive)
	for i, receive := range receivers {
		receivers[i] = func(packets [][]byte, sizes []int, from []conn.Endpoint) (int, error) {
			n, err := receive(packets, sizes, from)
			for i := range n {
				if sizes[i] >= probeSize && packets[i][0]&^1 == ping {
					p.heard(packets[i][:sizes[i]], from[i])
					sizes[i] = 0
				}
			}
			return n, err
		}
	}
	return receivers, port, nil
}

func (p *paths) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.relay != nil {
		p.relay.listener.Close()
	}
	return p.Bind.Close()
}

func (p *paths) Send(packets [][]byte, _ conn.Endpoint) error {
	p.mu.Lock()
	transport, direct, relay := p.transport(), p.direct, p.relay
	p.mu.Unlock()
	switch transport {
	case v1alpha1.TransportUDP:
		return p.Bind.Send(packets, direct)
	case v1alpha1.TransportPortForward:
		relay.send(packets...)
	}
	return nil
}

// transport is empty if no path leads to the other gateway. The caller holds mu.
func (p *paths) transport() v1alpha1.Transport {
	if time.Since(p.answered) < part.Silence {
		return v1alpha1.TransportUDP
	}
	if s := p.relay.current.Load(); s != nil && s.answered.Load() {
		return v1alpha1.TransportPortForward
	}
	return ""
}

func (p *paths) state() (v1alpha1.Transport, time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.transport(), p.roundTrip
}

// setKeys takes the public keys. After a change no path counts until it shows that the other gateway has the new ones too.
func (p *paths) setKeys(own, peer []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if bytes.Equal(own, p.ownKey) && bytes.Equal(peer, p.peerKey) {
		return
	}
	p.ownKey, p.peerKey, p.answered = own, peer, time.Time{}
	if s := p.relay.current.Load(); s != nil {
		s.answered.Store(false)
	}
}

func (p *paths) setCandidates(candidates []netip.AddrPort) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.candidates = candidates
}

func seal(body, key []byte) []byte {
	code := hmac.New(sha256.New, key)
	code.Write(body)
	return code.Sum(bytes.Clone(body))
}

// tell sends a probe of at least the size. The caller holds mu, so it does not wait for the relay.
func (p *paths) tell(to conn.Endpoint, kind byte, clock uint64, size int) {
	probe := seal(binary.BigEndian.AppendUint64([]byte{kind}, clock), p.peerKey)
	probe = append(probe, make([]byte, max(size-probeSize, 0))...)
	if _, ok := to.(*relayed); ok {
		go p.relay.send(probe)
	} else {
		_ = p.Bind.Send([][]byte{probe}, to) // most candidates lead nowhere
	}
}

// probe pings the paths in use, and all others while UDP is in doubt. Those get a packet of the largest size, since a
// path that loses large packets is worse than the relay.
func (p *paths) probe(mtu int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.peerKey == nil {
		return
	}
	now := uint64(time.Since(p.started))
	p.tell(new(relayed), ping, now, 0)
	if p.transport() == v1alpha1.TransportUDP {
		p.tell(p.direct, ping, now, 0)
	}
	if p.sure() {
		return
	}
	if p.caller != nil {
		p.tell(p.caller, ping, now, mtu+wireGuardOverhead)
	}
	for _, candidate := range p.candidates {
		p.tell(&conn.StdNetEndpoint{AddrPort: candidate}, ping, now, mtu+wireGuardOverhead)
	}
}

// sure reports whether the UDP path has answered one of the last two pings.
func (p *paths) sure() bool { return time.Since(p.answered) < 5*probePeriod/2 }

func (p *paths) heard(probe []byte, from conn.Endpoint) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ownKey == nil || !hmac.Equal(probe[:probeSize], seal(probe[:probeBody], p.ownKey)) {
		return
	}
	clock := binary.BigEndian.Uint64(probe[1:])
	roundTrip := time.Since(p.started) - time.Duration(clock)
	_, viaRelay := from.(*relayed)
	switch {
	case probe[0] == ping:
		if p.tell(from, pong, clock, len(probe)); !viaRelay {
			p.caller = from
		}
	case viaRelay:
		if s := p.relay.current.Load(); s != nil {
			s.answered.Store(true)
		}
		if p.transport() != v1alpha1.TransportUDP {
			p.roundTrip = roundTrip
		}
	case roundTrip >= 0 && roundTrip < part.Silence && (!p.sure() || from.DstToString() == p.direct.DstToString()):
		p.direct, p.answered, p.roundTrip = from, time.Now(), roundTrip
	}
}
