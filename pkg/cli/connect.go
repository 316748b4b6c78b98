package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
)

// loadHome reads the home kubeconfig. From then on its context is fixed, whatever kubectl switches to.
func (o *options) loadHome(context.Context) (cluster.Kubeconfig, error) {
	kubeconfig, err := cluster.Load(o.home, o.homeContext)
	if err != nil {
		return kubeconfig, fmt.Errorf("home kubeconfig: %w", err)
	}
	if o.homeContext == "" && kubeconfig.Context != "" {
		o.homeContext = kubeconfig.Context
	}
	return kubeconfig, nil
}

// loadRemote is the same for the remote kubeconfig.
func (o *options) loadRemote(context.Context) (cluster.Kubeconfig, error) {
	if o.remote == "" && o.remoteContext == "" {
		return cluster.Kubeconfig{}, errors.New("--remote is empty; give the path of the remote cluster's kubeconfig")
	}
	kubeconfig, err := cluster.Load(o.remote, o.remoteContext)
	if err == nil && o.remoteContext == "" {
		o.remoteContext = kubeconfig.Context
	}
	return kubeconfig, prefixed("remote kubeconfig", err)
}

// loadPeer is loadRemote, and also settles the node's name.
func (o *options) loadPeer(ctx context.Context) (cluster.Kubeconfig, error) {
	kubeconfig, err := o.loadRemote(ctx)
	if o.nodeName = cmp.Or(o.nodeName, nameFromContext(kubeconfig.Context)); err == nil && o.nodeName == "" {
		err = fmt.Errorf("context %q makes no name for a node; give --node-name", kubeconfig.Context)
	}
	return kubeconfig, err
}

// connectRemote prepares the remote's clients, without a request.
func (o *options) connectRemote(ctx context.Context) (cluster.Kubeconfig, *cluster.Connection, error) {
	kubeconfig, err := o.loadRemote(ctx)
	if err != nil {
		return kubeconfig, nil, err
	}
	connection, err := cluster.Connect(ctx, kubeconfig.Config)
	return kubeconfig, connection, err
}

// connectHome returns the home cluster and its identity, once it has answered.
func (o *options) connectHome(ctx context.Context) (*home.Cluster, string, error) {
	kubeconfig, err := o.loadHome(ctx)
	if err != nil {
		return nil, "", err
	}
	h, err := home.Connect(ctx, kubeconfig.Config, o.namespace)
	if err != nil {
		return nil, "", fmt.Errorf("home kubeconfig: %w", err)
	}
	id, err := h.Identify(ctx)
	return h, id, diagnose("home", h.Connection, err)
}

// diagnose says why a request to the home or remote cluster failed, and what to check if it went unanswered.
func diagnose(side string, connection *cluster.Connection, err error) error {
	switch fault := connection.Diagnose(err); {
	case fault == nil:
		return nil
	case fault.Reason != cluster.Unreachable:
		return fmt.Errorf("%s cluster: %w", side, fault)
	case side == "home":
		return fmt.Errorf("home cluster: %w; check that it runs, and that --home and --home-context name it", fault)
	default:
		return fmt.Errorf("remote cluster: %w; check that it runs, and that this machine has a way to that address", fault)
	}
}

// findOffer reads an offer live, and returns nil if it or its CRD is missing.
func findOffer(ctx context.Context, h *home.Cluster, name string) (*v1alpha1.ResourceOffer, error) {
	offer, err := h.API.Offers.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, cluster.IgnoreNotFound(err)
	}
	return offer, nil
}

// listOffers returns the named offers, or all.
func listOffers(ctx context.Context, h *home.Cluster, names []string) ([]v1alpha1.ResourceOffer, error) {
	list, err := h.API.Offers.List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		list, err = &v1alpha1.ResourceOfferList{}, nil
	}
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if !slices.ContainsFunc(list.Items, func(offer v1alpha1.ResourceOffer) bool { return offer.Name == name }) {
			return nil, fmt.Errorf("there is no peer %q in namespace %s; `virtual-kubelet status` lists them", name, h.Namespace)
		}
	}
	return slices.DeleteFunc(list.Items, func(offer v1alpha1.ResourceOffer) bool { return len(names) > 0 && !slices.Contains(names, offer.Name) }), nil
}

// installed reports whether Peerlet runs inside the home cluster.
func installed(ctx context.Context, h *home.Cluster) bool {
	list, err := h.AppsV1().Deployments(h.Namespace).List(ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=peerlet"})
	return err == nil && len(list.Items) > 0
}

// nameFromContext makes a node's name of a context's. The end is kept, where clouds put the cluster's own name.
func nameFromContext(context string) string {
	name := strings.ToLower(context[strings.LastIndex(context, "/")+1:])
	name = regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(name, "-")
	return strings.Trim(name[max(0, len(name)-validation.LabelValueMaxLength):], "-")
}

func (o *options) completePeers(command *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if h, _, err := o.connectHome(command.Context()); err == nil {
		offers, _ := listOffers(command.Context(), h, nil) // a shell has no place for the error
		for _, offer := range offers {
			names = append(names, offer.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
