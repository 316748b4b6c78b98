package integration

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	corev1 "k8s.io/api/core/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/test/kit"
)

var _ = Describe("Credentials", func() {
	// Each serves a peer, and returns it with the way to give it a new remote kubeconfig.
	sources := map[string]func() (*peer, func([]byte)){
		"file": func() (*peer, func([]byte)) {
			p := served()
			return p, func(content []byte) { replace(p.toRemote.Kubeconfig, content) }
		},
		"Secret": func() (*peer, func([]byte)) {
			p := newPeer(peer{})
			p.serveFleet()
			secret := p.enrol(encode(p.toRemote.Config("valid")))
			p.node.await(beReady())
			return p, func(content []byte) { secret.change(func(s *corev1.Secret) { s.Data["kubeconfig"] = content }) }
		},
	}
	for source, serve := range sources {
		It("that expire show on the offer and the node, until the "+source+" has new ones", func() {
			p, supply := serve()
			job := p.run("job", kit.Once)
			p.toRemote.token.Store(new("renewed"))
			p.offer.await(haveCondition(v1alpha1.OfferCredentialsAccepted, "False", cluster.CredentialsRejected, "expired"))
			p.node.await(haveCondition(corev1.NodeReady, "False", "RemoteCredentialsRejected", "expired"))
			supply(encode(p.toRemote.Config("renewed")))
			p.offer.await(beReady(), haveCondition(v1alpha1.OfferCredentialsAccepted, "True"))
			p.node.await(beReady())
			p.catchUp()
			job.expectUndisturbed()
		})

		It("in a "+source+" are replaced only by ones for the same cluster, with the node Ready throughout", func() {
			p, supply := serve()
			job, states, elsewhere := p.run("job", kit.Once), p.nodeHistory(), newPath(thirdCluster)
			strayed := elsewhere.writes()
			for reason, content := range map[string][]byte{
				cluster.WrongCluster: encode(elsewhere.Config("valid")), cluster.BadKubeconfig: []byte("{"), cluster.CredentialsRejected: encode(p.toRemote.Config("typo")),
			} {
				supply(content)
				p.offer.await(beReady(), haveCondition(v1alpha1.OfferCredentialsAccepted, "False", reason))
				p.catchUp()
			}
			moved := newPath(p.remote)
			creates := moved.sent(podCreates)
			supply(encode(moved.Config("valid")))
			p.offer.await(haveCondition(v1alpha1.OfferCredentialsAccepted, "True"))
			p.catchUp()
			Expect(creates()).To(HaveLen(1))
			job.expectUndisturbed()
			Expect(strayed()).To(BeEmpty())
			Expect(states.all()).To(HaveEach(beReady()))
		})
	}

	It("for another cluster fail no pod when a process starts with them", func() {
		p := offered()
		first := p.serve()
		job, right := p.run("job", kit.Once), p.toRemote
		first.stop()
		p.toRemote = newPath(thirdCluster)
		strayed := p.toRemote.writes()
		p.start()
		p.node.await(haveCondition(corev1.NodeReady, "False", "RemoteWrongCluster"))
		Consistently(job.get).Should(bePhase(corev1.PodRunning))
		replace(p.toRemote.Kubeconfig, encode(right.Config("valid")))
		p.catchUp()
		job.expectUndisturbed()
		Expect(strayed()).To(BeEmpty())
	})

	It("for home are reloaded too, unless they lead to another cluster", func() {
		p := offered()
		session := p.command()
		job := p.run("job", kit.Once)
		replace(p.toHome.Kubeconfig, encode(newPath(thirdCluster).Config("valid")))
		Eventually(session.Err).Should(gbytes.Say("leads to another cluster"))
		p.catchUp()
		p.toHome.token.Store(new("renewed"))
		replace(p.toHome.Kubeconfig, encode(p.toHome.Config("renewed")))
		p.catchUp()
		job.expectUndisturbed()
	})
})
