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

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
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
