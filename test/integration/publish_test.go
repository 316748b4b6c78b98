package integration

import (
	"net/http"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
)

var _ = Describe("Publishing", func() {
	var p *peer
	BeforeEach(func() {
		p = offered(func(spec *v1alpha1.ResourceOfferSpec) {
			spec.IngressClassMap, spec.LoadBalancerClassMap = map[string]string{"ours": "theirs"}, map[string]string{"home.example/lb": "remote.example/lb"}
		}).declare("4")
	})
	asked := func() map[string]string {
		return map[string]string{v1alpha1.AnnotationExpose: "true", "internal": "yes"}
	}
	balancer := func(s *corev1.Service) {
		s.Annotations, s.Spec.Type, s.Spec.LoadBalancerClass = asked(), corev1.ServiceTypeLoadBalancer, new("home.example/lb")
	}
	assign := func(ip string) func(*corev1.Service) {
		return func(s *corev1.Service) { s.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: ip}} }
	}
	addIngress := func(name string, changes ...func(*networkingv1.Ingress)) (original, twin handle[*networkingv1.Ingress]) {
		ingress := &networkingv1.Ingress{ObjectMeta: named(name), Spec: networkingv1.IngressSpec{DefaultBackend: &networkingv1.IngressBackend{
			Service: &networkingv1.IngressServiceBackend{Name: name, Port: networkingv1.ServiceBackendPort{Number: 80}},
		}}}
		ingress.Annotations = asked()
		for _, change := range changes {
			change(ingress)
		}
		return create(p.home.NetworkingV1().Ingresses(p.namespace), ingress), object(p.remote.NetworkingV1().Ingresses(p.namespace), name)
	}
	giveName := func(i *networkingv1.Ingress) {
		i.Status.LoadBalancer.Ingress = []networkingv1.IngressLoadBalancerIngress{{Hostname: "lb.example"}}
	}
	note := func(address string) types.GomegaMatcher {
		return HaveField("Annotations", HaveKeyWithValue(v1alpha1.AddressPrefix+p.name, address))
	}
	show := func(field, address string) types.GomegaMatcher {
		return HaveField("Status.LoadBalancer.Ingress", ConsistOf(HaveField(field, address)))
	}
	beUnpublished := func() types.GomegaMatcher {
		return And(HaveField("Annotations", asked()), HaveField("Status.LoadBalancer.Ingress", BeEmpty()))
	}

	It("maps a load balancer's class, reports its address without fighting home's controller, and withdraws it", func() {
		p.embed()
		service, twin := p.addService("web", balancer)
		web := p.run("web")
		twin.await(HaveField("Spec.LoadBalancerClass", HaveValue(Equal("remote.example/lb"))), HaveField("Annotations", HaveKey("internal")))
		twin.changeStatus(assign("198.51.100.1"))
		service.await(note("198.51.100.1"), show("IP", "198.51.100.1"), HaveField("Status.LoadBalancer.Ingress", HaveEach(HaveField("IPMode", HaveValue(Equal(corev1.LoadBalancerIPModeProxy))))))
		p.changeOffer(func(spec *v1alpha1.ResourceOfferSpec) { spec.LoadBalancerClassMap = nil })
		twin.await(HaveField("Spec.LoadBalancerClass", BeNil()))
		service.await(beUnpublished())

		twin.changeStatus(assign("198.51.100.2"))
		service.await(show("IP", "198.51.100.2"))
		service.changeStatus(assign("203.0.113.1"))
		twin.changeStatus(assign("198.51.100.3"))
		service.await(note("198.51.100.3"), show("IP", "203.0.113.1"))
		twin.change(func(s *corev1.Service) { s.Annotations["lenders"] = "kept" })
		service.change(func(s *corev1.Service) { delete(s.Annotations, "internal") })
		twin.await(HaveField("Annotations", And(HaveKey("lenders"), Not(Or(HaveKey("internal"), HaveKey(v1alpha1.AnnotationExpose), HaveKey(v1alpha1.AnnotationStatusFrom), HaveKey(HavePrefix("address.")))))))
		web.exit(0)
		twin.awaitGone()
		service.await(HaveField("Annotations", HaveLen(1)), show("IP", "203.0.113.1"))
	})

	It("joins no Service while home's Ingresses cannot be read for a passing cause", func() {
		p.toHome.on("^GET .*/ingresses", refuse(http.StatusTooManyRequests))
		_, backend := p.addService("web")
		addIngress("web")
		p.addWireGuard().embed()
		web := p.submit("web")
		web.await(HaveField("Status.Reason", "OffloadWaiting"))
		Consistently(backend.exists).Should(BeFalse())
		p.toHome.mend()
		web.start()
		Expect(backend.await()).NotTo(beJoined())
	})

	It("copies an annotated Ingress but not its Secret, keeps its backend out of the tunnel, and watches none before", func() {
		watches, said := p.toRemote.sent(`/ingresses\?.*watch=true`), p.said()
		p.addWireGuard().embed()
		_, backend := p.addService("web")
		_, private := addIngress("private", func(i *networkingv1.Ingress) { i.Annotations = nil })
		create(p.home.CoreV1().Secrets(p.namespace), &corev1.Secret{ObjectMeta: named("key")})
		p.run("web")
		backend.await(beJoined())
		Consistently(watches).Should(BeEmpty())

		ingress, twin := addIngress("web", func(i *networkingv1.Ingress) {
			i.Spec.IngressClassName, i.Spec.TLS = new("ours"), []networkingv1.IngressTLS{{SecretName: "key"}}
		})
		_, legacy := addIngress("legacy", func(i *networkingv1.Ingress) { i.Annotations["kubernetes.io/ingress.class"] = "ours" })
		_, unmapped := addIngress("unmapped", func(i *networkingv1.Ingress) { i.Spec.IngressClassName = new("other") })
		twin.await(HaveField("Spec.IngressClassName", HaveValue(Equal("theirs"))), HaveField("Annotations", HaveKey("internal")), HaveField("Spec.TLS", HaveLen(1)))
		legacy.await(HaveField("Spec.IngressClassName", BeNil()), HaveField("Annotations", HaveKeyWithValue("kubernetes.io/ingress.class", "theirs")))
		unmapped.await(HaveField("Spec.IngressClassName", BeNil()))
		backend.await(Not(beJoined()))
		Eventually(said).Should(ContainElement(HavePrefix("web SecretNotCopied: Secret key")))
		Expect(object(p.remote.CoreV1().Secrets(p.namespace), "key").exists()).To(BeFalse())
		Expect(private.exists()).To(BeFalse())

		twin.changeStatus(giveName)
		ingress.await(note("lb.example"), show("Hostname", "lb.example"))
		ingress.change(func(i *networkingv1.Ingress) { delete(i.Annotations, v1alpha1.AnnotationExpose) })
		twin.awaitGone()
		backend.await(beJoined())
		ingress.await(HaveField("Annotations", HaveLen(1)), HaveField("Status.LoadBalancer.Ingress", BeEmpty()))
	})

	It("keeps a copy across a restart, and removes one whose original went meanwhile", func() {
		process := p.embed()
		ingress, twin := addIngress("web")
		p.run("web")
		twin.changeStatus(giveName)
		original, copied := ingress.await(note("lb.example"), show("Hostname", "lb.example")), twin.await()
		process.stop()
		process = p.embed()
		p.catchUp()
		Consistently(twin.get).Should(Equal(copied))
		Expect(ingress.get()).To(Equal(original))
		process.stop()
		ingress.delete()
		p.embed()
		twin.awaitGone()
	})

	It("leaves no copy or address after a withdrawal", func() {
		p.embed()
		service, serviceTwin := p.addService("web", balancer)
		ingress, twin := addIngress("web")
		web := p.run("web")
		serviceTwin.changeStatus(assign("198.51.100.1"))
		twin.changeStatus(giveName)
		service.await(note("198.51.100.1"))
		ingress.await(note("lb.example"))
		p.toRemote.on(`^DELETE .*/(ingresses|services)/web`, refuse(http.StatusServiceUnavailable)) // which leaves them to the purge
		p.offer.delete()
		web.terminate()
		p.expectWithdrawn()
		Expect(twin.exists()).To(BeFalse())
		Expect(service.get()).To(beUnpublished())
		Expect(ingress.get()).To(beUnpublished())
	})

	DescribeTable("holds up nothing else without rights to Ingresses", func(side func() *path, event types.GomegaMatcher) {
		side().on(`/ingresses`, refuse(http.StatusForbidden))
		said := p.said()
		p.embed()
		addIngress("web")
		service, twin := p.addService("web", balancer)
		web := p.run("web")
		twin.changeStatus(assign("198.51.100.1"))
		service.await(note("198.51.100.1"))
		Eventually(said).Should(event)
		p.offer.delete()
		web.terminate()
		p.expectWithdrawn()
	},
		Entry("remotely", func() *path { return p.toRemote }, ContainElement(HavePrefix("web ReflectionFailed: Ingress"))),
		Entry("at home", func() *path { return p.toHome }, Not(ContainElement(ContainSubstring("ReflectionFailed")))),
	)
})
