package integration

import (
	"context"
	"crypto/tls"
	"net/http"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	vknode "github.com/virtual-kubelet/virtual-kubelet/node"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/record"
	certutil "k8s.io/client-go/util/cert"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/conditions"
	"peerlet.dev/peerlet/pkg/kubeletapi"
	"peerlet.dev/peerlet/pkg/nodeprovider"
	"peerlet.dev/peerlet/pkg/vnode"
	"peerlet.dev/peerlet/test/kit"
)

func (p *peer) initConfig() nodeprovider.InitConfig {
	return nodeprovider.InitConfig{HomeConfig: p.toHome.rest(), RemoteConfig: p.toRemote.rest(), Namespace: p.system, NodeName: p.name, InternalIP: "127.0.0.1"}
}

// declare writes the offer's capacity, as a program without a peering does.
func (p *peer) declare(cpu string) *peer {
	p.offer.changeStatus(func(o *v1alpha1.ResourceOffer) {
		o.Status.Groups = []v1alpha1.Group{{Name: p.name, Resources: cpus(cpu)}}
	})
	return p
}

var _ = Describe("LiqoNodeProvider under a NodeController", func() {
	drive := func(p *peer, config nodeprovider.InitConfig) *nodeprovider.LiqoNodeProvider {
		provider := nodeprovider.NewLiqoNodeProvider(&config)
		Expect(provider.GetNode().Status.Conditions).To(And(HaveLen(6), HaveEach(HaveField("Status", corev1.ConditionUnknown))))
		providing, stop := context.WithCancel(ctx)
		ready := provider.StartProvider(providing)
		controller := kit.Must(vknode.NewNodeController(provider, provider.GetNode(), p.home.CoreV1().Nodes(),
			vknode.WithNodeEnableLeaseV1(p.home.CoordinationV1().Leases(corev1.NamespaceNodeLease), vknode.DefaultLeaseDuration)))
		background(controller.Run)
		DeferCleanup(func() {
			stop()
			Eventually(provider.Done()).Should(BeClosed())
		})
		Eventually(controller.Ready()).Should(BeClosed())
		close(ready)
		return provider
	}

	It("follows the offer, the tunnel, the remote and a cordon, and stops the pod provider after a withdrawal", func() {
		p := newPeer(peer{})
		config := p.initConfig()
		config.DaemonPort, config.Version, config.HomeClusterID, config.RemoteClusterID = 10999, "v1.2.3", "home-id", "remote-id"
		config.ExtraLabels, config.ExtraAnnotations = map[string]string{"extra": "label"}, map[string]string{"extra": "annotation"}
		config.PodProviderStopper = make(chan struct{})
		provider := drive(p, config)
		p.node.await(haveCondition(corev1.NodeReady, "False", "OfferMissing"), haveLabel("extra", "label"), haveAddress("127.0.0.1"),
			HaveField("Annotations", ContainElements("annotation", "home-id", "remote-id")),
			HaveField("Status.NodeInfo.KubeletVersion", "v1.2.3"), HaveField("Status.DaemonEndpoints.KubeletEndpoint.Port", BeEquivalentTo(10999)))
		p.heartbeat.await()
		p.withOffer().node.await(haveCondition(corev1.NodeReady, "False", "CapacityUnknown"))
		p.declare("3").awaitCPUs("3")
		p.addTunnel()
		p.node.await(haveCondition(corev1.NodeNetworkUnavailable, "True"))
		p.setTunnel(v1alpha1.Connected, "")
		p.declare("5").awaitCPUs("5")

		p.toRemote.Cut()
		p.node.await(haveCondition(corev1.NodeReady, "False", "RemoteUnreachable"))
		Expect(provider.Ping(ctx)).To(Succeed())
		p.toRemote.mend()
		for _, on := range []bool{true, false} {
			p.node.change(cordon(on))
			Eventually(provider.IsTerminating).Should(Equal(on))
		}
		web := p.submit("web")
		p.node.await(beReady(), HaveField("Finalizers", Not(BeEmpty())))
		p.offer.delete()
		web.await(beDeleting())
		Expect(config.PodProviderStopper).NotTo(BeClosed())
		web.forceDelete()
		Eventually(config.PodProviderStopper).Should(BeClosed())
		p.node.await(haveCondition(conditions.Terminating, "True", conditions.Drained))
	})

	It("needs no remote with PingDisabled", func() {
		p := offered().declare("2")
		config := p.initConfig()
		config.PingDisabled, config.RemoteConfig = true, nil
		drive(p, config)
		p.awaitCPUs("2")
	})
})

var _ = Describe("An embedded node", func() {
	var p *peer
	BeforeEach(func() { p = offered().declare("4") })
	build := func(options ...vnode.Option) *vnode.Node {
		return kit.Must(vnode.New(p.initConfig(), append([]vnode.Option{vnode.WithListener(listen())}, options...)...))
	}
	run := func(options ...vnode.Option) *vnode.Node {
		node := build(options...)
		background(node.Run)
		Eventually(node.Ready()).Should(BeClosed())
		return node
	}

	It("runs once, and leaves its node and pods at Shutdown", func() {
		node := build()
		Expect(node.Ready()).NotTo(BeClosed())
		impatient, cancel := context.WithCancel(ctx)
		cancel()
		Expect(node.WaitReady(impatient)).To(MatchError(context.Canceled))
		process := background(node.Run)
		Expect(node.WaitReady(ctx)).To(Succeed())
		web := p.run("web")
		Expect(node.Done()).NotTo(BeClosed())
		Expect(node.Shutdown(ctx)).To(Succeed())
		Expect(node.Done()).To(BeClosed())
		Expect(node.Err()).To(Succeed())
		Eventually(process.result).Should(Receive(BeNil()))
		Expect(node.Run(ctx)).To(MatchError(ContainSubstring("already run")))
		Expect(p.node.get()).To(beReady())
		web.expectUndisturbed()
	})

	It("stops whole while a write of its status hangs and more wait", func() {
		node := run()
		p.awaitCPUs("4")
		p.toHome.on(`^PATCH .*/nodes/`, hold(nil))
		p.declare("5")
		Consistently(p.node.get, "3s").Should(haveAllocatable(corev1.ResourceCPU, "4"))
		Expect(node.Shutdown(ctx)).To(Succeed())
	})

	It("ends with an error, and leaves it alone, if a real node has its name", func() {
		version := create(p.node.client, kit.StandInNode(p.name, 1)).await().ResourceVersion
		node := build()
		background(node.Run)
		Eventually(node.Done()).Should(BeClosed())
		Expect(node.WaitReady(ctx)).To(And(MatchError(ContainSubstring("not this peering's")), Equal(node.Err())))
		Expect(p.node.get()).To(HaveField("ResourceVersion", version))
	})

	It("ends with ErrWithdrawn, having removed what it made", func() {
		node := run()
		web := p.run("web")
		p.offer.delete()
		web.terminate()
		Eventually(node.Err).Should(MatchError(vnode.ErrWithdrawn))
		p.expectWithdrawn()
	})

	It("uses the caller's client and pod informer", func() {
		own := newPath(p.home)
		writes, watches := own.writes(), own.sent(`^GET .*/pods\?`)
		pods := informers.NewSharedInformerFactoryWithOptions(p.home, 0, informers.WithNamespace(p.namespace)).Core().V1().Pods().Informer()
		go pods.RunWithContext(ctx)
		run(vnode.WithClient(kit.Must(cluster.Connect(ctx, own.rest()))), vnode.WithPodInformer(pods))
		elsewhere := p.submit("elsewhere", func(pod *corev1.Pod) { pod.Spec.NodeName = "another-node" })
		web := p.run("web")
		web.delete()
		web.terminate()
		web.awaitGone()
		Expect(writes()).To(ContainElement(HaveSuffix("/pods/web/status")))
		Expect(watches()).To(BeEmpty())
		Expect(elsewhere.runs()).To(BeZero())
	})

	It("takes a template, an event recorder and a certificate", func() {
		template, events, listener := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"tier": "spare"}}}, record.NewFakeRecorder(100), listen()
		taint("spare")(template)
		certificate, key, err := certutil.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
		Expect(err).NotTo(HaveOccurred())
		run(vnode.WithNodeTemplate(template), vnode.WithEventRecorder(events), vnode.WithListener(listener), vnode.WithTLS(kubeletapi.TLS{CertFile: tempFile(certificate), KeyFile: tempFile(key)}))
		p.node.await(beReady(), haveLabel("tier", "spare"), haveTaint("spare"), haveTaint(v1alpha1.TaintKey))
		p.submit("unasked", func(pod *corev1.Pod) { pod.Spec.Tolerations = nil })
		Eventually(events.Events).Should(Receive(ContainSubstring(v1alpha1.ReasonRefused)))
		Expect(kit.Must(tls.Dial("tcp", listener.Addr().String(), &tls.Config{RootCAs: kit.Must(certutil.NewPoolFromBytes(certificate))})).Close()).To(Succeed())
	})

	It("works on no more pods at once than it has workers", func() {
		run(vnode.WithWorkers(2))
		p.catchUp()
		answer, creates := make(chan struct{}), p.toRemote.sent(podCreates)
		p.toRemote.on(podCreates, hold(answer))
		pods := []pod{p.submit("a"), p.submit("b"), p.submit("c")}
		Eventually(creates).Should(HaveLen(2))
		Consistently(creates).Should(HaveLen(2))
		close(answer)
		for _, pod := range pods {
			pod.start()
		}
	})

	It("tells the handler of a failed status write, and recovers", func() {
		var failures journal[error]
		run(vnode.WithStatusErrorHandler(func(_ context.Context, err error) error { failures.add(err); return err }))
		p.toHome.on(`^PATCH .*/nodes/`, refuse(http.StatusForbidden))
		p.declare("6")
		Eventually(failures.all).Should(ContainElement(MatchError(ContainSubstring("injected fault"))))
		p.toHome.mend()
		p.awaitCPUs("6")
	})
})
