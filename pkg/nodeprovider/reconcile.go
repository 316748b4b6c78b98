package nodeprovider

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// recheck is how soon to look again at what sends no event: remote pods going, and a status write that failed.
const recheck = 500 * time.Millisecond

// reconcile brings the node in line with the facts. What it starts lasts as long as lifetime.
func (p *LiqoNodeProvider) reconcile(ctx, lifetime context.Context) error {
	if period := p.config.InformerResyncPeriod; period > 0 {
		p.loop.WakeAfter(period)
	}
	want, current := p.refresh()
	if current == nil && p.gone.Load() {
		return nil
	}
	// The spec goes first, so that the node is never Ready without its taints.
	current, err := p.writeSpec(ctx, want, current)
	if err != nil {
		return err
	}
	if want.Spec.Unschedulable && !p.evicting {
		p.evicting = true
		go p.evict(lifetime)
	}
	p.publish(want, current)
	return nil
}

func (p *LiqoNodeProvider) writeSpec(ctx context.Context, want, current *corev1.Node) (node *corev1.Node, err error) {
	h := p.config.Home
	nodes := h.CoreV1().Nodes()
	if current == nil {
		current, err = nodes.Create(ctx, successor(p.last.Load(), want), metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			current, err = nodes.Get(ctx, want.Name, metav1.GetOptions{})
		}
		if err != nil {
			return nil, err
		}
	}
	if err := h.CheckOwns(current, p.config.peering()); err != nil {
		return nil, err
	}
	if node = withSpec(current, want); !equality.Semantic.DeepEqual(node, current) {
		if node, err = nodes.Update(ctx, node, metav1.UpdateOptions{}); err != nil {
			return nil, err
		}
	}
	h.Nodes().Put(node)
	return node, nil
}

// publish hands the node to NodeController if it has changed, or if the cluster does not show it.
func (p *LiqoNodeProvider) publish(want, current *corev1.Node) {
	want = want.DeepCopy()
	want.UID = current.UID // NodeController must learn of a new node, which its lease has to name as owner
	// Checking both ways finds what we no longer want, too.
	changed := p.published == nil || p.published.UID != want.UID || !shows(p.published, want) || !shows(want, p.published)
	if !changed && shows(current, want) {
		return
	}
	if wait := recheck - time.Since(p.publishedAt); !changed && wait > 0 {
		p.loop.WakeAfter(wait) // the last write may be on its way
		return
	}
	p.published, p.publishedAt = want, time.Now()
	p.loop.WakeAfter(recheck)
	p.mu.Lock()
	notify := p.notify
	p.mu.Unlock()
	if notify != nil {
		notify(want.DeepCopy())
	}
}
