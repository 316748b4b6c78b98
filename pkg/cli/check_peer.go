package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/report"
	"peerlet.dev/peerlet/pkg/tunnel"
)

// checkAlone says what can be said of the remote while home does not answer.
func (c *checker) checkAlone(ctx context.Context) {
	_, connection, err := c.connectRemote(ctx)
	if err == nil {
		if err = connection.Ping(ctx); apierrors.IsForbidden(err) {
			err = nil
		}
		err = diagnose("remote", connection, err)
	}
	c.say(verdict("the remote cluster answers", err))
}

func (c *checker) storedKubeconfig(ctx context.Context, offer *v1alpha1.ResourceOffer) *cluster.Kubeconfig {
	ref := offer.Spec.KubeconfigSecret
	if ref == nil {
		c.say(finding{warned, offer.Name + ": its kubeconfig is not stored, so its rights are not checked", "run `virtual-kubelet check " + offer.Name + " --remote FILE`"})
		return nil
	}
	var kubeconfig cluster.Kubeconfig
	secret, err := c.h.CoreV1().Secrets(c.namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if err == nil {
		kubeconfig, err = cluster.Parse(secret.Data[ref.Key], c.trustSecrets)
	}
	if err != nil {
		c.say(finding{failed, offer.Name + ": the kubeconfig in Secret " + ref.Name + ": " + err.Error(), "store a new one with `virtual-kubelet peer " + offer.Name + " --remote FILE`"})
		return nil
	}
	return &kubeconfig
}

func (c *checker) checkPeer(ctx context.Context, offer *v1alpha1.ResourceOffer, kubeconfig *cluster.Kubeconfig) {
	say := func(f finding) bool {
		f.text = offer.Name + ": " + f.text
		return c.say(f)
	}
	var peer *report.Peer
	if offer.UID != "" {
		var err error
		if peer, err = report.Watch(ctx, c.h).Peer(ctx, offer.Name); err != nil {
			say(verdict("", explain(err)))
		}
	}
	if kubeconfig != nil {
		c.checkRemote(ctx, offer, *kubeconfig, !c.single && peer != nil && peer.Ready, say)
	}
	switch {
	case peer == nil || c.single && peer.Reason == report.NotServed:
		say(c.tryKubeletPort(ctx))
		say(finding{warned, "whether offloaded pods reach the home API server is not tested yet", "run this again once the node is Ready"})
	case !peer.Ready:
		cause, mend, _ := strings.Cut(peer.Message, "; ")
		say(finding{failed, "the node is not Ready: " + cause, cmp.Or(mend, "it turns Ready by itself once that is over")})
	default:
		say(finding{text: "the node is Ready"})
		node := peer.Nodes[slices.IndexFunc(peer.Nodes, func(node report.Node) bool { return node.Ready })].Name
		say(c.tryKubelet(ctx, node, "make sure that Peerlet still runs; then let the API server reach the node's address and port, or start Peerlet with a --node-ip that it can reach"))
		say(c.tryWebhook(ctx))
		say(c.tryHomeAPI(ctx, offer, node))
	}
}

func (c *checker) checkRemote(ctx context.Context, offer *v1alpha1.ResourceOffer, kubeconfig cluster.Kubeconfig, served bool, say func(finding) bool) {
	connection, err := cluster.Connect(ctx, kubeconfig.Config)
	if err != nil {
		say(verdict("", err))
		return
	}
	_, err = remote.Verifier{Home: c.h, HomeID: c.homeID, Offer: offer}.Verify(ctx, connection, remote.Recorded(offer))
	answer := verdict("the remote cluster answers", diagnose("remote", connection, err))
	if served && err != nil && connection.Diagnose(err).Reason == cluster.Unreachable {
		answer = finding{warned, "Peerlet reaches the remote cluster but this machine does not, so its rights are not checked", "run this where " + connection.Config.Host + " can be reached"}
	}
	if say(answer); err != nil {
		return
	}
	say(checkVersion(connection, "remote"))
	namespaces, err := requireRemote(ctx, connection, c.homeID, offer)
	say(verdict("the remote credentials can run pods", prefixed("remote cluster", err)))
	if c.network == "wireguard" || c.network == "" && c.h.Tunnel(offer.Name).WireGuard() {
		say(verdict("the remote credentials can run the tunnel", requireTunnel(ctx, connection, remote.TunnelNamespace(c.homeID), tunnel.RemoteMend)))
	}
	terms, _ := remote.ReadTerms(ctx, connection, c.homeID) // a failure was reported just now
	features := []remote.Feature{remote.NodeFeature(), remote.StatsFeature(c.homeID, terms != nil)}
	for _, namespace := range namespaces {
		features = append(append(features, remote.Features(namespace)...), remote.IngressFeature(namespace))
	}
	flags := map[string]string{features[0].Name: " with --read-nodes", features[1].Name: " with --read-stats", remote.IngressFeature("").Name: " with --ingresses"}
	for _, feature := range features {
		if missing, err := connection.Missing(ctx, feature.Rights...); err == nil && len(missing) > 0 {
			mend := "allow " + strings.Join(missing, ", and ")
			if terms != nil {
				mend = "run grant again" + flags[feature.Name]
			}
			say(finding{warned, "no " + feature.Name, "if you want that, ask the lender to " + mend})
		}
	}
}
