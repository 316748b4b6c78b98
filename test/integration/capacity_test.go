package integration

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/test/kit"
)

func (p *peer) awaitCPUs(amount string) {
	GinkgoHelper()
	p.node.await(beReady(), haveAllocatable(corev1.ResourceCPU, amount))
}

// addTenant puts someone else's pod on the remote node.
func (p *peer) addTenant(namespace, cpu string) handle[*corev1.Pod] {
	return create(p.remote.CoreV1().Pods(namespace), kit.Pod(namespace, unique("tenant"), p.worker.name, requesting(cpu)))
}

var _ = Describe("Capacity", func() {
	It("is the share of the remote nodes, capped by hard", timed, func() {
		p := served()
		p.awaitCPUs("9")
		within(time.Second, "a new share on the node", func() {
			p.changeOffer(func(spec *v1alpha1.ResourceOfferSpec) { spec.SharePercentage = new(int32(50)) })
			p.awaitCPUs("5")
		})
		p.addWorker(4)
		p.awaitCPUs("7")
		p.changeOffer(func(spec *v1alpha1.ResourceOfferSpec) { spec.ResourceQuota.Hard = cpus("6") })
		p.awaitCPUs("6")
		p.offer.await(beReady(), haveCondition(v1alpha1.OfferCredentialsAccepted, "True"))
	})

	It("falls with other tenants' unfinished pods, and never with ours", func() {
		p := served()
		p.run("ours", requesting("5"))
		tenant := p.addTenant(newNamespace(p.remote, unique("lender")), "2")
		p.awaitCPUs("7200m")
		tenant.changeStatus(func(pod *corev1.Pod) { kit.Exit(pod, 0) })
		p.awaitCPUs("9")
	})

	DescribeTable("is nothing, with the node still Ready, when the remote node", func(spoil func(handle[*corev1.Node])) {
		p := served()
		spoil(p.worker)
		p.awaitCPUs("0")
	},
		Entry("is cordoned", func(n handle[*corev1.Node]) { n.change(cordon(true)) }),
		Entry("is tainted", func(n handle[*corev1.Node]) { n.change(taint("reserved")) }),
		Entry("is not Ready", func(n handle[*corev1.Node]) {
			n.changeStatus(func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionUnknown })
		}),
	)

	It("has the extended resources and pressures of the remote nodes, while they do", func() {
		const gpu corev1.ResourceName = "example.com/gpu"
		p := served()
		healthy := p.worker.await().Status
		p.worker.changeStatus(func(n *corev1.Node) {
			n.Status.Allocatable[gpu] = resource.MustParse("1")
			n.Status.Conditions = append(n.Status.Conditions, corev1.NodeCondition{Type: corev1.NodeDiskPressure, Status: corev1.ConditionTrue})
		})
		p.node.await(haveAllocatable(gpu, "1"), haveCondition(corev1.NodeDiskPressure, "True"))
		p.worker.changeStatus(func(n *corev1.Node) { n.Status = healthy })
		p.node.await(haveAllocatable(gpu, "0"), haveCondition(corev1.NodeDiskPressure, "False"))
	})

	It("is hard, or ample, when the remote is autoscaled", func() {
		p := served(func(spec *v1alpha1.ResourceOfferSpec) { spec.Autoscaled, spec.ResourceQuota.Hard = true, cpus("500") })
		p.awaitCPUs("500")
		p.node.await(haveAllocatable(corev1.ResourceMemory, "1Pi"))
	})

	It("is what others leave of the quota when the nodes cannot be read, and rights in one namespace run pods", func() {
		lent := newNamespace(remoteCluster, unique("lent"))
		p := offered(func(spec *v1alpha1.ResourceOfferSpec) { spec.NodeSelector = nil })
		p.changeOffer(mapping(p.namespace, lent))
		p.toRemote = newPath(as(p.remote, append(remote.Rights(lent), identify, cluster.Right{Verbs: "list watch", Resource: "resourcequotas", Namespace: lent})...))
		quota := create(p.remote.CoreV1().ResourceQuotas(lent), &corev1.ResourceQuota{ObjectMeta: named("share"), Spec: corev1.ResourceQuotaSpec{Hard: cpus("12")}})
		quota.changeStatus(func(q *corev1.ResourceQuota) { q.Status.Hard, q.Status.Used = cpus("12"), cpus("0") })
		p.serve()
		p.awaitCPUs("12")
		ours := p.run("ours", requesting("3"))
		p.addTenant(lent, "2")
		p.awaitCPUs("10")
		p.submit("large", requesting("8")).await(say("exceeded quota"), bePhase(corev1.PodPending))
		p.offer.delete()
		ours.terminate()
		p.offer.awaitGone()
	})
})
