package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/peering"
	"peerlet.dev/peerlet/pkg/reflector"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/tunnel"
	"peerlet.dev/peerlet/pkg/work"
)

func (o *options) listenKubelet() (*net.TCPListener, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{Port: int(o.port)})
	if err != nil {
		return nil, fmt.Errorf("the kubelet API cannot have port %d (%w); choose another with --kubelet-port", o.port, err)
	}
	return listener, nil
}

// inspectHome checks the home cluster without changing it, and fills in what is detected there.
func (o *options) inspectHome(ctx context.Context, h *home.Cluster, config *peering.Config) error {
	if err := require(ctx, h.Connection, home.Rights(h.Namespace, o.single)); err != nil {
		return err
	}
	if o.network == "wireguard" {
		if err := requireTunnel(ctx, h.Connection, tunnel.HomeNamespace(h.Namespace), tunnel.HomeMend); err != nil {
			return err
		}
	}
	if err := o.checkName(ctx, h); err != nil {
		return err
	}
	version, err := h.Discovery().ServerVersion()
	if err != nil {
		return err
	}
	config.Node.Version = version.GitVersion // tools compare a node's version with the API server's

	api := o.homeAPI
	if api == "" {
		api, err = h.APIAddress(ctx)
	}
	if err == nil {
		config.HomeAPI, err = reflector.ParseAddress(api)
	}
	if err != nil {
		return fmt.Errorf("%w; give --home-api-address", err)
	}
	address, err := o.nodeAddress(ctx, h)
	config.Node.InternalIP, config.Node.AddressType = address.Address, address.Type
	return err
}

func (o *options) checkName(ctx context.Context, h *home.Cluster) error {
	if !o.single {
		return nil
	}
	existing, err := h.CoreV1().Nodes().Get(ctx, o.nodeName, metav1.GetOptions{})
	if err != nil {
		return cluster.IgnoreNotFound(err)
	}
	return h.CheckOwns(existing, o.nodeName)
}

func (o *options) nodeAddress(ctx context.Context, h *home.Cluster) (address corev1.NodeAddress, err error) {
	if address.Address = o.nodeIP; o.nodeIP == "" {
		if address.Address, err = h.LocalIP(ctx); err != nil {
			return address, fmt.Errorf("cannot tell at which address it reaches this process (%w); give --node-ip", err)
		}
	}
	address.Type, err = h.AddressType(ctx, netip.MustParseAddr(address.Address))
	return address, err
}

// inspectRemote waits for the remote cluster, and checks it without changing it. If resuming, it does not wait for the
// cluster of a peering that exists, whose node and pods must be able to say what is wrong.
func (o *options) inspectRemote(ctx context.Context, h *home.Cluster, homeID string, kubeconfig cluster.Kubeconfig, resuming bool) error {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	connection, err := cluster.Connect(ctx, kubeconfig.Config)
	if err != nil {
		return err
	}
	offer, err := findOffer(ctx, h, o.nodeName)
	if err != nil {
		return err
	}
	offer = o.withFlags(offer)
	for tries := 0; ; tries++ {
		_, err := remote.Verifier{Home: h, HomeID: homeID, Offer: offer}.Verify(ctx, connection, remote.Recorded(offer))
		if err == nil {
			_, err = requireRemote(ctx, connection, homeID, offer)
		}
		if err == nil && o.network == "wireguard" {
			return requireTunnel(ctx, connection, remote.TunnelNamespace(homeID), tunnel.RemoteMend)
		}
		if _, lacking := errors.AsType[missingRights](err); err == nil || lacking {
			return err
		}
		fault := connection.Diagnose(err)
		if fault.Reason != cluster.Unreachable {
			return fault
		}
		if tries%15 == 0 {
			fmt.Fprintln(o.stderr, "Waiting for the remote cluster:", fault)
		}
		if resuming && offer.Status.RemoteClusterID != "" {
			return nil
		}
		if !work.Sleep(ctx, time.Second) {
			return fault
		}
	}
}
