package cli

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"sync/atomic"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	certutil "k8s.io/client-go/util/cert"

	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/kubeletapi"
	"peerlet.dev/peerlet/pkg/reflector"
	"peerlet.dev/peerlet/pkg/vnode"
	"peerlet.dev/peerlet/pkg/webhook"
)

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
	flags.StringVar(&o.network, "network", "", "`kind` of pod network: none, wireguard for a tunnel, or routed where pod addresses already route (default: as it is, at first none)")
}

// takeName lets an argument name the one peer, as --node-name does.
func (o *options) takeName(args []string) error {
	for _, name := range args {
		if o.nodeName != "" && o.nodeName != name {
			return fmt.Errorf("one remote cluster takes one name, but both %q and %q were given", o.nodeName, name)
		}
		o.nodeName = name
	}
	return nil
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

// validate checks the flags by themselves.
func (o *options) validate() error {
	switch {
	case !o.single && (o.nodeName != "" || o.network != "" || o.remoteNamespaces != nil):
		return errors.New("--node-name, --network and --remote-namespace describe one peer; add --remote, or leave them out")
	case o.network != "" && o.network != "none" && o.newTunnel().Spec.Backend == "":
		return fmt.Errorf("--network %q is unknown; use none, wireguard or routed", o.network)
	case strings.ContainsFunc(o.image, unicode.IsSpace):
		return fmt.Errorf("--image %q is not an image's name, such as registry.example.com/peerlet:v1", o.image)
	case len(validation.IsDNS1123Label(o.namespace)) > 0:
		return fmt.Errorf("--namespace %q cannot name a namespace; use at most 63 lower-case letters, digits and hyphens", o.namespace)
	case (o.tls.CertFile == "") != (o.tls.KeyFile == ""):
		return errors.New("--tls-cert-file and --tls-key-file go together; give both or neither")
	}
	homes, remotes := sets.Set[string]{}, sets.Set[string]{}
	for _, pair := range o.remoteNamespaces {
		home, remote, _ := strings.Cut(pair, "=")
		if len(validation.IsDNS1123Label(home))+len(validation.IsDNS1123Label(remote)) > 0 {
			return fmt.Errorf("--remote-namespace %q is not two namespaces; write it as HOME=REMOTE, such as default=team-a", pair)
		} else if homes.Has(home) || remotes.Has(remote) {
			return fmt.Errorf("--remote-namespace %q repeats a namespace; give each home namespace a remote one of its own", pair)
		}
		homes.Insert(home)
		remotes.Insert(remote)
	}
	if ip, err := netip.ParseAddr(o.nodeIP); o.nodeIP != "" && (err != nil || ip.IsUnspecified() || ip.Zone() != "") {
		return fmt.Errorf("--node-ip %q is not a host's IP address; give the one at which the home API server reaches this process", o.nodeIP)
	}
	if err := vnode.CheckName(o.nodeName); o.nodeName != "" && err != nil {
		return fmt.Errorf("--node-name: %w", err)
	}
	if _, err := reflector.ParseAddress(o.homeAPI); o.homeAPI != "" && err != nil {
		return fmt.Errorf("--home-api-address: %w", err)
	}
	if _, err := tls.LoadX509KeyPair(o.tls.CertFile, o.tls.KeyFile); o.tls.CertFile != "" && err != nil {
		return fmt.Errorf("--tls-cert-file: %w; give a PEM certificate and its key", err)
	}
	if _, err := certutil.NewPool(o.tls.ClientCAFile); o.tls.ClientCAFile != "" && err != nil {
		return fmt.Errorf("--client-ca-file: %w; give a file of PEM certificates", err)
	}
	return nil
}
