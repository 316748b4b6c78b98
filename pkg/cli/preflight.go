package cli

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/nodeprovider"
	"peerlet.dev/peerlet/pkg/peering"
	"peerlet.dev/peerlet/pkg/reflector"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/work"
)

// inspectHome checks the home cluster without changing it, and fills in what is detected there.
func (o *options) inspectHome(ctx context.Context, h *home.Cluster, config *peering.Config) (err error) {
	node := &config.Node
	if node.HomeClusterID, err = h.Identify(ctx); err != nil {
		fault := h.Diagnose(err)
		if fault.Reason == cluster.Unreachable {
			return fmt.Errorf("%w; check that it runs, and that --home and --home-context name it", fault)
		}
		return fault
	}
	if err := require(ctx, h.Connection, home.Rights(h.Namespace)); err != nil {
		return err
	}
	if o.single {
		existing, err := h.CoreV1().Nodes().Get(ctx, o.nodeName, metav1.GetOptions{})
		if err == nil {
			err = nodeprovider.CheckOurs(existing, h.Namespace)
		}
		if cluster.IgnoreNotFound(err) != nil {
			return err
		}
	}
	version, err := h.Discovery().ServerVersion()
	if err != nil {
		return err
	}
	node.Version = version.GitVersion // tools compare a node's version with the API server's

	address := o.homeAPI
	if address == "" {
		if address, err = h.APIAddress(ctx); err != nil {
			return fmt.Errorf("%w; give --home-api-address", err)
		}
	}
	if config.HomeAPI, err = reflector.ParseAddress(address); err != nil {
		return fmt.Errorf("%w; give --home-api-address", err)
	}
	if node.InternalIP = o.nodeIP; o.nodeIP == "" {
		if node.InternalIP, err = h.LocalIP(ctx); err != nil {
			return fmt.Errorf("cannot tell at which address it reaches this process (%w); give --node-ip", err)
		}
	}
	node.AddressType, err = h.AddressType(ctx, netip.MustParseAddr(node.InternalIP))
	return err
}

// inspectRemote waits for the remote cluster, and checks it without changing it.
func (o *options) inspectRemote(ctx context.Context, h *home.Cluster, homeID string, kubeconfig cluster.Kubeconfig) error {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	connection, err := cluster.Connect(ctx, kubeconfig.Config)
	if err != nil {
		return err
	}
	offer, err := h.API.Offers.Get(ctx, o.nodeName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		offer = &v1alpha1.ResourceOffer{}
	} else if err != nil {
		return err
	}
	for tries := 0; ; tries++ {
		_, err := remote.Verifier{Home: h, HomeID: homeID, Offer: offer}.Verify(ctx, connection, remote.Recorded(offer))
		fault := connection.Diagnose(err)
		if fault == nil {
			break
		} else if fault.Reason != cluster.Unreachable {
			return fault
		}
		if tries%15 == 0 {
			fmt.Fprintln(o.stderr, "Waiting for the remote cluster:", fault)
		}
		if offer.Status.RemoteClusterID != "" {
			return nil // a peering that exists is served meanwhile, so that its node and pods can say what is wrong
		}
		if !work.Sleep(ctx, time.Second) {
			return ctx.Err()
		}
	}
	rights := append(remote.Rights(""), cluster.Right{Verbs: "get create", Resource: "namespaces"})
	if len(offer.Spec.NamespaceMap) > 0 {
		return nil // rights in those namespaces are enough, and a pod that finds one missing says so
	}
	return require(ctx, connection, rights)
}

func require(ctx context.Context, connection *cluster.Connection, rights []cluster.Right) error {
	missing, err := connection.Missing(ctx, rights...)
	if err != nil || len(missing) == 0 {
		return err
	}
	return errors.New("the credentials may not " + strings.Join(missing, ", nor ") + "; grant those rights, or use other credentials")
}

// explain adds the mend to an error of the set-up.
func explain(err error) error {
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("%w; grant that right, or have an administrator run this once", err)
	}
	return err
}
