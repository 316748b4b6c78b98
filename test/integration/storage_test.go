package integration

import (
	"net/http"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/test/kit"
)

type pvc = corev1.PersistentVolumeClaim

// claim is a home claim. Its methods play the scheduler and the volume controllers.
type claim struct {
	handle[*pvc]
	peer   *peer
	volume handle[*corev1.PersistentVolume]
}

func sized(amount string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(amount)}
}

func claimOf(name, class string) *pvc {
	return &pvc{ObjectMeta: named(name), Spec: corev1.PersistentVolumeClaimSpec{
		StorageClassName: &class, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, Resources: corev1.VolumeResourceRequirements{Requests: sized("1Gi")},
	}}
}

func mounting(name string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}}}
	}
}

func borrowing(name string) func(*pvc) {
	return func(c *pvc) { c.Annotations = map[string]string{v1alpha1.AnnotationRemoteClaim: name} }
}

func (p *peer) newClaim(name, class string, changes ...func(*pvc)) claim {
	o := claimOf(name, class)
	for _, change := range changes {
		change(o)
	}
	made := create(p.home.CoreV1().PersistentVolumeClaims(p.namespace), o)
	return claim{made, p, object(p.home.CoreV1().PersistentVolumes(), "peerlet-"+string(made.await().UID))}
}

// stored returns a bound claim of the class peerlet.
func (p *peer) stored(name string) claim {
	GinkgoHelper()
	return p.newClaim(name, v1alpha1.StorageClass).schedule(p.node).bind()
}

func (c claim) schedule(node handle[*corev1.Node]) claim {
	c.change(func(o *pvc) {
		metav1.SetMetaDataAnnotation(&o.ObjectMeta, volumehelpers.AnnSelectedNode, node.name)
		metav1.SetMetaDataAnnotation(&o.ObjectMeta, volumehelpers.AnnStorageProvisioner, v1alpha1.Provisioner)
	})
	return c
}

func haveRoom(amount string) func(*pvc) {
	return func(o *pvc) { o.Status.Phase, o.Status.Capacity = corev1.ClaimBound, sized(amount) }
}

func (c claim) bind() claim {
	GinkgoHelper()
	c.volume.await()
	c.change(func(o *pvc) { o.Spec.VolumeName = c.volume.name })
	c.changeStatus(haveRoom("1Gi"))
	return c
}

func (c claim) twin() handle[*pvc] {
	stored := c.volume.await().Spec.CSI.VolumeAttributes
	return object(c.peer.remote.CoreV1().PersistentVolumeClaims(stored["namespace"]), stored["claim"])
}

// erase deletes a claim, and lifts its protection.
func erase(c handle[*pvc]) {
	c.delete()
	c.change(func(o *pvc) { o.Finalizers = nil })
}

func (c claim) release() {
	erase(c.handle)
	c.volume.changeStatus(func(v *corev1.PersistentVolume) { v.Status.Phase = corev1.VolumeReleased })
}

func (c claim) grow(amount string) {
	c.change(func(o *pvc) { o.Spec.Resources.Requests = sized(amount) })
}

func (c claim) awaitWarning(text string) {
	GinkgoHelper()
	Eventually(c.peer.home.CoreV1().Events(c.peer.namespace).List).WithArguments(ctx, metav1.ListOptions{FieldSelector: "involvedObject.name=" + c.name}).
		Should(HaveField("Items", ContainElement(HaveField("Message", ContainSubstring(text)))))
}

// claimName returns the remote claim that the pod's copy mounts.
func (p pod) claimName() string {
	GinkgoHelper()
	return p.twin().await().Spec.Volumes[0].PersistentVolumeClaim.ClaimName
}

var _ = Describe("Storage", func() {
	It("is a remote claim of the mapped class from first use, which grows, and goes with the home claim", func() {
		fast := create(remoteCluster.StorageV1().StorageClasses(), &storagev1.StorageClass{ObjectMeta: named(unique("fast")), Provisioner: "example.com/disks", AllowVolumeExpansion: new(true)})
		p := served(func(spec *v1alpha1.ResourceOfferSpec) {
			spec.StorageClassMap = map[string]string{v1alpha1.StorageClass: fast.name}
		})
		unused, data := p.newClaim("unused", v1alpha1.StorageClass), p.stored("data")
		twin := data.twin()
		Expect(twin.get()).To(HaveField("Spec.StorageClassName", HaveValue(Equal(fast.name))))
		Expect(p.run("db", mounting("data")).claimName()).To(Equal(twin.name))
		Expect(unused.volume.exists()).To(BeFalse())

		twin.changeStatus(haveRoom("1Gi"))
		data.grow("2Gi")
		twin.await(HaveField("Spec.Resources.Requests", Equal(sized("2Gi"))))
		Expect(data.get()).To(HaveField("Status.Capacity", Equal(sized("1Gi"))))
		twin.changeStatus(haveRoom("3Gi"))
		data.await(HaveField("Status.Capacity", Equal(sized("3Gi"))))
		data.volume.await(HaveField("Spec.Capacity", Equal(sized("3Gi"))))

		data.release()
		twin.await(beDeleting())
		data.volume.await(beDeleting())
	})

	It("shows the remote's refusal to grow", func() {
		data := served().stored("data")
		data.twin().changeStatus(haveRoom("1Gi"))
		data.grow("2Gi")
		data.awaitWarning("must support resize")
	})

	It("keeps later pods in the group of the first", func() {
		p, a, b := zoned()
		p.start()
		p.awaitNodes(a, b)
		volume := p.newClaim("data", v1alpha1.StorageClass).schedule(b).volume.await()
		Expect(volumehelpers.CheckNodeAffinity(volume, b.await().Labels)).To(Succeed())
		Expect(volumehelpers.CheckNodeAffinity(volume, a.await().Labels)).NotTo(Succeed())
	})

	It("is left to the scheduler again if the chosen node goes before it is made", func() {
		p, a, b := zoned()
		p.toRemote.on("^POST .*/persistentvolumeclaims", refuse(http.StatusServiceUnavailable))
		p.start()
		p.awaitNodes(a, b)
		data := p.newClaim("data", v1alpha1.StorageClass).schedule(a)
		data.awaitWarning("remote namespace")
		p.worker.change(labelled(zone, "b"))
		data.await(HaveField("Annotations", Not(HaveKey(volumehelpers.AnnSelectedNode))))
		p.toRemote.mend()
		data.schedule(b).bind()
	})

	It("keeps its node, though another peering has not heard of that yet", func() {
		other := offered()
		other.toHome.on(`^GET /api/v1/nodes\?.*watch=true`, mute)
		other.serve()
		other.stored("data")
		p := offered()
		p.serve().stop()
		Consistently(p.newClaim("data", v1alpha1.StorageClass).schedule(p.node).get).Should(HaveField("Annotations", HaveKey(volumehelpers.AnnSelectedNode)))
	})

	It("never writes to a claim that it borrows, and waits for one that is not there", func() {
		p := served()
		p.catchUp()
		input := p.newClaim("input", v1alpha1.StorageClass, borrowing("data-set")).schedule(p.node)
		writes := p.toRemote.sent(`^(POST|PUT|PATCH|DELETE) .*/persistentvolumeclaims`)
		input.awaitWarning(`"data-set" not found`)
		create(p.remote.CoreV1().PersistentVolumeClaims(p.namespace), claimOf("data-set", ""))
		input.bind()
		Expect(p.run("reader", mounting("input")).claimName()).To(Equal("data-set"))
		input.grow("2Gi")
		input.awaitWarning("the lender's")
		input.release()
		input.volume.await(beDeleting())
		Expect(writes()).To(BeEmpty())
	})

	It("keeps the data under Retain, and gives it to no namesake", func() {
		p := served()
		keeping := create(p.home.StorageV1().StorageClasses(), &storagev1.StorageClass{
			ObjectMeta: named(unique("keep")), Provisioner: v1alpha1.Provisioner, ReclaimPolicy: new(corev1.PersistentVolumeReclaimRetain),
		})
		old := p.newClaim("data", keeping.name).schedule(p.node).bind()
		old.release()
		Expect(p.stored("data").twin().name).NotTo(Equal(old.twin().name))
		Consistently(old.twin().get).ShouldNot(beDeleting())
		Expect(old.volume.get()).NotTo(beDeleting())
	})

	It("outlasts a drain, an orphan's collection, a new map and a withdrawal, and is found by the next peering", func() {
		p := offered()
		newNamespace(p.remote, p.namespace) // a suffixed namespace is one that a withdrawal would delete
		first, deletes := p.serve(), p.toRemote.sent(`^DELETE .*/(persistentvolumeclaims.*|namespaces/[^/]*)$`)
		twin, scratch := p.stored("data").twin(), p.stored("scratch")
		place := twin.await().Namespace

		drained := p.run("drained", mounting("data"))
		p.node.change(cordon(true))
		evict(p.home, p.namespace, drained.name)
		drained.terminate()
		orphan := p.run("orphan", mounting("data"))
		orphan.forceDelete()
		orphan.terminate()

		restarts := p.toRemote.sent(`^GET .*/persistentvolumeclaims\?.*limit=1`)
		p.changeOffer(mapping(p.namespace, unique("elsewhere")))
		Eventually(restarts).ShouldNot(BeEmpty())
		remapped := p.run("remapped", mounting("data"))
		Expect(remapped.place()).To(Equal(place))

		p.offer.delete()
		remapped.terminate()
		p.offer.awaitGone()
		first.stop()
		Expect(deletes()).To(BeEmpty())

		scratch.release()
		p.withOffer().serve()
		again := p.run("again", mounting("data"))
		Expect([]string{again.place(), again.claimName()}).To(Equal([]string{place, twin.name}))
		scratch.twin().await(beDeleting())
		Expect(twin.get()).NotTo(beDeleting())
	})

	It("lets a namespace move once its last volume has gone", func() {
		p, lent := served(), newNamespace(remoteCluster, unique("lent"))
		data := p.stored("data")
		restarts := p.toRemote.sent(`^GET .*/persistentvolumeclaims\?.*limit=1`)
		p.changeOffer(mapping(p.namespace, lent))
		Eventually(restarts).ShouldNot(BeEmpty())
		data.release()
		data.twin().await(beDeleting())
		data.twin().change(func(o *pvc) { o.Finalizers = nil })
		object(p.remote.CoreV1().ConfigMaps(p.namespace), remote.Anchor).awaitGone()
		Expect(p.run("later").place()).To(Equal(lent))
	})

	It("lets a namespace move if its last volume goes before the claims are watched", func() {
		p, lent, answer := served(), newNamespace(remoteCluster, unique("lent")), make(chan struct{})
		twin := p.stored("data").twin()
		p.awaitQuiet()
		const lists = `^GET .*/persistentvolumeclaims` + firstLists
		asked := p.toRemote.sent(lists)
		p.toRemote.on(lists, hold(answer))
		p.changeOffer(mapping(p.namespace, lent))
		Eventually(asked).ShouldNot(BeEmpty())
		erase(twin)
		close(answer)
		object(p.remote.CoreV1().ConfigMaps(p.namespace), remote.Anchor).awaitGone()
	})

	It("makes no empty claim in place of one that is gone, and deletes no stranger's of that name", func() {
		p := served()
		data := p.stored("data")
		twin := data.twin()
		erase(twin)
		Consistently(twin.exists).Should(BeFalse())
		db := p.submit("db", mounting("data"))
		db.await(bePhase(corev1.PodPending), say("the remote claim behind data"), say("not found"))
		Expect(twin.exists()).To(BeFalse())
		db.forceDelete()
		create(twin.client, claimOf(twin.name, ""))
		data.release()
		data.volume.await(beDeleting())
		Expect(twin.get()).NotTo(beDeleting())
	})

	It("says what it cannot do", func() {
		p := served()
		p.newClaim("local", "local")
		p.submit("db", mounting("local")).await(bePhase(corev1.PodPending), say("whose storage is in this cluster"))
		p.newClaim("clone", v1alpha1.StorageClass, func(o *pvc) {
			o.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: "local"}
		}).schedule(p.node).awaitWarning("cannot have a dataSource")
		p.newClaim("typo", v1alpha1.StorageClass, borrowing("Data Set")).schedule(p.node).awaitWarning("cannot name a claim")
		Expect(kit.Must(p.remote.CoreV1().PersistentVolumeClaims(p.namespace).List(ctx, metav1.ListOptions{})).Items).To(BeEmpty())
	})
})
