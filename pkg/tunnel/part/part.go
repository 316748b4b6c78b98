// Package part is what the gateway, agent and name server of a tunnel share: their settings, and the pods that they serve.
package part

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/work"
)

// Environment gives the field of its own pod that a part finds in each variable.
func Environment() map[string]string {
	return map[string]string{"POD_NAMESPACE": "metadata.namespace", "POD_NAME": "metadata.name", "POD_IPS": "status.podIPs", "NODE_NAME": "spec.nodeName"}
}

// Part is one running part.
type Part struct {
	*cluster.Connection
	Origin               string
	Namespace, Pod, Node string
	IP                   netip.Addr
	// Config is never nil. It outlasts the Secret, so that traffic flows while that is replaced.
	Config live.Value[*Config]
}

// Start connects to the cluster that the process runs in, and waits for the part's settings.
func Start(ctx context.Context, origin string) (*Part, error) {
	config, err := rest.InClusterConfig()
	if err != nil {
		return nil, err
	}
	p := &Part{Origin: origin, Namespace: os.Getenv("POD_NAMESPACE"), Pod: os.Getenv("POD_NAME"), Node: os.Getenv("NODE_NAME")}
	if p.IP = cluster.IPv4(strings.Split(os.Getenv("POD_IPS"), ",")...); !p.IP.IsValid() {
		return nil, fmt.Errorf("the tunnel needs IPv4, and this pod has only %s", os.Getenv("POD_IPS"))
	}
	// The connection outlasts ctx, for what a part asks as it stops.
	if p.Connection, err = cluster.Connect(context.WithoutCancel(ctx), config); err != nil {
		return nil, err
	}
	secrets := live.Watch[*corev1.Secret](ctx, p.CoreV1().Secrets(p.Namespace), live.Named(Name(v1alpha1.PartGateway, origin)))
	secrets.Subscribe(ctx, func(_, secret *corev1.Secret) {
		if secret == nil {
			return
		}
		config := &Config{PrivateKey: secret.Data[PrivateKeyKey]}
		if err := json.Unmarshal(secret.Data[ConfigKey], config); err != nil {
			klog.FromContext(ctx).Error(err, "Cannot read the settings")
		} else if config.MTU > 0 {
			p.Config.Set(config)
		}
	})
	work.Retry(ctx, "settings", secrets.Wait)
	p.Config.Await(ctx, func(config *Config) bool { return config != nil })
	return p, ctx.Err()
}

// Resolver returns the name server and domain of the cluster, as its kubelet gave them to this pod.
func (p *Part) Resolver() (server netip.Addr, domain string, err error) {
	config, err := dns.ClientConfigFromFile("/etc/resolv.conf")
	if err != nil {
		return server, "", err
	}
	for _, search := range config.Search {
		if domain, found := strings.CutPrefix(search, p.Namespace+".svc."); found && cluster.IPv4(config.Servers...).IsValid() {
			return cluster.IPv4(config.Servers...), strings.TrimSuffix(domain, "."), nil
		}
	}
	return server, "", fmt.Errorf("the tunnel needs a cluster DNS with an IPv4 address, and this pod has the servers %q and the search path %q", config.Servers, config.Search)
}
