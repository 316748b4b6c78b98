// Package cli is the command line: flags, the checks before a start, and what is printed.
package cli

import (
	"context"
	"fmt"
	"io"
	"log/slog"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/klog/v2"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/kubeletapi"
)

type options struct {
	home, homeContext, remote, remoteContext string
	nodeName, nodeIP, namespace, network     string
	homeAPI                                  string
	port                                     uint16
	tls                                      kubeletapi.TLS
	trustSecrets                             bool
	verbosity                                int

	// single is whether the process serves the one peer on its command line.
	single         bool
	stdout, stderr io.Writer
}

// Main runs the command line, and returns the exit code.
func Main(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	command := newCommand(&options{stdout: stdout, stderr: stderr})
	command.SetArgs(args)
	command.SetOut(stdout)
	command.SetErr(stderr)
	if err := command.ExecuteContext(ctx); err != nil && ctx.Err() == nil {
		fmt.Fprintln(stderr, "error:", cluster.OneLine(err))
		return 1
	}
	return 0
}

func newCommand(o *options) *cobra.Command {
	command := &cobra.Command{
		Use:   "virtual-kubelet",
		Short: "Make a remote Kubernetes cluster a node of the home cluster",
		Long: `Peerlet makes a remote Kubernetes cluster a node of the home cluster. Pods scheduled on that node run remotely.

With --remote or --remote-context it serves that one peer, and first creates what is missing at home.
Without them it serves every ResourceOffer in --namespace that names a kubeconfig Secret.`,
		Example: `  virtual-kubelet --home home.kubeconfig --remote spare.kubeconfig
  virtual-kubelet --home-context kind-home --remote-context kind-spare --node-name spare`,
		Args:          cobra.NoArgs,
		SilenceUsage:  true,
		SilenceErrors: true,
		RunE: func(command *cobra.Command, _ []string) error {
			o.single = command.Flags().Changed("remote") || command.Flags().Changed("remote-context")
			log := logr.FromSlogHandler(slog.NewTextHandler(o.stderr, &slog.HandlerOptions{Level: slog.Level(-o.verbosity)}))
			klog.SetLoggerWithOptions(log, klog.ContextualLogger(true))
			return o.serve(klog.NewContext(command.Context(), log))
		},
	}
	command.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return fmt.Errorf("%w; see --help", err) })
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&o.home, "home", "", "kubeconfig `file` of the home cluster (default: as kubectl, then in-cluster)")
	flags.StringVar(&o.homeContext, "home-context", "", "`context` of the home cluster (default: the current one)")
	flags.StringVar(&o.remote, "remote", "", "kubeconfig `file` of the remote cluster")
	flags.StringVar(&o.remoteContext, "remote-context", "", "`context` of the remote cluster (default: the current one)")
	flags.StringVar(&o.nodeName, "node-name", "", "`name` of the virtual node and its offer (default: from the remote context)")
	flags.StringVar(&o.nodeIP, "node-ip", "", "`address` at which the home API server reaches this process (default: detected)")
	flags.StringVar(&o.namespace, "namespace", home.DefaultNamespace, "home `namespace` of the offers, tunnels and leases")
	flags.StringVar(&o.network, "network", "", "pod network: `none`, or routed where pod addresses already route (default: as it is, at first none)")
	flags.Uint16Var(&o.port, "kubelet-port", 10250, "`port` of the kubelet API, 0 for any; without --remote, nodes take the free ports after it")
	flags.StringVar(&o.homeAPI, "home-api-address", "", "`host:port` at which offloaded pods reach the home API server (default: detected)")
	flags.StringVar(&o.tls.Signer, "csr-signer", certificatesv1.KubeletServingSignerName, "`signer` of the kubelet API's certificate; empty for a self-signed one")
	flags.StringVar(&o.tls.CertFile, "tls-cert-file", "", "certificate `file` of the kubelet API, in place of a signed one")
	flags.StringVar(&o.tls.KeyFile, "tls-key-file", "", "key `file` for --tls-cert-file")
	flags.StringVar(&o.tls.ClientCAFile, "client-ca-file", "", "CA `file` of the kubelet API's callers (default: the home cluster's client CA)")
	flags.BoolVar(&o.trustSecrets, "trust-kubeconfig-secrets", false, "let kubeconfigs in Secrets run credential plugins and refer to files")
	flags.IntVarP(&o.verbosity, "verbosity", "v", 0, "log `level`: 2 shows every retry")
	return command
}
