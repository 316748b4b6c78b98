package capacity

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/remote"
)

// termsPeriod is how often narrow credentials are asked what they may do. No watch tells when a lender changes that.
const termsPeriod = 30 * time.Second

// probe finds what the credentials allow, and starts or stops the watch of nodes to match.
func (w *Watcher) probe(ctx context.Context) error {
	first := w.probed.IsZero()
	if !first && (w.terms == nil && w.nodes != nil || time.Since(w.probed) < termsPeriod) {
		return nil
	}
	terms, err := remote.ReadTerms(ctx, w.remote.Connection, w.remote.Origin.HomeID)
	if err != nil {
		return err
	}
	if first {
		missing, err := w.remote.Missing(ctx, cluster.Right{Verbs: "create", Resource: "namespaces"})
		if err != nil {
			return err
		}
		w.confined = len(missing) > 0
	}
	core, one := w.remote.CoreV1(), metav1.ListOptions{Limit: 1}
	if _, err = core.Nodes().List(ctx, one); err == nil {
		_, err = core.Pods("").List(ctx, one)
	}
	switch denied := apierrors.IsForbidden(err); {
	case denied && (first || w.nodes != nil):
		klog.FromContext(ctx).Info("The remote's nodes or pods cannot be read, so capacity comes from quotas", "cause", err)
		w.forgetNodes()
	case err != nil && !denied:
		return err
	case err == nil && w.nodes == nil:
		w.watchNodes()
	}
	w.terms, w.probed = terms, time.Now()
	return nil
}

// Terms returns what the remote is known to ask of pods, as of the last call of Facts.
func (w *Watcher) Terms(spec *v1alpha1.ResourceOfferSpec) v1alpha1.Terms {
	terms, homes, required := v1alpha1.Terms{PodSecurity: w.terms.Level(spec.PodSecurity)}, sets.KeySet(spec.NamespaceMap), sets.Set[string]{}
	require := func(quota corev1.ResourceList) {
		for key := range quota {
			name := string(key)
			if !strings.Contains(name, ".") {
				name = corev1.DefaultResourceRequestsPrefix + name
			}
			if slices.Contains([]string{"requests.cpu", "requests.memory", "limits.cpu", "limits.memory"}, name) {
				required.Insert(name)
			}
		}
	}
	confined := w.confined
	if w.terms != nil {
		require(w.terms.Quota)
		homes.Insert(w.terms.Namespaces...)
		confined = len(w.terms.Namespaces) > 0
	}
	for _, q := range w.quotas {
		for _, object := range q.unscoped() {
			require(object.Spec.Hard)
		}
	}
	if terms.Required = sets.List(required); confined {
		terms.Namespaces = sets.List(homes)
	}
	return terms
}
