package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/grant"
	"peerlet.dev/peerlet/pkg/remote"
)

func (o *options) grantCommand() *cobra.Command {
	var (
		g      grant.Grant
		quota  map[string]string
		server string
		export bool
	)
	command := &cobra.Command{
		Use:   "grant",
		Short: "As the lender, print a kubeconfig that can do only what Peerlet needs",
		Long: `Run by the remote cluster's administrator. It makes a ServiceAccount that RBAC and admission policies keep to
the home cluster's own namespaces, and prints its kubeconfig. Run it again to change the terms; the kubeconfig stays valid.`,
		Example: `  virtual-kubelet grant --remote admin.kubeconfig --home home.kubeconfig --read-nodes >spare.kubeconfig
  virtual-kubelet grant --remote admin.kubeconfig --home-id ID --namespaces batch,ci --quota requests.cpu=32,pods=200 >spare.kubeconfig`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) (err error) {
			ctx := command.Context()
			if g.Quota, err = parseQuota(quota); err != nil {
				return err
			}
			if address, err := url.Parse(server); server != "" && (err != nil || address.Scheme != "https" || address.Host == "") {
				return fmt.Errorf("--server %q is not a URL such as https://api.example.com:6443", server)
			}
			if err := o.identifyBorrower(ctx, &g); err != nil {
				return err
			}
			if export {
				if len(g.Namespaces) > 0 {
					fmt.Fprintln(o.stderr, "Applying this hands over any of these namespaces that exist, with their Secrets:", strings.Join(g.Namespaces, ", "))
				}
				objects, err := g.Objects()
				return cmp.Or(err, cluster.Export(o.stdout, objects...))
			}
			return o.grant(ctx, g, server)
		},
	}
	flags := o.lenderFlags(command, &g)
	flags.StringSliceVar(&g.Namespaces, "namespaces", nil, "make these `names` and allow no others, so that the quotas add up to a hard total")
	flags.StringToStringVar(&quota, "quota", nil, "ResourceQuota of each namespace, as `name=amount` pairs")
	flags.StringVar(&g.PodSecurity, "pod-security", "baseline", "the most lenient Pod Security `level` allowed")
	flags.BoolVar(&g.ReadNodes, "read-nodes", false, "allow listing all nodes and all pods, with their specs, so that the offer follows free capacity")
	flags.BoolVar(&g.ReadStats, "read-stats", false, "allow reading nodes' usage summaries, which cover all their pods, for kubectl top and autoscalers")
	flags.BoolVar(&g.Ingresses, "ingresses", false, "allow Ingresses, with any host name and annotations")
	flags.BoolVar(&g.Tunnel, "tunnel", false, "allow the tunnel, whose pods are privileged: this trusts the home cluster with the nodes")
	flags.StringVar(&server, "server", "", "`URL` of this cluster to put in the kubeconfig (default: the one in --remote)")
	flags.BoolVar(&export, "export", false, "print the objects as YAML, and change nothing")
	return command
}

func (o *options) revokeCommand() *cobra.Command {
	g := grant.Grant{Terms: remote.Terms{PodSecurity: "baseline"}} // any level, for Validate
	command := &cobra.Command{
		Use:     "revoke",
		Short:   "As the lender, take back a grant",
		Long:    "Removes what grant made. The home cluster's namespaces stay, with any pods in them, and are listed.",
		Example: "  virtual-kubelet revoke --remote admin.kubeconfig --home-id ID",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			if err := o.identifyBorrower(ctx, &g); err != nil {
				return err
			}
			_, lender, err := o.connectLender(ctx, g.HomeID)
			if err != nil {
				return err
			}
			homes, err := grant.Homes(ctx, lender)
			if err != nil {
				return explain(err)
			}
			left, err := grant.Revoke(ctx, lender, g.HomeID)
			if err != nil {
				return explain(err)
			}
			if slices.Contains(homes, g.HomeID) {
				fmt.Fprintf(o.stderr, "Revoked the grant of home cluster %s.\n", g.HomeID)
			} else {
				fmt.Fprintf(o.stderr, "Nothing was revoked: home cluster %s has no grant here. Those that have one: %s.\n", g.HomeID, cmp.Or(strings.Join(homes, ", "), "none"))
			}
			if len(left) > 0 {
				fmt.Fprintf(o.stdout, "Its namespaces are left, with any pods and data in them. To remove them:\n  kubectl delete namespace %s\n", strings.Join(left, " "))
			}
			return nil
		},
	}
	o.lenderFlags(command, &g)
	return command
}

func (o *options) lenderFlags(command *cobra.Command, g *grant.Grant) *pflag.FlagSet {
	flags := command.Flags()
	flags.SortFlags = false
	o.remoteFlags(flags)
	flags.StringVar(&g.HomeID, "home-id", "", "the home cluster's `id`, the UID of its kube-system namespace, in place of --home")
	return flags
}

func parseQuota(pairs map[string]string) (corev1.ResourceList, error) {
	quota := corev1.ResourceList{}
	for name, amount := range pairs {
		quantity, err := resource.ParseQuantity(amount)
		if err != nil {
			return nil, fmt.Errorf("--quota: %q is no amount of %s; write it as in requests.cpu=8,requests.memory=32Gi", amount, name)
		}
		quota[corev1.ResourceName(name)] = quantity
	}
	return quota, nil
}

// identifyBorrower never takes the default kubeconfig for home: the lender's default is the lender's own cluster.
func (o *options) identifyBorrower(ctx context.Context, g *grant.Grant) (err error) {
	if named := o.home != "" || o.homeContext != ""; named == (g.HomeID != "") {
		return errors.New("name the home cluster with either --home or --home-id")
	} else if named {
		if _, g.HomeID, err = o.connectHome(ctx); err != nil {
			return err
		}
	}
	return g.Validate()
}

func (o *options) connectLender(ctx context.Context, homeID string) (cluster.Kubeconfig, *cluster.Connection, error) {
	kubeconfig, lender, err := o.connectRemote(ctx)
	if err != nil {
		return kubeconfig, nil, err
	}
	id, err := lender.Identify(ctx)
	if id == homeID {
		return kubeconfig, nil, errors.New("home and remote are one cluster; give the lender's kubeconfig as --remote")
	}
	return kubeconfig, lender, diagnose("remote", lender, err)
}

func (o *options) grant(ctx context.Context, g grant.Grant, server string) error {
	admin, lender, err := o.connectLender(ctx, g.HomeID)
	if err != nil {
		return err
	}
	if finding := checkVersion(lender, "remote"); finding.level == failed {
		return errors.New(finding.text + "; " + finding.mend)
	}
	token, err := g.Apply(ctx, lender)
	if err != nil {
		return explain(err)
	}
	text, err := admin.WithToken(token).At(server).Bytes()
	if err != nil {
		return err
	}
	if _, err := o.stdout.Write(text); err != nil {
		return err
	}
	fmt.Fprintf(o.stderr, "Granted to home cluster %s. Keep the kubeconfig secret. At home, run:\n  virtual-kubelet peer --remote FILE\n", g.HomeID)
	if !g.ReadNodes && len(g.Quota) == 0 {
		fmt.Fprintln(o.stderr, "With neither --quota nor --read-nodes, the home cluster cannot tell how much room there is, and takes it to be ample.")
	}
	return nil
}
