package integration

import (
	"net/http"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/vnode"
	"peerlet.dev/peerlet/test/kit"
)

var _ = Describe("Nothing stays stuck", func() {
	It("on a dead remote node, where a service's pod is deleted at home and a job's waits", func() {
		p := served()
		web, work := p.run("web"), p.run("work", kit.Once)
		for _, name := range []string{"web", "work"} {
			Expect(p.remote.CoreV1().Pods(p.namespace).Delete(ctx, name, *metav1.NewDeleteOptions(1))).To(Succeed())
		}
		web.await(beDeleting())
		work.await(say("does not answer"))
		Consistently(work.get).Should(And(bePhase(corev1.PodRunning), Not(beDeleting())))
		Expect(web.exists()).To(BeTrue(), "its copy may still run")
		web.twin().forceDelete()
		work.twin().forceDelete()
		web.awaitGone()
		work.await(beDisrupted())
	})

	DescribeTable("behind an old namespace that the lender has taken away", func(inUse bool) {
		p, old, lent := offered(), newNamespace(remoteCluster, unique("old")), newNamespace(remoteCluster, unique("lent"))
		p.changeOffer(mapping(p.namespace, old))
		first := p.serve()
		web := p.run("web")
		if !inUse {
			web.delete()
			web.terminate()
			web.awaitGone()
		}
		first.stop()
		p.toRemote.on("/namespaces/"+old+"/", refuse(http.StatusForbidden))
		p.changeOffer(mapping(p.namespace, lent))
		p.serve()
		if inUse {
			p.namespace = newNamespace(p.home, unique("other"))
			p.catchUp()
			web.expectUndisturbed()
		} else {
			Expect(p.run("later").place()).To(Equal(lent))
		}
	}, Entry("empty", false), Entry("with a pod", true))

	It("in silence when the remote's namespaces cannot be read", func() {
		p := offered()
		p.toRemote.on(`^GET /api/v1/namespaces\?`, refuse(http.StatusInternalServerError))
		p.start()
		p.node.await(haveCondition("Ready", "False", "RemoteNamespacesUnreadable"))
		p.toRemote.mend()
		p.node.await(beReady())
		p.catchUp()
	})

	It("when the offer's namespace is deleted with its lease", func() {
		p := newPeer(peer{system: newNamespace(homeCluster, unique("system"))}).withOffer()
		serving := p.serve()
		web := p.run("web")
		object(p.home.CoreV1().Namespaces(), p.system).delete()
		p.lease.delete()
		p.offer.delete()
		web.await(beDeleting())
		Consistently(serving.IsLeader).WithTimeout(12*time.Second).Should(BeTrue(), "for longer than a lease lasts")
		web.terminate()
		Eventually(serving.result).Should(Receive(MatchError(vnode.ErrWithdrawn)))
		p.offer.awaitGone()
	})

	It("behind a quota that allows no Services", func() {
		p, lent := offered(), newNamespace(remoteCluster, unique("lent"))
		none := corev1.ResourceList{corev1.ResourceServices: resource.MustParse("0")}
		create(p.remote.CoreV1().ResourceQuotas(lent), &corev1.ResourceQuota{ObjectMeta: named("none"), Spec: corev1.ResourceQuotaSpec{Hard: none}}).
			changeStatus(func(quota *corev1.ResourceQuota) { quota.Status.Hard, quota.Status.Used = none, none })
		p.changeOffer(mapping(p.namespace, lent))
		p.serve()
		Expect(p.run("web").twin().await().Spec.HostAliases).To(ConsistOf(And(HaveField("IP", "192.0.2.0"), HaveField("Hostnames", ContainElement("kubernetes.default")))))
		const pods = 40
		tries := p.toRemote.sent("^POST .*/services$")
		for range pods {
			p.submit(unique("web")).twin()
		}
		Expect(len(tries())).To(BeNumerically("<", pods), "each pod must not try the Service again")
	})

	It("remotely once a home namespace is deleted, and its name can be used again", func() {
		p := newPeer(peer{system: newNamespace(homeCluster, unique("system"))}).withOffer()
		p.serve()
		p.run("web").forceDelete()
		object(p.remote.CoreV1().Pods(p.namespace), "web").forceDelete()
		(&peer{remote: p.home}).removeNamespace(p.namespace)
		p.offer.await(HaveField("Status.Namespaces", BeEmpty()))
		Expect(object(p.remote.CoreV1().ConfigMaps(p.namespace), remote.Anchor).exists()).To(BeFalse())
		newNamespace(p.home, p.namespace)
		p.catchUp()
	})

	It("remotely when its virtual node was removed by force", func() {
		p := offered()
		first := p.serve()
		stray, web := p.run("stray"), p.run("web")
		first.stop()
		stray.twin().change(func(twin *corev1.Pod) { twin.Annotations[v1alpha1.AnnotationNode] = "gone" })
		stray.forceDelete()
		p.serve()
		stray.twin().await(beDeleting())
		web.expectUndisturbed()
	})
})
