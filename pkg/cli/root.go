// Package cli is the command line: flags, the checks before a change, and what is printed.
package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"runtime/debug"
	"sync/atomic"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/klog/v2"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/kubeletapi"
	"peerlet.dev/peerlet/pkg/webhook"
)

// maxVerbosity is below the levels at which client-go logs headers and bodies, which hold credentials.
const maxVerbosity = 6

// Program is what a run of the program is given.
type Program struct {
	// Version is empty unless the build has set it.
	Version        string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

type options struct {
	home, homeContext, remote, remoteContext string
	nodeName, nodeIP, namespace, network     string
	homeAPI, metricsAddress, webhookService  string
	image, version                           string
	remoteNamespaces                         []string
	port, pprofPort, webhookPort             uint16
	tls                                      kubeletapi.TLS
	trustSecrets, jsonLogs                   bool
	verbosity                                uint8

	// single is whether the command line names one peer.
	single         bool
	webhook        *webhook.Webhook
	serving        atomic.Pointer[home.Cluster]
	stdin          io.Reader
	stdout, stderr io.Writer
}

// Main runs the command line, and returns the exit code.
func (p Program) Main(ctx context.Context, args []string) int {
	root := p.Command()
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil, ctx.Err() != nil && command == root:
		return 0
	case ctx.Err() != nil:
		return 130
	}
	fmt.Fprintln(p.Stderr, red.on(p.Stderr, "error:"), plain(cluster.OneLine(err)))
	return 1
}

// Command returns the tree of commands.
func (p Program) Command() *cobra.Command {
	o := &options{version: p.version(), stdin: p.Stdin, stdout: p.Stdout, stderr: p.Stderr}
	root := &cobra.Command{
		Use:   "virtual-kubelet",
		Short: "Make a remote Kubernetes cluster a node of the home cluster",
		Long: `Peerlet makes a remote Kubernetes cluster a node of the home cluster. Pods scheduled on that node run remotely.

With --remote or --remote-context it serves that one peer, and first creates what is missing at home.
Without them it serves every ResourceOffer in --namespace that names a kubeconfig Secret.`,
		Example: `  virtual-kubelet --home home.kubeconfig --remote spare.kubeconfig
  virtual-kubelet --home-context kind-home --remote-context kind-spare --node-name spare`,
		Version:          o.version,
		SilenceUsage:     true,
		SilenceErrors:    true,
		PersistentPreRun: func(command *cobra.Command, _ []string) { o.startLog(command) },
		RunE: func(command *cobra.Command, _ []string) error {
			o.single = o.namesRemote(command)
			return o.serve(command.Context())
		},
	}
	root.SetOut(p.Stdout)
	root.SetErr(p.Stderr)
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return fmt.Errorf("%w; see --help", err) })
	root.AddCommand(o.peerCommand(), o.unpeerCommand(), o.statusCommand(), o.checkCommand(), o.grantCommand(), o.revokeCommand(), partCommand(), &cobra.Command{
		Use: "version", Short: "Print the version", Example: "  virtual-kubelet version", Args: cobra.NoArgs,
		Run: func(*cobra.Command, []string) {
			fmt.Fprintf(p.Stdout, "Peerlet %s (%s, %s/%s)\n", root.Version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	})

	flags := root.PersistentFlags()
	flags.StringVar(&o.home, "home", "", "kubeconfig `file` of the home cluster (default: as kubectl, then in-cluster)")
	flags.StringVar(&o.homeContext, "home-context", "", "`context` of the home cluster (default: the current one)")
	flags.StringVar(&o.namespace, "namespace", home.DefaultNamespace, "home `namespace` of the offers, tunnels and leases")
	flags.Uint8VarP(&o.verbosity, "verbosity", "v", 0, "log `level`: 2 shows every retry, and 6, the most, every request")
	o.serveFlags(root.Flags())
	return root
}

func (p Program) version() string {
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "(devel)" {
		return cmp.Or(p.Version, build.Main.Version, "dev")
	}
	return cmp.Or(p.Version, "dev")
}

func (o *options) startLog(command *cobra.Command) {
	level := &slog.HandlerOptions{Level: -slog.Level(min(o.verbosity, maxVerbosity))}
	log := logr.FromSlogHandler(slog.NewTextHandler(o.stderr, level))
	if o.jsonLogs {
		log = logr.FromSlogHandler(slog.NewJSONHandler(o.stderr, level))
	}
	// client-go logs requests only if klog's own level says so.
	_ = new(klog.Level).Set(fmt.Sprint(min(o.verbosity, maxVerbosity))) // a number
	klog.SetLoggerWithOptions(log, klog.ContextualLogger(true))
	command.SetContext(klog.NewContext(command.Context(), log))
}

func (o *options) namesRemote(command *cobra.Command) bool {
	return command.Flags().Changed("remote") || command.Flags().Changed("remote-context")
}

func (o *options) remoteFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.remote, "remote", "", "kubeconfig `file` of the remote cluster")
	flags.StringVar(&o.remoteContext, "remote-context", "", "`context` of the remote cluster (default: the current one)")
}

func (o *options) peerFlags(flags *pflag.FlagSet) {
	o.remoteFlags(flags)
	flags.StringVar(&o.nodeName, "node-name", "", "`name` of the virtual node and its offer (default: from the remote context)")
	flags.StringSliceVar(&o.remoteNamespaces, "remote-namespace", nil, "run a home namespace's pods in this remote one, as `HOME=REMOTE`; may be repeated")
	flags.StringVar(&o.network, "network", "", "pod network: `none`, wireguard for a tunnel, or routed where pod addresses already route (default: as it is, at first none)")
}

func (o *options) addressFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.nodeIP, "node-ip", "", "`address` at which the home API server reaches this process (default: detected)")
	flags.Uint16Var(&o.port, "kubelet-port", 10250, "`port` of the kubelet API, 0 for any; without --remote, nodes take the free ports after it")
}

func (o *options) serveFlags(flags *pflag.FlagSet) {
	flags.SortFlags = false
	o.peerFlags(flags)
	o.addressFlags(flags)
	flags.StringVar(&o.image, "image", "", "`image` of this program, for a tunnel's pods in both clusters (default: as it is, at first the nodes' own peerlet:dev)")
	flags.StringVar(&o.homeAPI, "home-api-address", "", "`host:port` at which offloaded pods reach the home API server (default: detected)")
	flags.StringVar(&o.tls.Signer, "csr-signer", certificatesv1.KubeletServingSignerName, "`signer` of the kubelet API's certificate; empty for a self-signed one")
	flags.StringVar(&o.tls.CertFile, "tls-cert-file", "", "certificate `file` of the kubelet API, in place of a signed one")
	flags.StringVar(&o.tls.KeyFile, "tls-key-file", "", "key `file` for --tls-cert-file")
	flags.StringVar(&o.tls.ClientCAFile, "client-ca-file", "", "CA `file` of the kubelet API's callers (default: the home cluster's client CA)")
	flags.BoolVar(&o.trustSecrets, "trust-kubeconfig-secrets", false, "let kubeconfigs in Secrets run credential plugins and refer to files")
	flags.Uint16Var(&o.webhookPort, "webhook-port", 0, "`port` at which the home API server calls the webhook (default: any)")
	flags.StringVar(&o.webhookService, "webhook-service", "", "`name` of a Service in --namespace whose port 443 leads to every replica's webhook; the chart sets it")
	flags.StringVar(&o.metricsAddress, "metrics-address", "", "serve /metrics, /healthz and /readyz at this `address`, such as :8080")
	flags.Uint16Var(&o.pprofPort, "pprof-port", 0, "serve Go profiles on this `port` of 127.0.0.1")
	flags.BoolVar(&o.jsonLogs, "log-json", false, "log in JSON")
}
