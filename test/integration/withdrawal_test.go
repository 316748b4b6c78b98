package integration

import (
	"net/http"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/conditions"
	"peerlet.dev/peerlet/pkg/vnode"
	"peerlet.dev/peerlet/test/kit"
)

func withdrawIn(delay time.Duration) func(*v1alpha1.ResourceOfferSpec) {
	return func(spec *v1alpha1.ResourceOfferSpec) {
		spec.WithdrawalTimestamp = new(metav1.NewTime(time.Now().Add(delay)))
	}
}

// expectWithdrawn checks that nothing is left of the peering but its remote namespace.
func (p *peer) expectWithdrawn() {
	GinkgoHelper()
	p.node.awaitGone()
	p.lease.awaitGone()
	core := p.remote.CoreV1()
	Expect(core.ConfigMaps(p.namespace).List(ctx, metav1.ListOptions{})).To(HaveField("Items", BeEmpty()))
	Expect(core.Secrets(p.namespace).List(ctx, metav1.ListOptions{})).To(HaveField("Items", BeEmpty()))
	Expect(core.Services(p.namespace).List(ctx, metav1.ListOptions{})).To(HaveField("Items", BeEmpty()))
	Expect(object(core.Namespaces(), p.namespace).get()).NotTo(beDeleting())
}

var _ = Describe("Withdrawal", func() {
	It("follows the offer's deletion, within a disruption budget", func() {
		p := offered()
		process := p.serve()
		p.publishCA()
		guarded, free := p.run("guarded", withToken), p.run("free")
		budget := create(p.home.PolicyV1().PodDisruptionBudgets(p.namespace), &policyv1.PodDisruptionBudget{ObjectMeta: named("guarded"), Spec: policyv1.PodDisruptionBudgetSpec{
			MinAvailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": guarded.name}},
		}})
		p.offer.delete()
		free.terminate()
		free.awaitGone()
		p.node.change(cordon(false))
		p.node.await(HaveField("Spec.Unschedulable", true), haveCondition(conditions.Terminating, "True", conditions.Draining))
		Consistently(guarded.get).ShouldNot(beDeleting())
		budget.changeStatus(func(b *policyv1.PodDisruptionBudget) { b.Status.ObservedGeneration, b.Status.DisruptionsAllowed = 1, 1 })
		guarded.terminate()
		p.offer.awaitGone()
		p.expectWithdrawn()
		Eventually(process.result).Should(Receive(MatchError(vnode.ErrWithdrawn)))
	})

	It("comes at the timestamp, is final, and lists what it leaves", func() {
		p := served(withdrawIn(time.Hour))
		web := p.run("web")
		Consistently(web.get).ShouldNot(beDeleting())
		p.changeOffer(withdrawIn(3 * time.Second))
		p.offer.await(haveCondition(v1alpha1.OfferWithdrawn, "False"))
		p.changeOffer(func(spec *v1alpha1.ResourceOfferSpec) { spec.WithdrawalTimestamp = nil })
		web.terminate()
		p.offer.await(haveCondition(v1alpha1.OfferWithdrawn, "True", "Withdrawn", p.namespace), HaveField("Finalizers", BeEmpty()))
		p.expectWithdrawn()
	})

	DescribeTable("resumes after a kill", func(side func(*peer) *path, request string) {
		p, flags := offered(), []string{"--kubelet-port", freePort()}
		first := p.command(flags...)
		web := p.submit("web")
		web.twin()
		reached := side(p).sent(request)
		side(p).on(request, hold(nil))
		p.offer.delete()
		Eventually(reached).ShouldNot(BeEmpty())
		<-first.Kill().Exited
		side(p).mend()
		Eventually(kit.Start(p.args(flags...)...)).Should(gexec.Exit(0))
		p.expectWithdrawn()
		Expect(p.offer.exists()).To(BeFalse())
		Expect(web.twin().exists()).To(BeFalse())
	},
		Entry("at the eviction", func(p *peer) *path { return p.toHome }, "/eviction"),
		Entry("at the remote clean-up", func(p *peer) *path { return p.toRemote }, "^DELETE .*/secrets"),
		Entry("at the node's deletion", func(p *peer) *path { return p.toHome }, "^DELETE .*/nodes/"),
		Entry("after the node's deletion", func(p *peer) *path { return p.toHome }, "^DELETE .*/tunnelendpoints/"),
	)

	It("waits for a remote that is cut off, and says so", func() {
		p := served()
		web := p.run("web")
		p.toRemote.on(".", refuse(http.StatusServiceUnavailable))
		p.offer.delete()
		p.offer.await(haveCondition(v1alpha1.OfferWithdrawn, "False", "Withdrawing", "waits for the remote"))
		p.toRemote.mend()
		web.terminate()
		p.offer.awaitGone()
	})

	DescribeTable("of a suffixed namespace", func(claim, deleted bool) {
		p := served()
		newNamespace(p.remote, p.namespace)
		web := p.submit("web")
		name := web.twin().await().Namespace
		if claim {
			create(p.remote.CoreV1().PersistentVolumeClaims(name), &corev1.PersistentVolumeClaim{ObjectMeta: named("data"), Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
			}})
		}
		p.offer.delete()
		p.offer.awaitGone()
		p.expectWithdrawn()
		Expect(object(p.remote.CoreV1().Namespaces(), name).await().DeletionTimestamp != nil).To(Equal(deleted))
	},
		Entry("deletes it", false, true),
		Entry("must not delete it if it holds a claim", true, false),
	)
})
