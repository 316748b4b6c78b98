package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/work"
)

// provisioner makes, grows and deletes the volumes of one peering.
type provisioner struct {
	home   *home.Cluster
	remote *remote.Cluster
	// A key is a home claim, or with no namespace a home volume.
	queue    work.Queue[types.NamespacedName]
	lifetime context.Context
	followed sync.Map // of *remote.Namespace
}

// Run provisions until ctx ends.
func Run(ctx context.Context, h *home.Cluster, r *remote.Cluster) {
	p := &provisioner{home: h, remote: r, queue: work.NewQueue[types.NamespacedName](ctx, "storage"), lifetime: ctx}
	if !r.Discovered.Await(ctx, func(discovered bool) bool { return discovered }) || !work.Retry(ctx, "home storage", func(ctx context.Context) error {
		return live.Wait(ctx, h.Claims(), h.Volumes(), h.Classes(), h.Nodes(), h.Namespaces())
	}) {
		return
	}
	h.Claims().Subscribe(ctx, func(_, claim *corev1.PersistentVolumeClaim) {
		if claim != nil && claim.Annotations[volumehelpers.AnnStorageProvisioner] == v1alpha1.Provisioner {
			p.queue.Add(types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name})
		}
	})
	h.Volumes().Subscribe(ctx, func(_, volume *corev1.PersistentVolume) {
		if Peering(volume) == r.Origin.Peering {
			p.queue.Add(types.NamespacedName{Name: volume.Name})
		}
	})
	p.queue.Run(ctx, 8, p.reconcile)
}

func (p *provisioner) reconcile(ctx context.Context, key types.NamespacedName) error {
	if key.Namespace == "" {
		return p.reclaim(ctx, p.home.Volumes().Get("", key.Name))
	}
	claim := p.home.Claims().Get(key.Namespace, key.Name)
	if claim == nil || claim.DeletionTimestamp != nil {
		return nil
	}
	reason, step := "ProvisioningFailed", p.provision
	if claim.Spec.VolumeName != "" {
		reason, step = "VolumeResizeFailed", p.expand
	}
	err := step(ctx, claim)
	if err != nil && !apierrors.IsConflict(err) {
		p.home.Events().Event(claim, corev1.EventTypeWarning, reason, cluster.OneLine(err))
	}
	return err
}

// provision acts once the scheduler has chosen one of our nodes for the claim's first pod.
func (p *provisioner) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	h, peering := p.home, p.remote.Origin.Peering
	selected, offer := claim.Annotations[volumehelpers.AnnSelectedNode], h.Offer(peering)
	if selected == "" || offer == nil || h.Volumes().Get("", volumeName(claim)) != nil {
		return nil
	}
	node := h.Nodes().Get("", selected)
	if node == nil { // the cache may be behind that of the claims
		if found, err := h.CoreV1().Nodes().Get(ctx, selected, metav1.GetOptions{}); cluster.IgnoreNotFound(err) != nil {
			return err
		} else if err == nil && found.Labels[v1alpha1.LabelPeering] != "" {
			node = found
		}
	}
	if node == nil {
		// The scheduler would otherwise hold the claim's pods to that node for ever.
		claim = claim.DeepCopy()
		delete(claim.Annotations, volumehelpers.AnnSelectedNode)
		_, err := h.CoreV1().PersistentVolumeClaims(claim.Namespace).Update(ctx, claim, metav1.UpdateOptions{})
		return cmp.Or(err, fmt.Errorf("there is no virtual node %s, so the scheduler must choose again", selected))
	}
	if node.Labels[v1alpha1.LabelPeering] != peering {
		return nil
	}
	class := h.Classes().Get("", volumehelpers.GetPersistentVolumeClaimClass(claim))
	if class == nil {
		return errors.New("its storage class does not exist")
	}
	if field := unsupported(claim); field != "" {
		return fmt.Errorf("a remote volume cannot have a %s; make the claim without it", field)
	}
	if refusal := offer.Spec.Excludes(h.Namespaces().Get("", claim.Namespace)); refusal != "" {
		return errors.New(refusal)
	}
	if err := p.remote.Usable(); err != nil {
		return err
	}
	n, err := p.remote.Ensure(ctx, claim.Namespace)
	if err != nil {
		return err
	}
	stored, err := p.claimRemotely(ctx, claim, n, offer.Spec.StorageClassMap[class.Name])
	if err != nil {
		return fmt.Errorf("remote namespace %s: %w", n.Name, err)
	}
	volume, err := h.CoreV1().PersistentVolumes().Create(ctx, homeVolume(claim, stored, node.Name, class.ReclaimPolicy), metav1.CreateOptions{})
	if err == nil {
		h.Volumes().Put(volume)
	}
	return cluster.IgnoreExists(err)
}

// claimRemotely makes the remote claim, or finds the lender's that the home claim names.
func (p *provisioner) claimRemotely(ctx context.Context, claim *corev1.PersistentVolumeClaim, n *remote.Namespace, class string) (stored record, err error) {
	claims := p.remote.CoreV1().PersistentVolumeClaims(n.Name)
	stored = record{peering: p.remote.Origin.Peering, namespace: n.Name}
	switch stored.claim, stored.borrowed = claim.Annotations[v1alpha1.AnnotationRemoteClaim]; {
	case !stored.borrowed:
		stored.claim = remoteName(claim)
		if _, err = claims.Create(ctx, remoteClaim(claim, n, class), metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
			_, err = p.own(ctx, stored, claim.UID)
		}
	case len(validation.IsDNS1123Subdomain(stored.claim)) > 0:
		err = fmt.Errorf("%s is %q, which cannot name a claim", v1alpha1.AnnotationRemoteClaim, stored.claim)
	default:
		_, err = claims.Get(ctx, stored.claim, metav1.GetOptions{})
	}
	return stored, err
}

var errNotOurs = errors.New("the remote claim is not the one that was made for this volume")

// own reads a remote claim that we made. The UID is that of the home claim that it was first made for.
func (p *provisioner) own(ctx context.Context, stored record, uid types.UID) (*corev1.PersistentVolumeClaim, error) {
	twin, err := p.remote.CoreV1().PersistentVolumeClaims(stored.namespace).Get(ctx, stored.claim, metav1.GetOptions{})
	if err == nil && (twin.Labels[v1alpha1.LabelOrigin] != p.remote.Origin.ID() || twin.Annotations[v1alpha1.AnnotationHomeUID] != string(uid)) {
		return nil, errNotOurs
	}
	return twin, err
}
