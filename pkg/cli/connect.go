package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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

// loadRemote is the same for the remote kubeconfig, and also settles the node's name.
func (o *options) loadRemote(context.Context) (cluster.Kubeconfig, error) {
	if o.remote == "" && o.remoteContext == "" {
		return cluster.Kubeconfig{}, errors.New("--remote is empty; give the path of the remote cluster's kubeconfig")
	}
	kubeconfig, err := cluster.Load(o.remote, o.remoteContext)
	if err != nil {
		return kubeconfig, fmt.Errorf("remote kubeconfig: %w", err)
	}
	if o.remoteContext == "" || o.nodeName == "" {
		o.remoteContext = kubeconfig.Context
		if o.nodeName = cmp.Or(o.nodeName, nameFromContext(kubeconfig.Context)); o.nodeName == "" {
			return kubeconfig, fmt.Errorf("context %q makes no name for a node; give --node-name", kubeconfig.Context)
		}
	}
	return kubeconfig, nil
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
	if fault := h.Diagnose(err); fault != nil && fault.Reason == cluster.Unreachable {
		return nil, "", fmt.Errorf("home cluster: %w; check that it runs, and that --home and --home-context name it", fault)
	} else if fault != nil {
		return nil, "", fmt.Errorf("home cluster: %w", fault)
	}
	return h, id, nil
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
