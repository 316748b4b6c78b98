package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/report"
	"peerlet.dev/peerlet/pkg/tunnel"
)

type level int

const (
	passed level = iota
	warned
	failed
)

// finding is the result of one check. Only one that has passed has no mend.
type finding struct {
	level      level
	text, mend string
}

// verdict passes with the text, or fails with an error that names its own mend.
func verdict(text string, err error) finding {
	if err == nil {
		return finding{text: text}
	}
	cause, mend, _ := strings.Cut(cluster.OneLine(err), "; ")
	return finding{failed, cause, mend}
}

// checker runs every check that earlier failures leave possible.
type checker struct {
	*options
	image    string
	failures int

	h      *home.Cluster
	homeID string
}

func (o *options) checkCommand() *cobra.Command {
	c := &checker{options: o}
	command := &cobra.Command{
		Use:   "check [NAME...]",
		Short: "Test versions, rights and reachability, and say how to mend what fails",
		Long: `Checks the home cluster and its peers, or with --remote a cluster that need not be peered yet. It exits 1 on a failure.
To test the ways between the clusters it briefly runs a pod on one Ready node of each peer, or before peering registers a cordoned Node.`,
		Example:           "  virtual-kubelet check\n  virtual-kubelet check --home home.kubeconfig --remote spare.kubeconfig",
		ValidArgsFunction: o.completePeers,
		RunE: func(command *cobra.Command, names []string) error {
			if o.single = o.namesRemote(command); o.single && len(names) > 0 {
				o.nodeName = names[0]
			}
			if err := o.validate(); err != nil {
				return err
			}
			if c.run(command.Context(), names); c.failures > 0 {
				return fmt.Errorf("%d of the checks failed", c.failures)
			}
			return nil
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	o.peerFlags(flags)
	o.addressFlags(flags)
	flags.BoolVar(&o.trustSecrets, "trust-kubeconfig-secrets", false, "let kubeconfigs in Secrets run credential plugins and refer to files on this machine")
	flags.StringVar(&c.image, "image", "busybox:1.36", "`image` with nc, for the pod that tries the home API server")
	return command
}

// say prints a finding, and reports whether it is no failure.
func (c *checker) say(f finding) bool {
	mark := map[level]string{passed: green.on(c.stdout, "ok  "), warned: yellow.on(c.stdout, "warn"), failed: red.on(c.stdout, "FAIL")}[f.level]
	fmt.Fprintf(c.stdout, "%s  %s\n", mark, plain(f.text))
	if f.mend != "" {
		fmt.Fprintf(c.stdout, "      mend: %s\n", plain(f.mend))
	}
	if f.level == failed {
		c.failures++
	}
	return f.level != failed
}

func (c *checker) run(ctx context.Context, names []string) {
	var err error
	c.h, c.homeID, err = c.connectHome(ctx)
	if !c.say(verdict("the home cluster answers; its id is "+c.homeID, err)) {
		if c.single {
			c.checkAlone(ctx)
		}
		return
	}
	c.say(checkVersion(c.h.Connection, "home"))
	if c.single || !installed(ctx, c.h) { // the chart's process has credentials of its own
		c.say(verdict("these home credentials can run Peerlet", prefixed("home cluster", require(ctx, c.h.Connection, home.Rights(c.namespace, c.single)))))
	}
	if c.single {
		kubeconfig, err := c.loadRemote(ctx)
		if c.say(verdict("the remote kubeconfig can be read", err)) {
			offer, err := findOffer(ctx, c.h, c.nodeName)
			if c.say(verdict("the name "+c.nodeName+" is free or this peering's", cmp.Or(err, c.checkName(ctx, c.h)))) {
				c.checkPeer(ctx, c.withFlags(offer), &kubeconfig)
			}
		}
	} else {
		offers, err := listOffers(ctx, c.h, names)
		c.say(verdict(fmt.Sprintf("there are %d peers to check", len(offers)), err))
		for i := range offers {
			c.checkPeer(ctx, &offers[i], c.storedKubeconfig(ctx, &offers[i]))
		}
	}
	c.checkDaemonSets(ctx)
}

func prefixed(prefix string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", prefix, err)
}

// checkAlone says what can be said of the remote while home does not answer.
func (c *checker) checkAlone(ctx context.Context) {
	kubeconfig, err := c.loadRemote(ctx)
	if err == nil {
		var connection *cluster.Connection
		if connection, err = cluster.Connect(ctx, kubeconfig.Config); err == nil {
			if err = connection.Ping(ctx); apierrors.IsForbidden(err) {
				err = nil
			}
			err = remoteFault(connection, err)
		}
	}
	c.say(verdict("the remote cluster answers", err))
}

func remoteFault(connection *cluster.Connection, err error) error {
	switch fault := connection.Diagnose(err); {
	case fault == nil:
		return nil
	case fault.Reason == cluster.Unreachable:
		return fmt.Errorf("remote cluster: %w; check that it runs, and that this machine has a way to that address", fault)
	default:
		return fmt.Errorf("remote cluster: %w", fault)
	}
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
		say(c.tryKubelet(ctx, node, "let the API server reach the node's address and port, or start Peerlet with a --node-ip that it can reach"))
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
	answer := verdict("the remote cluster answers", remoteFault(connection, err))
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

// checkVersion asks for 1.31, the first with both admission policies and schemas that can validate address ranges.
func checkVersion(connection *cluster.Connection, side string) finding {
	info, err := connection.Discovery().ServerVersion()
	if err != nil {
		return finding{failed, "the " + side + " cluster's version cannot be read: " + err.Error(), "allow reading /version"}
	}
	text := "the " + side + " cluster runs Kubernetes " + info.GitVersion
	if parsed, err := version.ParseGeneric(info.GitVersion); err != nil || parsed.LessThan(version.MajorMinor(1, 31)) {
		return finding{failed, text, "upgrade it to 1.31 or later"}
	}
	return finding{text: text}
}
