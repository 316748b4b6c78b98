package integration

import (
	"net/http"
	"strings"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/test/kit"
)

// place returns the remote namespace of the pod's copy.
func (p pod) place() string {
	GinkgoHelper()
	return p.twin().await().Namespace
}

var _ = Describe("A remote namespace", func() {
	It("has the home namespace's name if that is free, and enforces the offer's Pod Security level", func() {
		p := served()
		Expect(p.run("web").place()).To(Equal(p.namespace))
		object(p.remote.CoreV1().Namespaces(), p.namespace).await(haveLabel(v1alpha1.LabelPeering, p.name), haveLabel("pod-security.kubernetes.io/enforce", "baseline"))
		host := p.submit("host", func(pod *corev1.Pod) { pod.Spec.HostPID = true })
		host.await(say("violates PodSecurity"), bePhase(corev1.PodPending))
		p.changeOffer(func(spec *v1alpha1.ResourceOfferSpec) { spec.PodSecurity = "privileged" })
		host.start()
	})

	DescribeTable("is claimed with requests that overlap", func(first, second string) {
		p, answer := served(), make(chan struct{})
		p.catchUp() // the start reads the terms too, and may end after the node is Ready
		p.namespace = newNamespace(p.home, unique("peer"))
		p.toRemote.on(first, hold(answer))
		overlapping, web := p.toRemote.sent(second), p.submit("web")
		Eventually(overlapping).WithTimeout(patience / 2).ShouldNot(BeEmpty())
		close(answer)
		web.start()
	},
		Entry("the terms and the namespace", "^GET .*/"+remote.GrantNamespace+"/", "^GET /api/v1/namespaces/peer-[^/]+$"),
		Entry("the account and the anchor", "^POST .*/serviceaccounts$", "^POST .*/configmaps$"),
	)

	It("has a suffix if the name is taken, and keeps it once the name is free", func() {
		p := offered()
		first := p.serve()
		newNamespace(p.remote, p.namespace)
		web := p.run("web")
		Expect(web.place()).To(MatchRegexp("^%s-[0-9a-f]{6}$", p.namespace))
		first.stop()
		p.removeNamespace(p.namespace)
		p.serve()
		Expect(p.run("later").place()).To(Equal(web.place()))
		web.expectUndisturbed()
	})

	It("is distinct for the longest names, as are their pods' tokens", func() {
		p, stem := served(), unique(strings.Repeat("n", 53))
		var places []string
		for _, last := range []string{"a", "b"} {
			p.namespace = newNamespace(p.remote, newNamespace(p.home, stem+last))
			p.publishCA()
			for _, last := range []string{"a", "b"} {
				long := p.run(strings.Repeat("p", 252)+last, withToken, kit.Once, func(pod *corev1.Pod) { pod.Labels = nil })
				twin := long.twin().await()
				places = append(places, twin.Namespace, twin.Spec.Volumes[0].Projected.Sources[0].Secret.Name)
			}
		}
		Expect(places[0]).To(And(HaveLen(63), Not(Equal(places[4]))))
		Expect(places[1]).NotTo(Equal(places[3]))
	})

	It("follows a change of the map once its pods have gone", func() {
		p, lent := offered(), newNamespace(remoteCluster, unique("lent"))
		old := unique("mapped")
		p.changeOffer(mapping(p.namespace, old))
		p.serve()
		web := p.run("web")
		Expect(web.place()).To(Equal(old))
		restarts := p.toRemote.sent(`^GET /api/v1/namespaces\?`)
		p.changeOffer(mapping(p.namespace, lent))
		Eventually(restarts).ShouldNot(BeEmpty())
		Consistently(web.get).Should(bePhase(corev1.PodRunning))
		web.expectUndisturbed()
		web.delete()
		web.terminate()
		web.awaitGone()
		object(p.remote.CoreV1().ConfigMaps(old), remote.Anchor).awaitGone()
		Expect(p.run("later").place()).To(Equal(lent))
		Expect(object(p.remote.CoreV1().Namespaces(), lent).get()).To(HaveField("Labels", HaveLen(1)), "the lender's namespace is not labelled")
	})

	It("is kept until its pods have gone when the map that lent it under its own name is removed", func() {
		p := offered()
		p.changeOffer(mapping(p.namespace, newNamespace(p.remote, p.namespace)))
		first := p.serve()
		web := p.run("web")
		first.stop()
		p.changeOffer(func(spec *v1alpha1.ResourceOfferSpec) { spec.NamespaceMap = nil })
		p.serve()
		later := p.submit("later")
		later.await(say("someone else's"))
		Consistently(web.get).Should(bePhase(corev1.PodRunning))
		web.expectUndisturbed()
		web.delete()
		web.terminate()
		Expect(later.start().place()).To(HavePrefix(p.namespace + "-"))
		object(p.remote.CoreV1().ConfigMaps(p.namespace), remote.Anchor).awaitGone()
	})

	It("is cleared beside the others at a withdrawal, and only once", func() {
		p, answer := served(), make(chan struct{})
		var pods []pod
		for range 3 {
			p.namespace = newNamespace(p.home, unique("peer"))
			pods = append(pods, p.submit("web"))
			pods[len(pods)-1].twin()
		}
		const clearing = `^DELETE .*/pods\?labelSelector`
		var refused atomic.Bool
		p.toRemote.on(clearing, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if !refused.Swap(true) {
				next = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { kit.Refuse(w, http.StatusInternalServerError) })
			}
			hold(answer)(w, r, next)
		})
		begun := p.toRemote.sent(clearing)
		p.offer.delete()
		Eventually(begun).WithTimeout(patience / 2).Should(HaveLen(len(pods)))
		close(answer)
		p.offer.awaitGone()
		Expect(begun()).To(HaveLen(len(pods) + 1))
	})

	It("serves one peering, even if two map to it", func() {
		a, b, lent := offered(), offered(), newNamespace(remoteCluster, unique("lent"))
		for _, p := range []*peer{a, b} {
			p.changeOffer(mapping(p.namespace, lent))
			p.serve()
		}
		a.catchUp()
		b.submit("web").await(say("serves another peering"))
	})

	DescribeTable("is replaced after the lender has deleted it", func(taken bool) {
		p := served()
		web := p.run("web")
		p.removeNamespace(p.namespace)
		if taken {
			newNamespace(p.remote, p.namespace)
		}
		web.await(beDisrupted())
		p.awaitQuiet() // the anchor's removal comes by another watch than the pod's
		Expect(strings.HasPrefix(p.run("later").place(), p.namespace+"-")).To(Equal(taken))
	},
		Entry("under its name", false),
		Entry("with a suffix if someone has taken the name", true),
	)
})
