package peering

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/work"
)

// fromSecret loads an offer's kubeconfig, and reads its Secret only when that has changed.
func fromSecret(h *home.Cluster, offerName string, trusted bool) cluster.Loader {
	var (
		read       string // the Secret, key and version behind the results below
		kubeconfig cluster.Kubeconfig
		problem    = errors.New("the offer names no kubeconfig Secret")
	)
	return func(ctx context.Context) (cluster.Kubeconfig, error) {
		offer := h.Offer(offerName)
		if offer == nil || offer.Spec.KubeconfigSecret == nil {
			return kubeconfig, problem
		}
		// A failed read says nothing of the kubeconfig, and must not make a healthy node NotReady.
		if !work.Retry(ctx, "secrets", h.Secrets().Wait) {
			return cluster.Kubeconfig{}, ctx.Err()
		}
		ref := offer.Spec.KubeconfigSecret
		stamp := h.Secrets().Get(h.Namespace, ref.Name)
		if stamp == nil {
			return cluster.Kubeconfig{}, fmt.Errorf("there is no Secret %s/%s; create it with the remote kubeconfig under the key %q", h.Namespace, ref.Name, ref.Key)
		}
		if version := fmt.Sprint(*ref, stamp.GetResourceVersion()); version != read {
			var data map[string][]byte
			if !work.Retry(ctx, "reading the kubeconfig Secret", func(ctx context.Context) error {
				secret, err := h.CoreV1().Secrets(h.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
				if err == nil {
					data = secret.Data
				}
				return cluster.IgnoreNotFound(err)
			}) {
				return cluster.Kubeconfig{}, ctx.Err()
			}
			if kubeconfig, problem = cluster.Parse(data[ref.Key], trusted); data[ref.Key] == nil {
				problem = fmt.Errorf("the Secret %s/%s has no key %q; put the remote kubeconfig there", h.Namespace, ref.Name, ref.Key)
			} else if problem != nil {
				problem = fmt.Errorf("the kubeconfig in Secret %s/%s is refused: %w", h.Namespace, ref.Name, problem)
			}
			read = version
		}
		return kubeconfig, problem
	}
}

// unusable stands in for a kubeconfig that cannot be loaded, so that the cause shows wherever an outage's would.
func unusable(cause error) cluster.Kubeconfig {
	return cluster.Kubeconfig{Config: &rest.Config{Host: "https://remote.invalid", Transport: failing{cause}}}
}

type failing struct{ cause error }

func (f failing) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, &cluster.Fault{Reason: cluster.BadKubeconfig, Message: f.cause.Error()}
}

// awaitKubeconfig keeps working credentials until the new ones have shown that they lead to the same cluster.
func (s *session) awaitKubeconfig(ctx context.Context) error {
	next, changed := s.Remote.AwaitChange(ctx, s.kubeconfig, func(ctx context.Context, connection *cluster.Connection) error {
		err := s.remote.Verify(ctx, connection)
		if fault := connection.Diagnose(err); fault != nil && fault.Reason != cluster.WrongCluster && s.remote.Health.Get() != nil {
			return nil //nolint:nilerr // no worse than the old ones, and their fault is the one worth showing
		}
		return err
	}, &s.refused)
	if !changed {
		return nil
	}
	klog.FromContext(ctx).Info("The remote kubeconfig has changed")
	s.kubeconfig = next
	return errRestart
}
