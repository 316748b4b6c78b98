package integration

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/conditions"
	"peerlet.dev/peerlet/test/kit"
)

func cordon(on bool) func(*corev1.Node) { return func(n *corev1.Node) { n.Spec.Unschedulable = on } }

func taint(key string) func(*corev1.Node) {
	return func(n *corev1.Node) {
		n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
	}
}

func haveTaint(key string) types.GomegaMatcher {
	return HaveField("Spec.Taints", ContainElement(HaveField("Key", key)))
}

func haveLabel(key, value string) types.GomegaMatcher {
	return HaveField("Labels", HaveKeyWithValue(key, value))
}

func (p *peer) addTunnel() {
	create(p.api.Tunnels, &v1alpha1.TunnelEndpoint{ObjectMeta: named(p.name), Spec: v1alpha1.TunnelEndpointSpec{Backend: v1alpha1.BackendRouted}})
}

func (p *peer) setTunnel(status v1alpha1.ConnectionStatus, message string) {
	GinkgoHelper()
	p.tunnel.changeStatus(func(t *v1alpha1.TunnelEndpoint) {
		t.Status.Connection = v1alpha1.Connection{Status: status, Message: message}
	})
}

var _ = Describe("The node", func() {
	It("is initialised before it is Ready, and has the labels that its remote nodes share", func() {
		p := offered()
		states := p.nodeHistory()
		p.worker.change(func(n *corev1.Node) { n.Labels[corev1.LabelTopologyZone] = "north" })
		p.serve()
		Eventually(states.all).Should(ContainElement(beReady()))
		Expect(states.all()).To(HaveEach(And(haveTaint(v1alpha1.TaintKey), HaveField("Spec.ProviderID", Not(BeEmpty())), haveLabel("type", "virtual-kubelet"))))
		Expect(states.all()).To(HaveEach(Or(Not(beReady()), And(haveLabel(corev1.LabelTopologyZone, "north"), haveLabel(corev1.LabelArchStable, "amd64"), haveAddress("127.0.0.1")))))
		p.addWorker(1)
		p.node.await(Not(haveLabel(corev1.LabelTopologyZone, "north")))
	})

	It("follows the offer's labels and taints, and keeps those of others", timed, func() {
		p := offered()
		first := p.serve()
		p.node.change(func(n *corev1.Node) {
			n.Labels["theirs"], n.Annotations["theirs"] = "kept", "kept"
			taint("theirs")(n)
		})
		p.node.changeStatus(func(n *corev1.Node) {
			n.Status.Conditions = append(n.Status.Conditions, corev1.NodeCondition{Type: "Theirs", Status: corev1.ConditionTrue})
		})
		theirs := And(haveLabel("theirs", "kept"), haveTaint("theirs"), HaveField("Annotations", HaveKey("theirs")), haveCondition("Theirs", "True"))
		within(time.Second, "a label and a taint on the node", func() {
			p.changeOffer(func(spec *v1alpha1.ResourceOfferSpec) {
				spec.Labels, spec.Taints = v1alpha1.Labels{"ours": "new"}, []v1alpha1.Taint{{Key: "ours", Effect: corev1.TaintEffectNoSchedule}}
			})
			p.node.await(theirs, haveLabel("ours", "new"), haveTaint("ours"))
		})
		first.stop()
		p.changeOffer(func(spec *v1alpha1.ResourceOfferSpec) { spec.Labels, spec.Taints = nil, nil })
		p.serve()
		p.node.await(theirs, Not(haveLabel("ours", "new")), Not(haveTaint("ours")), haveTaint(v1alpha1.TaintKey))
	})

	It("follows the tunnel, as do its pods' addresses", timed, func() {
		p := served()
		web := p.run("web")
		Expect(web.get()).To(HaveField("Status.PodIP", BeEmpty()))
		p.addTunnel()
		p.node.await(haveCondition(corev1.NodeReady, "False", "TunnelConnecting"), haveCondition(corev1.NodeNetworkUnavailable, "True"))
		within(time.Second, "a connected tunnel on the node", func() {
			p.setTunnel(v1alpha1.Connected, "")
			p.node.await(beReady(), haveCondition(corev1.NodeNetworkUnavailable, "False"))
		})
		web.await(beReady(), HaveField("Status.PodIP", Not(BeEmpty())))
		p.setTunnel(v1alpha1.ConnectionError, "no handshake")
		p.node.await(haveCondition(corev1.NodeReady, "False", "TunnelError", "no handshake"))
		web.await(Not(beReady()))
		p.tunnel.delete()
		p.node.await(beReady())
		web.await(beReady(), HaveField("Status.PodIP", BeEmpty()))
	})

	It("is not written to at rest, nor is anything else", func() {
		p := served()
		p.publishCA()
		p.run("job", kit.Once, withToken)
		p.expectRest(15 * time.Second)
	})

	It("drains on a cordon without evicting, holds a finalizer while it has pods, and returns on uncordon", func() {
		p := served()
		Expect(p.node.get()).To(HaveField("Finalizers", BeEmpty()))
		web := p.run("web")
		p.node.change(cordon(true))
		draining := And(beReady(), haveCondition(conditions.Terminating, "True", conditions.Draining), HaveField("Finalizers", ConsistOf(v1alpha1.Finalizer)))
		p.node.await(draining)
		Consistently(web.get).ShouldNot(beDeleting())
		web.forceDelete()
		Consistently(p.node.get).Should(haveCondition(conditions.Terminating, "True", conditions.Draining), "its copy is still there")
		web.terminate()
		p.node.await(haveCondition(conditions.Terminating, "True", conditions.Drained), HaveField("Finalizers", BeEmpty()))
		p.node.change(cordon(false))
		p.node.await(beReady(), haveCondition(conditions.Terminating, "False"))
		p.catchUp()
	})

	DescribeTable("is back when deleted, with what others had put on it", timed, func(busy bool) {
		p := served()
		if busy {
			DeferCleanup(p.run("web").expectUndisturbed)
			p.node.await(HaveField("Finalizers", Not(BeEmpty())))
		}
		p.node.change(taint("theirs"))
		p.heartbeat.await()
		old := p.node.await().UID
		within(2*time.Second, "a deleted node back", func() {
			p.node.delete()
			p.node.await(HaveField("UID", Not(Equal(old))), beReady(), haveTaint("theirs"), haveTaint(v1alpha1.TaintKey))
		})
		successor := p.node.await().UID
		Eventually(func() string {
			owner := p.heartbeat.await().OwnerReferences[0].UID
			if owner == old {
				p.heartbeat.delete() // as the garbage collector does, since its owner has gone
			}
			return string(owner)
		}).Should(BeEquivalentTo(successor))
	},
		Entry("if idle", false),
		Entry("if it has pods", true),
	)

	It("is corrected when the node controller has marked it Unknown", func() {
		p := served()
		p.node.changeStatus(func(n *corev1.Node) {
			for i := range n.Status.Conditions {
				n.Status.Conditions[i].Status = corev1.ConditionUnknown
			}
		})
		p.node.await(beReady(), haveCondition(corev1.NodeMemoryPressure, "False"))
	})
})
