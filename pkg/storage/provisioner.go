package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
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
	claims := p.remote.CoreV1().PersistentVolumeClaims(n.Name)
	stored := record{peering: peering, namespace: n.Name, claim: remoteName(claim)}
	if name, borrowed := claim.Annotations[v1alpha1.AnnotationRemoteClaim]; !borrowed {
		if _, err = claims.Create(ctx, remoteClaim(claim, n, offer.Spec.StorageClassMap[class.Name]), metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
			_, err = p.own(ctx, stored, claim.UID)
		}
	} else if stored.claim, stored.borrowed = name, true; len(validation.IsDNS1123Subdomain(name)) > 0 {
		err = fmt.Errorf("%s is %q, which cannot name a claim", v1alpha1.AnnotationRemoteClaim, name)
	} else {
		_, err = claims.Get(ctx, name, metav1.GetOptions{})
	}
	if err != nil {
		return fmt.Errorf("remote namespace %s: %w", n.Name, err)
	}
	volume, err := h.CoreV1().PersistentVolumes().Create(ctx, homeVolume(claim, stored, node.Name, class.ReclaimPolicy), metav1.CreateOptions{})
	if err == nil {
		h.Volumes().Put(volume)
	}
	return cluster.IgnoreExists(err)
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

func firstClaim(volume *corev1.PersistentVolume) types.UID {
	return types.UID(strings.TrimPrefix(volume.Spec.CSI.VolumeHandle, "peerlet-"))
}

// expand asks the remote for more, and reports the new size at home once the remote has it.
func (p *provisioner) expand(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	volume, wanted := p.home.Volumes().Get("", claim.Spec.VolumeName), claim.Spec.Resources.Requests.Storage()
	stored, _ := recordOf(volume)
	if stored.peering != p.remote.Origin.Peering || claim.Status.Phase != corev1.ClaimBound || wanted.Cmp(*claim.Status.Capacity.Storage()) <= 0 {
		return nil
	}
	if stored.borrowed {
		return errors.New("the remote claim is the lender's, so Peerlet does not resize it")
	}
	p.follow(claim.Namespace)
	twin, err := p.own(ctx, stored, firstClaim(volume))
	if err == nil && wanted.Cmp(*twin.Spec.Resources.Requests.Storage()) > 0 {
		twin.Spec.Resources.Requests[corev1.ResourceStorage] = *wanted
		twin, err = p.remote.CoreV1().PersistentVolumeClaims(stored.namespace).Update(ctx, twin, metav1.UpdateOptions{})
	}
	if err != nil || wanted.Cmp(*twin.Status.Capacity.Storage()) > 0 {
		return err
	}
	volume, claim = volume.DeepCopy(), claim.DeepCopy()
	volume.Spec.Capacity, claim.Status.Capacity = twin.Status.Capacity, twin.Status.Capacity
	if _, err := p.home.CoreV1().PersistentVolumes().Update(ctx, volume, metav1.UpdateOptions{}); err != nil {
		return err
	}
	_, err = p.home.CoreV1().PersistentVolumeClaims(claim.Namespace).UpdateStatus(ctx, claim, metav1.UpdateOptions{})
	return err
}

// follow has a namespace's claims looked at again when their remote ones change.
func (p *provisioner) follow(namespace string) {
	n := p.remote.Lookup(namespace)
	if _, known := p.followed.LoadOrStore(n, true); known || n == nil {
		return
	}
	n.Claims().Subscribe(p.lifetime, func(_, twin *corev1.PersistentVolumeClaim) {
		for _, claim := range p.home.Claims().In(namespace) {
			if stored, _ := recordOf(p.home.Volumes().Get("", claim.Spec.VolumeName)); twin != nil && stored.claim == twin.Name {
				p.queue.Add(types.NamespacedName{Namespace: namespace, Name: claim.Name})
			}
		}
	})
}

func condemned(volume *corev1.PersistentVolume) bool {
	return volume != nil && volume.Status.Phase == corev1.VolumeReleased && volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}

// reclaim is the only place where remote data is deleted, and it believes no cache.
func (p *provisioner) reclaim(ctx context.Context, volume *corev1.PersistentVolume) error {
	if !condemned(volume) {
		return nil
	}
	if err := p.remote.Usable(); err != nil {
		return err
	}
	volumes := p.home.CoreV1().PersistentVolumes()
	volume, err := volumes.Get(ctx, volume.Name, metav1.GetOptions{})
	if err != nil || !condemned(volume) {
		return cluster.IgnoreNotFound(err)
	}
	if stored, _ := recordOf(volume); !stored.borrowed {
		twin, err := p.own(ctx, stored, firstClaim(volume))
		if err == nil {
			err = p.remote.CoreV1().PersistentVolumeClaims(stored.namespace).Delete(ctx, stored.claim, *metav1.NewPreconditionDeleteOptions(string(twin.UID)))
		}
		if cluster.IgnoreNotFound(err) != nil && !errors.Is(err, errNotOurs) {
			p.home.Events().Event(volume, corev1.EventTypeWarning, "VolumeFailedDelete", cluster.OneLine(err))
			return err
		}
	}
	return cluster.IgnoreNotFound(volumes.Delete(ctx, volume.Name, *metav1.NewPreconditionDeleteOptions(string(volume.UID))))
}
