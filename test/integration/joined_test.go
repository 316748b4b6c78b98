package integration

import (
	"net/http"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/reflector"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/vnode"
	"peerlet.dev/peerlet/test/kit"
)

// embed serves the peer without a peering, so that the spec alone writes its tunnel's status.
func (p *peer) embed() task {
	GinkgoHelper()
	node := kit.Must(vnode.New(p.initConfig(), vnode.WithListener(listen())))
	process := background(node.Run)
	Eventually(node.Ready()).Should(BeClosed())
	return process
}

// addWireGuard makes a connected tunnel, with ranges for home's pods and Services and for the address that kit.Run gives.
func (p *peer) addWireGuard(changes ...func(*v1alpha1.TunnelEndpointStatus)) *peer {
	GinkgoHelper()
	create(p.api.Tunnels, &v1alpha1.TunnelEndpoint{ObjectMeta: named(p.name), Spec: v1alpha1.TunnelEndpointSpec{Backend: v1alpha1.BackendWireGuard}})
	p.tunnel.changeStatus(func(t *v1alpha1.TunnelEndpoint) {
		t.Status = v1alpha1.TunnelEndpointStatus{
			Connection:   v1alpha1.Connection{Status: v1alpha1.Connected},
			HomeRanges:   v1alpha1.Mappings{{Range: "10.244.0.0/16", SeenAs: "240.1.0.0/16"}, {Range: "10.96.0.0/16", SeenAs: "240.2.0.0/16"}},
			RemoteRanges: v1alpha1.Mappings{{Range: "10.220.0.0/16", SeenAs: "241.0.0.0/16"}},
			DNS:          v1alpha1.DNS{Address: "10.96.0.53", Domain: "home.example"},
		}
		for _, change := range changes {
			change(&t.Status)
		}
	})
	return p
}

// addService makes a Service for the pod of its name.
func (p *peer) addService(name string, changes ...func(*corev1.Service)) (original, twin handle[*corev1.Service]) {
	GinkgoHelper()
	service := &corev1.Service{ObjectMeta: named(name), Spec: corev1.ServiceSpec{Selector: map[string]string{"app": name}, Ports: []corev1.ServicePort{{Port: 80}}}}
	for _, change := range changes {
		change(service)
	}
	return create(p.home.CoreV1().Services(p.namespace), service), object(p.remote.CoreV1().Services(p.namespace), name)
}

// addSlice plays home's controller.
func (p *peer) addSlice(service string, endpoints ...discoveryv1.Endpoint) (original, twin handle[*discoveryv1.EndpointSlice]) {
	GinkgoHelper()
	original = create(p.home.DiscoveryV1().EndpointSlices(p.namespace), &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{GenerateName: service + "-", Labels: map[string]string{discoveryv1.LabelServiceName: service}},
		AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Port: new(int32(8080))}}, Endpoints: endpoints,
	})
	return original, object(p.remote.DiscoveryV1().EndpointSlices(p.namespace), remote.JoinedSlicePrefix+remote.Digest(service, original.name))
}

func endpointAt(ip, node string) discoveryv1.Endpoint {
	return discoveryv1.Endpoint{Addresses: []string{ip}, NodeName: &node, Zone: new("a"), Conditions: discoveryv1.EndpointConditions{Ready: new(true)}}
}

func leadTo(ips ...string) types.GomegaMatcher {
	var endpoints []discoveryv1.Endpoint
	for _, ip := range ips {
		endpoints = append(endpoints, discoveryv1.Endpoint{Addresses: []string{ip}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}})
	}
	return HaveField("Endpoints", Equal(endpoints))
}

func beJoined() types.GomegaMatcher { return haveLabel(v1alpha1.LabelJoined, "true") }

// said returns a function that lists the events in the peer's namespace, as "name reason: message".
func (p *peer) said() func() []string {
	events := history[*corev1.Event](p.home.CoreV1().Events(p.namespace), live.Filter{})
	return func() (lines []string) {
		for _, e := range events.all() {
			lines = append(lines, e.InvolvedObject.Name+" "+e.Reason+": "+e.Message)
		}
		return lines
	}
}

var _ = Describe("Under a WireGuard tunnel", func() {
	var p *peer
	BeforeEach(func() { p = offered().declare("4") })
	haveIP := func(ip string) types.GomegaMatcher { return HaveField("Status.PodIP", ip) }

	It("a running pod's address follows the tunnel and its ranges", func() {
		p.embed()
		web := p.run("web")
		web.await(beReady(), haveIP(""))
		p.addWireGuard(func(s *v1alpha1.TunnelEndpointStatus) { s.RemoteRanges = nil })
		web.await(haveCondition(corev1.PodReady, "False", "AddressUnmapped", "10.220.0.5"), haveIP(""))
		p.tunnel.changeStatus(func(t *v1alpha1.TunnelEndpoint) {
			t.Status.RemoteRanges = v1alpha1.Mappings{{Range: "10.220.0.0/16", SeenAs: "242.7.0.0/16"}}
		})
		web.await(beReady(), haveIP("242.7.0.5"))
		p.tunnel.delete()
		web.await(beReady(), haveIP(""))
		p.addWireGuard()
		web.await(beReady(), haveIP("241.0.0.5"))
		web.expectUndisturbed()
	})

	It("a pod waits for the name server, and then resolves names and finds the API server as at home", func() {
		p.changeOffer(mapping(p.namespace, newNamespace(p.remote, unique("other"))))
		p.addWireGuard(func(s *v1alpha1.TunnelEndpointStatus) { s.DNS = v1alpha1.DNS{} }).embed()
		said, web := p.said(), p.submit("web")
		web.await(say("name server"))
		Expect(web.runs()).To(BeZero())
		p.tunnel.changeStatus(func(t *v1alpha1.TunnelEndpoint) {
			t.Status.DNS = v1alpha1.DNS{Address: "10.96.0.53", Domain: "home.example"}
		})
		web.start().change(func(pod *corev1.Pod) { pod.Annotations["later"] = "yes" })
		object(p.remote.CoreV1().ConfigMaps(web.twin().await().Namespace), reflector.TunnelAPIVariables).await(HaveField("Data",
			And(HaveKeyWithValue("KUBERNETES_SERVICE_HOST", "kubernetes.default.svc"), HaveKeyWithValue("KUBERNETES_SERVICE_PORT", "443"))))
		api := HaveExactElements(HaveField("ConfigMapRef.Name", reflector.TunnelAPIVariables))
		web.twin().await(HaveField("Annotations", And(HaveKey("later"), HaveKeyWithValue(v1alpha1.AnnotationTunnelDNS, p.tunnel.await().Status.DNS.Address))),
			HaveField("Spec.DNSPolicy", corev1.DNSNone), HaveField("Spec.HostAliases", BeEmpty()), HaveField("Spec.Containers", HaveEach(HaveField("EnvFrom", api))),
			HaveField("Spec.DNSConfig.Nameservers", ConsistOf("10.96.0.53")), HaveField("Spec.DNSConfig.Searches", ContainElement(p.namespace+".svc.home.example")))

		p.addService("unpinned")
		object(p.remote.CoreV1().Services(web.place()), "unpinned").await()
		own := p.run("own", func(pod *corev1.Pod) { pod.Spec.DNSPolicy = corev1.DNSDefault })
		own.twin().await(HaveField("Spec.DNSPolicy", corev1.DNSDefault), HaveField("Spec.HostAliases", HaveLen(2)), HaveField("Annotations", Not(HaveKey(v1alpha1.AnnotationTunnelDNS))))
		p.addService("late")
		Eventually(said).Should(ContainElement(HavePrefix("late NameNotPinned")))
		Expect(said()).NotTo(ContainElement(HavePrefix("unpinned NameNotPinned")))
	})

	It("a Service's copy lists home's pods, follows each slice with one write, and drops them while the tunnel is down", func() {
		service, twin := p.addService("web")
		_, headless := p.addService("set", func(s *corev1.Service) { s.Spec.ClusterIP = corev1.ClusterIPNone })
		_, manual := p.addService("manual", func(s *corev1.Service) { s.Spec.Selector = nil })
		first, joined := p.addSlice("web", endpointAt("10.244.1.2", "real"), endpointAt("10.244.1.3", p.name), endpointAt("10.245.0.9", "real"))
		_, second := p.addSlice("web", endpointAt("10.244.2.2", "real"))
		_, unjoined := p.addSlice("set", endpointAt("10.244.3.2", "real"))
		p.addWireGuard().embed() // last, since no watch tells whether it has caught up with the pods'
		p.run("web")
		Expect(twin.get()).To(beJoined())
		Expect(joined.get()).To(And(leadTo("240.1.1.2"), beJoined(), haveLabel(discoveryv1.LabelServiceName, "web"), HaveField("Ports", first.await().Ports)))
		Expect(headless.get()).NotTo(beJoined())
		Expect(manual.get()).NotTo(beJoined())
		Expect(unjoined.exists()).To(BeFalse())

		sent := p.toRemote.sent(`endpointslices/` + remote.JoinedSlicePrefix)
		first.change(func(s *discoveryv1.EndpointSlice) { s.Endpoints[0].Addresses[0] = "10.244.1.7" })
		joined.await(leadTo("240.1.1.7"))
		Consistently(sent).Should(HaveExactElements(HavePrefix("PUT")))
		first.change(func(s *discoveryv1.EndpointSlice) { s.Endpoints = s.Endpoints[1:] })
		joined.awaitGone()
		Consistently(sent).Should(HaveExactElements(HavePrefix("PUT"), HavePrefix("DELETE")))
		p.tunnel.changeStatus(func(t *v1alpha1.TunnelEndpoint) {
			t.Status.HomeRanges = append(t.Status.HomeRanges, v1alpha1.Mapping{Range: "10.245.0.0/16", SeenAs: "240.3.0.0/16"})
		})
		joined.await(leadTo("240.3.0.9"))
		first.delete()
		joined.awaitGone()

		p.setTunnel(v1alpha1.ConnectionError, "cut")
		second.awaitGone()
		Expect(twin.get()).To(beJoined())
		p.setTunnel(v1alpha1.Connected, "")
		second.await(leadTo("240.1.2.2"))
		second.delete()
		second.await()
		service.change(func(s *corev1.Service) { s.Annotations = map[string]string{v1alpha1.AnnotationExpose: "true"} })
		twin.await(Not(beJoined()))
		second.awaitGone()
		object(p.remote.CoreV1().Services(p.namespace), remote.Twin("web")).await(beJoined(), HaveField("Annotations", BeEmpty()))
		Eventually(func() []discoveryv1.EndpointSlice {
			return kit.Must(p.remote.DiscoveryV1().EndpointSlices(p.namespace).List(ctx, metav1.ListOptions{LabelSelector: v1alpha1.LabelJoined})).Items
		}).Should(ConsistOf(HaveField("Labels", HaveKeyWithValue(discoveryv1.LabelServiceName, remote.Twin("web")))))
	})

	It("joined copies outlast the last pod and a restart, and go with the tunnel", func() {
		watches, process := p.toHome.sent(`^GET /apis/discovery.k8s.io/v1/endpointslices\?`), p.embed()
		_, twin := p.addService("web")
		_, headless := p.addService("set", func(s *corev1.Service) { s.Spec.ClusterIP = corev1.ClusterIPNone })
		_, joined := p.addSlice("web", endpointAt("10.244.1.2", "real"))
		web := p.run("web")
		Expect(watches()).To(BeEmpty())
		p.addWireGuard()
		service, slice := twin.await(beJoined()), joined.await()
		web.exit(0)
		headless.awaitGone()
		process.stop()
		_, later := p.addService("later")
		p.embed()
		later.await(beJoined())
		Consistently(twin.get, "3s").Should(Equal(service))
		Expect(joined.get()).To(Equal(slice))
		p.tunnel.delete()
		twin.awaitGone()
		joined.awaitGone()
	})

	It("a Service says that its slices are refused, which holds up no pod", func() {
		p.toRemote.on("^POST .*/endpointslices", refuse(http.StatusForbidden))
		p.addWireGuard().embed()
		said := p.said()
		p.addService("db")
		_, joined := p.addSlice("db", endpointAt("10.244.1.2", "real"))
		p.run("web")
		Eventually(said).Should(ContainElement(HavePrefix("db ReflectionFailed: EndpointSlice")))
		p.toRemote.mend()
		joined.await()
	})
})
