package capacity

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
)

// churn is how long changes of other tenants' pods are gathered, since each would cost two writes at home.
const churn = 700 * time.Millisecond

// Watcher follows the facts of one remote cluster. Its methods are for one goroutine.
type Watcher struct {
	lifetime context.Context
	remote   *remote.Cluster
	wake     func(after time.Duration)

	probed    time.Time
	confined  bool // to namespaces that others have made
	stopNodes context.CancelFunc
	terms     *remote.Terms
	nodes     *live.Cache[*corev1.Node] // nil where nodes or pods cannot be read
	tenants   *tenants
	quotas    map[string]quota // by remote namespace
}

type quota struct {
	objects *live.Cache[*corev1.ResourceQuota]
	tenants *tenants
	stop    context.CancelFunc
}

// unscoped returns the quotas that bind every pod of the namespace.
func (q quota) unscoped() []*corev1.ResourceQuota {
	return slices.DeleteFunc(q.objects.All(), func(o *corev1.ResourceQuota) bool { return len(o.Spec.Scopes) > 0 || o.Spec.ScopeSelector != nil })
}

// NewWatcher returns a watcher that calls wake when the facts may have changed, until ctx ends.
func NewWatcher(ctx context.Context, r *remote.Cluster, wake func(after time.Duration)) *Watcher {
	return &Watcher{lifetime: ctx, remote: r, wake: wake, quotas: map[string]quota{}}
}

// Facts returns what the offer needs, and starts the watches for that at first use.
func (w *Watcher) Facts(ctx context.Context, spec *v1alpha1.ResourceOfferSpec) (Facts, error) {
	if err := w.probe(ctx); err != nil {
		return Facts{}, err
	}
	if w.terms != nil || w.nodes == nil {
		w.wake(termsPeriod)
	}
	facts := Facts{NodesKnown: w.nodes != nil}
	if facts.NodesKnown {
		if err := live.Wait(ctx, w.nodes, w.tenants.pods); err != nil {
			return Facts{}, err
		}
		facts.Nodes, facts.Requested = w.nodes.All(), w.tenants.byNode()
	}
	namespaces := w.lent(spec)
	for name, q := range w.quotas {
		if !namespaces.Has(name) {
			q.stop()
			delete(w.quotas, name)
		}
	}
	if facts.NodesKnown && !spec.Autoscaled {
		return facts, nil
	}
	if w.terms != nil && len(w.terms.Namespaces) == 0 {
		// Each new namespace would bring more, but one namespace's worth is all that a workload can count on.
		facts.Quotas = append(facts.Quotas, Requests(w.terms.Quota))
		return facts, nil
	}
	for name := range namespaces {
		left, err := w.quotaLeft(ctx, name)
		if err != nil && !apierrors.IsForbidden(err) {
			return Facts{}, err
		}
		facts.Quotas = append(facts.Quotas, left)
	}
	return facts, nil
}

// lent returns the remote namespaces that the offer or the grant names.
func (w *Watcher) lent(spec *v1alpha1.ResourceOfferSpec) sets.Set[string] {
	namespaces := sets.Set[string]{}
	for _, name := range spec.NamespaceMap {
		namespaces.Insert(string(name))
	}
	if w.terms != nil {
		namespaces.Insert(w.terms.Namespaces...)
	}
	return namespaces
}

func (w *Watcher) forgetNodes() {
	if w.nodes != nil {
		w.stopNodes()
		w.nodes, w.tenants = nil, nil
	}
}

func (w *Watcher) watchNodes() {
	ctx, stop := context.WithCancel(w.lifetime)
	w.tenants, w.nodes, w.stopNodes = w.watchTenants(ctx, ""), live.Watch(ctx, w.remote.CoreV1().Nodes(), live.Filter{}, trimNode), stop
	w.nodes.Subscribe(ctx, func(old, current *corev1.Node) {
		same := equality.Semantic.DeepEqual
		if old == nil || current == nil || !same(old.Labels, current.Labels) || !same(old.Spec, current.Spec) || !same(old.Status, current.Status) {
			w.wake(churn / 10)
		}
	})
}

func trimNode(node *corev1.Node) {
	node.Annotations = nil
	for i, c := range node.Status.Conditions {
		node.Status.Conditions[i] = corev1.NodeCondition{Type: c.Type, Status: c.Status}
	}
	node.Status = corev1.NodeStatus{Allocatable: node.Status.Allocatable, Conditions: node.Status.Conditions}
}

// quotaLeft subtracts other tenants' pods from a namespace's quotas. A quota's own count of use includes our pods.
func (w *Watcher) quotaLeft(ctx context.Context, namespace string) (corev1.ResourceList, error) {
	q, ok := w.quotas[namespace]
	if !ok {
		ctx, stop := context.WithCancel(w.lifetime)
		q = quota{live.Watch[*corev1.ResourceQuota](ctx, w.remote.CoreV1().ResourceQuotas(namespace), live.Filter{}), w.watchTenants(ctx, namespace), stop}
		q.objects.Subscribe(ctx, func(_, _ *corev1.ResourceQuota) { w.wake(churn) })
		w.quotas[namespace] = q
	}
	if err := live.Wait(ctx, q.objects, q.tenants.pods); err != nil {
		return nil, err
	}
	hard, taken := corev1.ResourceList{}, corev1.ResourceList{}
	for _, object := range q.unscoped() {
		tighten(hard, Requests(object.Spec.Hard))
	}
	for _, requests := range q.tenants.byNode() {
		Add(taken, requests)
	}
	return less(hard, taken), nil
}

// Ours returns what our unfinished pods request of each remote node.
func (w *Watcher) Ours() map[string]corev1.ResourceList {
	sums := &tenants{sums: map[string]map[corev1.ResourceName]int64{}}
	for _, n := range w.remote.Namespaces() {
		for _, pod := range n.Pods.All() {
			if !remote.Ended(pod) {
				sums.count(summarise(pod), +1)
			}
		}
	}
	return sums.byNode()
}
