package cli

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	certutil "k8s.io/client-go/util/cert"

	"peerlet.dev/peerlet/pkg/reflector"
	"peerlet.dev/peerlet/pkg/vnode"
)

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

// nameFromContext makes a node's name of a context's. The end is kept, where clouds put the cluster's own name.
func nameFromContext(context string) string {
	name := strings.ToLower(context[strings.LastIndex(context, "/")+1:])
	name = regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(name, "-")
	return strings.Trim(name[max(0, len(name)-validation.LabelValueMaxLength):], "-")
}
