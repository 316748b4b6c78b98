package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/version"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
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
	// interrupted returns an error once the user has stopped the command, after which findings mean nothing.
	interrupted func() error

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
			if o.single = o.namesRemote(command); o.single {
				if err := o.takeName(names); err != nil {
					return err
				}
			}
			if err := o.validate(); err != nil {
				return err
			}
			c.interrupted = command.Context().Err
			if c.run(command.Context(), names); c.interrupted() != nil {
				return errors.New("interrupted before all was checked")
			} else if c.failures > 0 {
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
	if c.interrupted() != nil {
		return false
	}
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
		kubeconfig, err := c.loadPeer(ctx)
		if c.say(verdict("the remote kubeconfig can be read", err)) {
			offer, err := findOffer(ctx, c.h, c.nodeName)
			if c.say(verdict("the name "+c.nodeName+" is free or this peering's", cmp.Or(err, c.checkName(ctx, c.h)))) {
				c.checkPeer(ctx, c.withFlags(offer), &kubeconfig)
			}
		}
	} else {
		offers, err := listOffers(ctx, c.h, names)
		c.say(verdict(fmt.Sprintf("peers to check: %d", len(offers)), err))
		for i := range offers {
			c.checkPeer(ctx, &offers[i], c.storedKubeconfig(ctx, &offers[i]))
		}
	}
	c.checkDaemonSets(ctx)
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
