package integration

import (
	"net/http"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var _ = Describe("A home NetworkPolicy", func() {
	deny := func(p *peer, app string) (original, twin handle[*networkingv1.NetworkPolicy]) {
		spec := networkingv1.NetworkPolicySpec{PodSelector: metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}}
		return create(p.home.NetworkingV1().NetworkPolicies(p.namespace), &networkingv1.NetworkPolicy{ObjectMeta: named(app), Spec: spec}),
			object(p.remote.NetworkingV1().NetworkPolicies(p.namespace), app)
	}

	It("is in place before a pod that it selects, which waits while the remote refuses it, and goes with that pod", func() {
		p := offered()
		p.toRemote.on("^POST .*/networkpolicies", refuse(http.StatusForbidden))
		_, twin := deny(p, "db")
		p.serve()
		db, web := p.submit("db"), p.run("web")
		db.await(say("NetworkPolicy"))
		Expect(db.runs()).To(BeZero())
		p.toRemote.mend()
		db.start()
		twin.await(HaveField("Spec.Ingress", BeEmpty()), HaveField("Spec.PolicyTypes", ConsistOf(networkingv1.PolicyTypeIngress)))
		db.forceDelete()
		web.forceDelete()
		twin.awaitGone()
	})

	It("follows changes of itself, of pods' labels and of namespaces' labels", func() {
		p := served()
		web := p.run("web")
		original, twin := deny(p, "db")
		Consistently(twin.exists).Should(BeFalse())
		web.change(func(pod *corev1.Pod) { pod.Labels["app"] = "db" })
		twin.await()
		original.change(func(policy *networkingv1.NetworkPolicy) {
			friends := &metav1.LabelSelector{MatchLabels: map[string]string{"friend": p.name}}
			policy.Spec.Ingress = []networkingv1.NetworkPolicyIngressRule{{From: []networkingv1.NetworkPolicyPeer{{NamespaceSelector: friends}}}}
		})
		Consistently(twin.get).Should(HaveField("Spec.Ingress", BeEmpty()))
		object(p.home.CoreV1().Namespaces(), p.namespace).change(func(n *corev1.Namespace) { n.Labels["friend"] = p.name })
		twin.await(HaveField("Spec.Ingress", HaveLen(1)))
		original.delete()
		twin.awaitGone()
	})
})
