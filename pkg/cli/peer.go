package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/report"
	"peerlet.dev/peerlet/pkg/tunnel"
	"peerlet.dev/peerlet/pkg/work"
)

func (o *options) peerCommand() *cobra.Command {
	var (
		export  bool
		timeout time.Duration
	)
	command := &cobra.Command{
		Use:   "peer [NAME]",
		Short: "Add a remote cluster to a running Peerlet",
		Long: `Stores the remote kubeconfig in a Secret at home, creates the ResourceOffer that names it, and waits for the node.
Run it again to replace the kubeconfig. A process without --remote, such as the Helm chart's, serves the offer.`,
		Example: `  virtual-kubelet peer spare --remote spare.kubeconfig
  virtual-kubelet peer --remote team.kubeconfig --remote-namespace batch=team-a --export`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			o.single = true
			if err := o.takeName(args); err != nil {
				return err
			}
			if err := o.validate(); err != nil {
				return err
			}
			kubeconfig, err := o.loadPeer(command.Context())
			if err != nil {
				return err
			}
			if export {
				return o.exportPeer(kubeconfig)
			}
			ctx, cancel := context.WithTimeoutCause(command.Context(), timeout, fmt.Errorf("gave up after %s", timeout))
			defer cancel()
			return o.peer(ctx, kubeconfig)
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	o.peerFlags(flags)
	flags.BoolVar(&o.trustSecrets, "trust-kubeconfig-secrets", false, "store a kubeconfig that runs a credential plugin; the serving process needs this flag too")
	flags.BoolVar(&export, "export", false, "print the Secret and the offer as YAML, and change nothing")
	flags.DurationVar(&timeout, "timeout", 2*time.Minute, "how long to wait for the node")
	return command
}

func (o *options) exportPeer(kubeconfig cluster.Kubeconfig) error {
	secret, err := o.secretFor(kubeconfig)
	if err != nil {
		return err
	}
	if o.network == "routed" {
		return errors.New("--export cannot declare a routed network connected, since that is a status; apply the rest, then run peer with --network routed")
	}
	offer := o.withFlags(nil)
	offer.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("ResourceOffer"))
	offer.Spec.KubeconfigSecret = &v1alpha1.SecretKey{Name: secret.Name, Key: kubeconfigKey}
	if o.network != "wireguard" {
		return cluster.Export(o.stdout, secret, offer)
	}
	endpoint := o.newTunnel()
	endpoint.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("TunnelEndpoint"))
	return cluster.Export(o.stdout, secret, endpoint, offer)
}

func (o *options) peer(ctx context.Context, kubeconfig cluster.Kubeconfig) error {
	secret, err := o.secretFor(kubeconfig)
	if err != nil {
		return err
	}
	h, homeID, err := o.connectHome(ctx)
	if err != nil {
		return err
	}
	if err := o.checkName(ctx, h); err != nil {
		return err
	}
	offer, err := findOffer(ctx, h, o.nodeName)
	if err != nil {
		return err
	} else if offer != nil && offer.Withdrawing(time.Now()) {
		return fmt.Errorf("peer %s is withdrawn, which is final; run `virtual-kubelet unpeer %[1]s` first", o.nodeName)
	}
	if err := o.inspectRemote(ctx, h, homeID, kubeconfig, false); err != nil {
		return fmt.Errorf("remote cluster: %w", cmp.Or(context.Cause(ctx), err))
	}
	if installed(ctx, h) {
		if _, err := h.CoreV1().Namespaces().Get(ctx, tunnel.HomeNamespace(h.Namespace), metav1.GetOptions{}); o.network == "wireguard" && apierrors.IsNotFound(err) {
			return errors.New("the chart does not allow tunnels; upgrade it with --set tunnel.enabled=true")
		}
		if secret, err = o.forPods(ctx, kubeconfig); err != nil {
			return err
		}
	}
	if err := o.store(ctx, h, secret); err != nil {
		return fmt.Errorf("home cluster: %w", explain(err))
	}
	if err := o.awaitNode(ctx, h); err != nil {
		return err
	}
	o.welcome(h, fmt.Sprintf("virtual-kubelet unpeer %s%s --namespace %s", o.nodeName, o.homeFlags("--home", "--home-context"), o.namespace))
	return nil
}

func (o *options) awaitNode(ctx context.Context, h *home.Cluster) error {
	fmt.Fprintf(o.stderr, "Stored peer %s.\n", o.nodeName)
	watcher, waiting := report.Watch(ctx, h), progress{to: o.stderr}
	for started := time.Now(); ; {
		peer, err := watcher.Peer(ctx, o.nodeName)
		switch {
		case err != nil && ctx.Err() == nil:
			return err
		case peer == nil || !peer.Ready:
		case !h.Tunnel(o.nodeName).Down():
			return nil
		default:
			peer.Message = "its network is " + peer.Network // which the node is about to say
		}
		// A replica takes a moment to claim a new offer.
		if peer != nil && (peer.Reason != report.NotServed || time.Since(started) > 3*time.Second) {
			waiting.say("Waiting for the node: " + peer.Message)
		}
		if !work.Sleep(ctx, 100*time.Millisecond) {
			return fmt.Errorf("%w. %s. The offer stays; `virtual-kubelet check` may tell more", context.Cause(ctx), waiting.last)
		}
	}
}
