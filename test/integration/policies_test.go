package integration

import (
	"net/http"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/test/kit"
)

var _ = Describe("A home NetworkPolicy", func() {
	deny := func(p *peer) (original, twin handle[*networkingv1.NetworkPolicy]) {
		const app = "db"
		spec := networkingv1.NetworkPolicySpec{PodSelector: metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}}
		return create(p.home.NetworkingV1().NetworkPolicies(p.namespace), &networkingv1.NetworkPolicy{ObjectMeta: named(app), Spec: spec}),
			object(p.remote.NetworkingV1().NetworkPolicies(p.namespace), app)
	}

	It("is in place before a pod that it selects, which waits while the remote refuses it, and goes with that pod", func() {
		p := offered()
		p.toRemote.on("^POST .*/networkpolicies", refuse(http.StatusForbidden))
		_, twin := deny(p)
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

	DescribeTable("costs no remote watch until one selects a pod, and loses its copy if it went while no process ran", func(denied bool) {
		p := offered().declare("4")
		watches := p.toRemote.sent(`^GET .*/networkpolicies\?.*watch=true`)
		process := p.embed()
		original, twin := deny(p)
		p.run("web")
		Expect(watches()).To(BeEmpty())
		p.run("db")
		twin.await()
		Eventually(watches).ShouldNot(BeEmpty())
		process.stop()
		original.delete()
		var denials atomic.Int32
		p.toRemote.on("^GET .*/networkpolicies", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if denied && denials.Add(1) == 1 {
				kit.Refuse(w, http.StatusForbidden)
			} else {
				next.ServeHTTP(w, r)
			}
		})
		p.embed()
		twin.awaitGone()
	},
		Entry("at the next start", false),
		Entry("once the right to list them is back", true),
	)

	It("follows changes of itself, of pods' labels and of namespaces' labels", func() {
		p := served()
		web := p.run("web")
		original, twin := deny(p)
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

	It("lists the home pods that it selects under a tunnel, and keeps the way to the name server after that", func() {
		p := offered().declare("4")
		watches, said := p.toHome.sent(`^GET /api/v1/pods\?.*status.phase`), p.said()
		p.addWireGuard().embed()
		original, twin := deny(p)
		p.run("db")
		Expect(watches()).To(BeEmpty())
		client := p.submit("client", func(pod *corev1.Pod) { pod.Spec.NodeName = "real" })
		moveTo := func(ip string) {
			client.changeStatus(func(pod *corev1.Pod) { pod.Status.PodIP, pod.Status.PodIPs = ip, nil })
		}
		admit := func(blocks ...string) types.GomegaMatcher {
			return WithTransform(func(policy *networkingv1.NetworkPolicy) (cidrs []string) {
				for _, peer := range policy.Spec.Ingress[0].From[1:] {
					cidrs = append(cidrs, peer.IPBlock.CIDR)
				}
				return cidrs
			}, ConsistOf(blocks))
		}
		moveTo("10.244.0.2")
		original.change(func(policy *networkingv1.NetworkPolicy) {
			policy.Spec.PolicyTypes = append(policy.Spec.PolicyTypes, networkingv1.PolicyTypeEgress)
			policy.Spec.Ingress = []networkingv1.NetworkPolicyIngressRule{{From: []networkingv1.NetworkPolicyPeer{{PodSelector: &metav1.LabelSelector{}}}}}
			policy.Spec.Egress = []networkingv1.NetworkPolicyEgressRule{{Ports: []networkingv1.NetworkPolicyPort{{Protocol: new(corev1.ProtocolUDP), Port: new(intstr.FromInt32(53))}}}}
		})
		nameServer := HaveField("Spec.Egress", ContainElement(And(HaveField("Ports", ConsistOf(HaveField("Port.IntVal", BeEquivalentTo(v1alpha1.TunnelDNSPort)))),
			HaveField("To", ConsistOf(HaveField("NamespaceSelector.MatchLabels", ContainElement(remote.TunnelNamespace(p.origin().HomeID))))))))
		twin.await(nameServer, admit("240.1.0.2/32"))

		moveTo("10.245.0.2")
		twin.await(admit())
		Eventually(said).Should(ContainElement(And(HavePrefix("db PolicyTightened"), ContainSubstring("no range"))))
		p.tunnel.changeStatus(func(t *v1alpha1.TunnelEndpoint) {
			t.Status.HomeRanges = append(t.Status.HomeRanges, v1alpha1.Mapping{Range: "10.245.0.0/16", SeenAs: "240.3.0.0/16"})
		})
		twin.await(admit("240.3.0.2/32"))
		client.changeStatus(func(pod *corev1.Pod) { kit.Exit(pod, 0) })
		twin.await(admit())
		p.tunnel.delete()
		twin.await(nameServer, HaveField("Spec.Egress", ContainElement(HaveField("To", BeEmpty()))))
	})
})
