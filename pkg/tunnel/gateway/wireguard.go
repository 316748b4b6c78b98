package gateway

import (
	"context"
	"crypto/ecdh"
	"fmt"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/tun"
	"k8s.io/klog/v2"

	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/tunnel/part"
	"peerlet.dev/peerlet/pkg/work"
)

// wireGuard is the device, with the other gateway as its one peer.
type wireGuard struct {
	*device.Device
	paths   *paths
	traffic live.Value[part.Traffic]

	peer atomic.Pointer[device.Peer]
	// peerKey and applied are configure's.
	peerKey device.NoisePublicKey
	applied string
}

func newWireGuard(ctx context.Context, packets tun.Device, port uint16) (*wireGuard, error) {
	w := &wireGuard{paths: newPaths()}
	// It logs an error for each packet that a network refuses, and the status says that once.
	log := func(format string, args ...any) { klog.FromContext(ctx).V(2).Info(fmt.Sprintf(format, args...)) }
	w.Device = device.NewDevice(packets, w.paths, &device.Logger{Verbosef: device.DiscardLogf, Errorf: log})
	if err := w.IpcSet(fmt.Sprintf("listen_port=%d\n", port)); err != nil {
		return nil, err
	}
	return w, w.Up()
}

// configure sets the keys, and which source addresses the other gateway may use.
func (w *wireGuard) configure(config *part.Config) error {
	private, err := ecdh.X25519().NewPrivateKey(config.PrivateKey)
	if err != nil || len(config.PeerKey) != device.NoisePublicKeySize {
		return nil //nolint:nilerr // keys come one at a time, and go before the gateway does
	}
	// The endpoint is a formality; see paths.
	settings := fmt.Sprintf("private_key=%x\npublic_key=%x\nendpoint=192.0.2.0:1\nreplace_allowed_ips=true\n", config.PrivateKey, config.PeerKey)
	for _, mapping := range config.Peer {
		settings += fmt.Sprintf("allowed_ip=%s\n", mapping.SeenAs.Prefix())
	}
	if settings == w.applied {
		return nil
	}
	if key := device.NoisePublicKey(config.PeerKey); key != w.peerKey {
		w.RemovePeer(w.peerKey)
		w.peerKey = key
	}
	if err := w.IpcSet(settings); err != nil {
		return err
	}
	w.applied = settings
	w.peer.Store(w.LookupPeer(w.peerKey))
	w.paths.setKeys(private.PublicKey().Bytes(), config.PeerKey)
	return nil
}

var counters = regexp.MustCompile(`(?s)last_handshake_time_sec=(\d+).*rx_bytes=(\d+)`)

// received returns the time of the last handshake, and a count of what has come from the peer and proved genuine.
func (w *wireGuard) received() (handshake int64, count string) {
	state, _ := w.IpcGet() // it writes to memory
	found := counters.FindStringSubmatch(state)
	if found == nil {
		return 0, "0"
	}
	handshake, _ = strconv.ParseInt(found[1], 10, 64) // digits
	return handshake, found[2]
}

// watch keeps a trickle flowing both ways, and publishes whether it arrives, until ctx ends.
//
// WireGuard by itself takes 15 s to notice that its peer has restarted, and 5 s to try again. Only home hurries it,
// because two handshakes that cross spoil each other.
func (w *wireGuard) watch(ctx context.Context, config *live.Value[*part.Config]) {
	var heard, hurried time.Time
	counted, hadPath := "0", false
	for ; ctx.Err() == nil; work.Sleep(ctx, probePeriod) {
		w.paths.probe(config.Get().MTU)
		transport, roundTrip := w.paths.state()
		handshake, count := w.received()
		if count != counted && count != "0" {
			heard = time.Now()
		}
		flowing := transport != "" && time.Since(heard) < part.Silence
		if peer := w.peer.Load(); peer != nil && transport != "" {
			if config.Get().Home && (!hadPath || !flowing && time.Since(hurried) > probePeriod+2*roundTrip) {
				peer.ExpireCurrentKeypairs()
				hurried = time.Now()
			}
			if config.Get().Home || flowing {
				peer.SendKeepalive() // starts a handshake if it must
			}
		}
		counted, hadPath = count, transport != ""
		if old := w.traffic.Get(); !flowing || handshake == 0 {
			w.traffic.Set(part.Traffic{})
		} else if old.Transport != transport || old.Handshake != handshake {
			w.traffic.Set(part.Traffic{Transport: transport, RoundTrip: roundTrip, Handshake: handshake})
		}
	}
}
