package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/peering"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/report"
	"peerlet.dev/peerlet/pkg/work"
)

type unpeering struct {
	*options
	all, stored, yes, dryRun, force bool
	timeout                         time.Duration

	h       *home.Cluster
	homeID  string
	watcher *report.Watcher
}

func (o *options) unpeerCommand() *cobra.Command {
	u := &unpeering{options: o}
	command := &cobra.Command{
		Use:   "unpeer NAME...",
		Short: "Drain a virtual node and remove its peering",
		Long: `Evicts the node's pods within their disruption budgets, removes what Peerlet made remotely, and deletes the node.
The process that serves the peer does the work, so a withdrawal goes on if this command is interrupted.`,
		Example: `  virtual-kubelet unpeer spare --dry-run
  virtual-kubelet unpeer spare
  virtual-kubelet unpeer spare --force --yes   # the remote cluster is gone for good`,
		ValidArgsFunction: o.completePeers,
		RunE: func(command *cobra.Command, names []string) error {
			if (u.all || u.stored) == (len(names) > 0) {
				return errors.New("name the peers to remove, or give --all; `virtual-kubelet status` lists them")
			}
			return u.run(command.Context(), names)
		},
	}
	flags := command.Flags()
	flags.BoolVar(&u.all, "all", false, "remove every peer")
	flags.BoolVar(&u.stored, "all-stored", false, "remove every peer whose kubeconfig is in a Secret")
	flags.BoolVarP(&u.yes, "yes", "y", false, "do not ask, even if pods are running")
	flags.BoolVar(&u.dryRun, "dry-run", false, "say what would happen, and change nothing")
	flags.BoolVar(&u.force, "force", false, "if the remote cannot be cleaned, or at the timeout, remove the peer at home only; its pods may run on there")
	flags.DurationVar(&u.timeout, "timeout", 5*time.Minute, "how long to wait for each withdrawal")
	return command
}

func (u *unpeering) run(ctx context.Context, names []string) (err error) {
	if u.h, u.homeID, err = u.connectHome(ctx); err != nil {
		return err
	}
	offers, err := listOffers(ctx, u.h, nil)
	if err != nil {
		return err
	}
	for _, offer := range offers {
		if u.all || u.stored && offer.Spec.KubeconfigSecret != nil {
			names = append(names, offer.Name)
		}
	}
	u.watcher = report.Watch(ctx, u.h)
	var errs []error
	for _, name := range names {
		if i := slices.IndexFunc(offers, func(offer v1alpha1.ResourceOffer) bool { return offer.Name == name }); i >= 0 {
			errs = append(errs, u.unpeer(ctx, &offers[i]))
			continue
		}
		fmt.Fprintf(u.stderr, "There is no peer %s in namespace %s; `virtual-kubelet status` lists those that there are.\n", quote(name), u.namespace)
		if u.force && !u.dryRun {
			errs = append(errs, peering.Abandon(ctx, u.h, name)) // an earlier run may have been interrupted
		}
	}
	return errors.Join(errs...)
}

func (u *unpeering) unpeer(ctx context.Context, offer *v1alpha1.ResourceOffer) error {
	peer, err := u.watcher.Peer(ctx, offer.Name)
	if err != nil || peer == nil {
		return err
	}
	if u.dryRun {
		fmt.Fprintf(u.stdout, "Would evict %d pods, clean these remote namespaces: [%s], and delete the nodes and the offer of peer %s.\n",
			peer.Pods, strings.Join(slices.Sorted(maps.Values(offer.Status.Namespaces)), " "), offer.Name)
		u.listPods(offer.Name)
		return nil
	}
	if peer.Pods > 0 && !u.yes && (u.force || !offer.Withdrawing(time.Now())) {
		fmt.Fprintf(u.stderr, "Peer %s has %d pods, which will be stopped. Go on? [y/N] ", offer.Name, peer.Pods)
		if !u.confirmed(ctx) {
			return errors.New("nothing was changed; answer y, or give --yes")
		}
	}
	// The offer's last state says what was left, and goes with the offer.
	var last live.Value[*v1alpha1.ResourceOffer]
	last.Set(offer) // it may have gone while the question waited
	u.h.Offers().Follow(ctx, offer.Name, func(old, current *v1alpha1.ResourceOffer) { last.Set(live.Either(old, current)) })
	if err := u.h.API.Offers.Delete(ctx, offer.Name, *metav1.NewPreconditionDeleteOptions(string(offer.UID))); cluster.IgnoreNotFound(err) != nil {
		return explain(err)
	}
	obstacle, err := u.await(ctx, offer.Name)
	switch {
	case err != nil:
		return err
	case obstacle == "":
		fmt.Fprintf(u.stdout, "Removed peer %s.\n", offer.Name)
		if done := meta.FindStatusCondition(last.Get().Status.Conditions, v1alpha1.OfferWithdrawn); done != nil {
			fmt.Fprintf(u.stdout, "Remote cluster: %s.\n", done.Message)
		}
		return nil
	case !u.force:
		return fmt.Errorf("peer %s is still there after %s: %s. The withdrawal goes on; run this again to wait, or with --force to leave the remote as it is", offer.Name, u.timeout, obstacle)
	}
	return u.abandon(ctx, last.Get(), obstacle)
}

func (u *unpeering) confirmed(ctx context.Context) bool {
	answers := make(chan string, 1)
	go func() {
		var answer string
		_, _ = fmt.Fscanln(u.stdin, &answer) // no answer is no
		answers <- strings.ToLower(answer)
	}()
	select {
	case answer := <-answers:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		return false
	}
}

// await waits for the offer to go, and otherwise returns what holds it.
func (u *unpeering) await(ctx context.Context, name string) (obstacle string, err error) {
	waiting, terminating := progress{to: u.stderr}, func(pod report.Stuck) bool { return pod.Reason == "Terminating" }
	for deadline := time.Now().Add(u.timeout); ; {
		peer, err := u.watcher.Peer(ctx, name)
		if err != nil || peer == nil {
			return "", err
		}
		switch obstacle = "cleaning the remote cluster"; {
		case peer.Unreachable:
			obstacle = peer.Message
		case slices.ContainsFunc(peer.Stuck, terminating):
			pod := peer.Stuck[slices.IndexFunc(peer.Stuck, terminating)]
			obstacle = fmt.Sprintf("%d pods are left, among them %s/%s: %s", peer.Pods, pod.Namespace, pod.Name, pod.Message)
		case peer.Pods > 0:
			obstacle = fmt.Sprintf("%d pods are left, which are stopping or held by a disruption budget", peer.Pods)
		}
		waiting.say("Withdrawing " + name + ": " + obstacle)
		if u.force && peer.Unreachable || time.Now().After(deadline) {
			return obstacle, nil
		}
		if !work.Sleep(ctx, 250*time.Millisecond) {
			return "", ctx.Err()
		}
	}
}

func (u *unpeering) abandon(ctx context.Context, offer *v1alpha1.ResourceOffer, obstacle string) error {
	// The list comes first: the offer is the only record of it.
	fmt.Fprintf(u.stdout, "Removing peer %s at home only, because %s.\n", offer.Name, plain(obstacle))
	if len(offer.Status.Namespaces) == 0 && !offer.Status.TunnelParts {
		fmt.Fprintln(u.stdout, "Nothing is left in the remote cluster.")
	} else {
		fmt.Fprintln(u.stdout, "These may be left in the remote cluster, and pods may still run there:")
		u.listPods(offer.Name)
		origin := remote.Origin{HomeID: u.homeID, Peering: offer.Name}
		for _, namespace := range slices.Sorted(maps.Values(offer.Status.Namespaces)) {
			fmt.Fprintf(u.stdout, "  namespace %s; to clean it there: kubectl --namespace %[1]s delete pods,services,secrets,configmaps,ingresses,networkpolicies,endpointslices --selector %s=%s\n",
				namespace, v1alpha1.LabelOrigin, origin.ID())
		}
		if offer.Status.TunnelParts {
			fmt.Fprintf(u.stdout, "  the tunnel's parts; to remove them there: kubectl --namespace %s delete daemonsets,deployments,services,secrets --selector %s=%s\n",
				remote.TunnelNamespace(u.homeID), v1alpha1.LabelOrigin, origin.ID())
			fmt.Fprintf(u.stdout, "  and with this home's last tunnel: kubectl delete namespace/%s priorityclass/%[1]s clusterrole/peerlet:%[1]s clusterrolebinding/peerlet:%[1]s\n",
				remote.TunnelNamespace(u.homeID))
		}
	}
	return explain(peering.Abandon(ctx, u.h, offer.Name))
}

func (u *unpeering) listPods(node string) {
	for _, pod := range u.watcher.Pods(node) {
		fmt.Fprintf(u.stdout, "  pod %s/%s\n", pod.Namespace, pod.Name)
	}
}
