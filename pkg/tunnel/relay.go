package tunnel

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/gorilla/websocket"
	"golang.org/x/sync/errgroup"
	kubesocket "k8s.io/client-go/transport/websocket"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/tunnel/part"
	"peerlet.dev/peerlet/pkg/work"
)

// relayPatience is how long a port-forward may take to open, or stay silent. A gateway pings twice a second.
const relayPatience = 4 * time.Second

// gateways names the pods to relay between. It is zero if no relay is needed.
type gateways struct{ home, remote string }

// relay joins port-forwards to the two gateways whenever they need it, until ctx ends. It is this process that does so,
// since it alone has the remote's credentials and is known to reach both API servers. It sees only ciphertext.
func (o *operator) relay(ctx context.Context, ends *live.Value[gateways]) {
	for ends.Await(ctx, func(g gateways) bool { return g != gateways{} }) {
		pods := ends.Get()
		needed, stop := context.WithCancel(ctx)
		go func() {
			ends.Await(needed, func(g gateways) bool { return g != pods })
			stop()
		}()
		for ; needed.Err() == nil && pods != (gateways{}); work.Sleep(needed, 300*time.Millisecond) {
			if err := o.join(needed, pods); needed.Err() == nil && o.relayFault.Get() == "" { // its text may differ each time
				o.relayFault.Set("the port-forward fails: " + cluster.OneLine(err))
			}
		}
		stop()
		o.relayFault.Set("")
	}
}

func (o *operator) join(ctx context.Context, pods gateways) error {
	here, err := o.here.forward(ctx, pods.home)
	if err != nil {
		return err
	}
	defer here.Close()
	there, err := o.there.forward(ctx, pods.remote)
	if err != nil {
		return err
	}
	o.relayFault.Set("")
	directions, ctx := errgroup.WithContext(ctx)
	directions.Go(func() error { return pump(there, here) })
	directions.Go(func() error { return pump(here, there) })
	<-ctx.Done()
	here.Close()
	there.Close()
	return directions.Wait()
}

// forward opens a port-forward to a gateway. It is a WebSocket, which passes more proxies than SPDY does.
func (s *site) forward(ctx context.Context, pod string) (*websocket.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, relayPatience)
	defer cancel()
	url := s.CoreV1().RESTClient().Get().Namespace(s.namespace).Resource("pods").Name(pod).SubResource("portforward").Param("ports", strconv.Itoa(part.GatewayPort)).URL()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url.String(), nil)
	if err != nil {
		return nil, err
	}
	transport, holder, err := kubesocket.RoundTripperFor(s.Config)
	if err != nil {
		return nil, err
	}
	socket, err := kubesocket.Negotiate(transport, holder, request, "v4.channel.k8s.io")
	if err != nil {
		return nil, fmt.Errorf("%s cluster: %w", s, err)
	}
	return socket, nil
}

// pump copies the data of one port-forward to another. A message starts with its channel, 0 for data and 1 for an
// error, and the first of each channel only names the port.
func pump(to, from *websocket.Conn) error {
	var (
		begun   [2]bool
		message bytes.Buffer
	)
	for {
		_ = from.SetReadDeadline(time.Now().Add(relayPatience)) // these fail only if the transfer will
		_, reader, err := from.NextReader()
		if message.Reset(); err == nil {
			const largest = 4 << 20
			_, err = message.ReadFrom(io.LimitReader(reader, largest))
		}
		switch data := message.Bytes(); {
		case err != nil:
			return err
		case len(data) < 2 || data[0] > 1:
		case !begun[data[0]]:
			begun[data[0]] = true
		case data[0] == 1:
			return errors.New(string(data[1:]))
		default:
			_ = to.SetWriteDeadline(time.Now().Add(part.Outage))
			if err := to.WriteMessage(websocket.BinaryMessage, data); err != nil {
				return err
			}
		}
	}
}
