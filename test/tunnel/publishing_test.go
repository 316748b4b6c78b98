package tunnel

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/kit"
)

// The specs play the remote's controllers. The addresses that they give out are never dialled.
func publishingSpecs() {
	var visitor *pod
	BeforeAll(func() {
		spare.over(v1alpha1.TransportUDP)
		visitor = remote.submit("outside", "visitor", remote.workers[1])()
	})
	const expose, status = v1alpha1.AnnotationExpose, " --subresource status --type merge --patch"
	// Outside traffic may not enter the tunnel, so it must not be sent to home's pods.
	servesVisitors := func(name string) {
		GinkgoHelper()
		visitor.spreads(servicePort(remote.service(shop, name).Spec.ClusterIP), awayPods...)
	}

	It("an annotated LoadBalancer Service, and reports its address", func() {
		home.expose(shop, "front", "tier: web", "type: LoadBalancer")
		Expect(remote.service(shop, "front").Spec.Type).To(Equal(corev1.ServiceTypeClusterIP))
		home.kubectl(shop, "annotate service front "+expose+"=true")
		Eventually(remote.service).WithArguments(shop, "front").Should(HaveField("Spec.Type", corev1.ServiceTypeLoadBalancer))
		servesVisitors("front")
		awayPods[0].spreads(servicePort("front"), homePods[0], homePods[1], awayPods[0], awayPods[1])
		home.expose(shop, "back", "app: away-1", "type: LoadBalancer")
		home.kubectl(shop, "annotate service back "+expose+"=true")
		Eventually(remote.service).WithArguments(shop, "back").Should(HaveField("Spec.Type", corev1.ServiceTypeLoadBalancer))
		awayPods[0].passes(leads(servicePort("back"), awayPods[1], awayPods[0].Status.PodIP)...) // as a NetworkPolicy expects

		addresses := func() []corev1.LoadBalancerIngress { return home.service(shop, "front").Status.LoadBalancer.Ingress }
		remote.kubectl(shop, "patch service front"+status, "status: {loadBalancer: {ingress: [{hostname: front.remote.test}]}}")
		Eventually(addresses).Should(ConsistOf(HaveField("Hostname", "front.remote.test")))
		home.kubectl(shop, "annotate service front "+expose+"-")
		Eventually(remote.service).WithArguments(shop, "front").Should(HaveField("Spec.Type", corev1.ServiceTypeClusterIP))
		Eventually(addresses).Should(BeEmpty())
	})

	It("an annotated Ingress under the remote's class, and reports its address", func() {
		ingresses := func(s *side) []networkingv1.Ingress {
			return kit.Must(s.NetworkingV1().Ingresses(shop).List(ctx, metav1.ListOptions{})).Items
		}
		spare.patch("resourceoffer", "ingressClassMap: {ours: theirs}")
		home.expose(shop, "site", "tier: web", "")
		home.kubectl(shop, "create ingress private --class ours --rule private.test/*=web:80")
		home.kubectl(shop, "create ingress public --class ours --rule public.test/*=site:80 --annotation "+expose+"=true")
		Eventually(ingresses).WithArguments(remote).Should(ConsistOf(And(
			HaveField("Name", "public"), HaveField("Spec.IngressClassName", HaveValue(Equal("theirs"))), HaveField("Spec.Rules", ConsistOf(HaveField("Host", "public.test"))))))
		servesVisitors("site")

		remote.kubectl(shop, "patch ingress public"+status, "status: {loadBalancer: {ingress: [{hostname: ingress.remote.test}]}}")
		Eventually(ingresses).WithArguments(home).Should(ContainElement(HaveField("Status.LoadBalancer.Ingress", ConsistOf(HaveField("Hostname", "ingress.remote.test")))))
		home.kubectl(shop, "delete ingress private public")
		Eventually(ingresses).WithArguments(remote).Should(BeEmpty())
	})
}
