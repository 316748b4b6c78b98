package integration

import (
	"encoding/base64"
	"encoding/json"
	"net/netip"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	"github.com/onsi/gomega/types"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/tunnel"
	"peerlet.dev/peerlet/pkg/tunnel/part"
	"peerlet.dev/peerlet/test/kit"
)

// tunnelSide is where one side's parts are. The specs play their pods.
type tunnelSide struct {
	*kit.Cluster
	namespace, origin string
}

func (s tunnelSide) secret() handle[*corev1.Secret] {
	return object(s.CoreV1().Secrets(s.namespace), part.Name(v1alpha1.PartGateway, s.origin))
}

func (s tunnelSide) deployment(name string) handle[*appsv1.Deployment] {
	return object(s.AppsV1().Deployments(s.namespace), part.Name(name, s.origin))
}

func (s tunnelSide) config() (config part.Config, err error) {
	return config, json.Unmarshal(s.secret().await().Data[part.ConfigKey], &config)
}

func (s tunnelSide) key() string { return string(s.secret().await().Data[part.PrivateKeyKey]) }

// run makes a ready pod of the part from the gateway's template.
func (s tunnelSide) run(name string, report part.Report) handle[*corev1.Pod] {
	template := s.deployment(v1alpha1.PartGateway).await().Spec.Template
	template.Name, template.Labels[v1alpha1.LabelTunnelPart] = unique(name), name
	template.Annotations[part.AnnotationReport], template.Spec.Containers[0].SecurityContext = string(kit.Must(json.Marshal(report))), nil
	pod := object(s.CoreV1().Pods(s.namespace), template.Name)
	// Admission hears of the priority class from a cache.
	Eventually(pod.client.Create).WithArguments(ctx, &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, metav1.CreateOptions{}).ShouldNot(BeNil())
	pod.changeStatus(func(pod *corev1.Pod) {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	})
	return pod
}

func haveConnection(status v1alpha1.ConnectionStatus, message string) types.GomegaMatcher {
	return HaveField("Status.Connection", And(HaveField("Status", status), HaveField("Message", ContainSubstring(message))))
}

var _ = Describe("A WireGuard tunnel", func() {
	var (
		p           *peer
		process     *gexec.Session
		here, there tunnelSide
	)
	start := func(image string) { process = kit.Start(p.args("--network", "wireguard", "--image", image)...) }
	BeforeEach(func() {
		p = offered()
		origin := p.origin()
		here, there = tunnelSide{p.home, tunnel.HomeNamespace(p.system), origin.ID()}, tunnelSide{p.remote, remote.TunnelNamespace(origin.HomeID), origin.ID()}
		// All the specs' tunnels share it, and no controller here could finish its deletion.
		Expect(p.remote.Apply(ctx, tunnel.Base(there.namespace, "the-lender", false)...)).To(Succeed())
		start("peerlet:one")
	})
	connect := func() (homeGateway handle[*corev1.Pod]) {
		report := part.Report{
			Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.9")}, Ranges: part.Ranges{All: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}},
			NameServer: netip.MustParseAddr("10.244.0.10"), Domain: "home.test", Traffic: part.Traffic{Transport: v1alpha1.TransportUDP, RoundTrip: time.Millisecond, Handshake: 7},
		}
		for _, name := range []string{v1alpha1.PartAgent, v1alpha1.PartDNS, v1alpha1.PartGateway} {
			there.run(name, report)
		}
		here.run(v1alpha1.PartAgent, report)
		homeGateway = here.run(v1alpha1.PartGateway, report)
		p.node.await(beReady())
		return homeGateway
	}

	It("holds the node back until traffic flows, tells each side of the other, and outlasts a restart of a gateway", func() {
		p.tunnel.await(haveConnection(v1alpha1.Connecting, "remote gateway is not running"))
		p.node.await(haveCondition("Ready", "False", "TunnelConnecting"))
		gateway := connect()
		status := p.tunnel.await(haveConnection(v1alpha1.Connected, "")).Status
		Expect(status.HomeRanges[0].SeenAs).NotTo(Equal(status.RemoteRanges[0].SeenAs))
		nameServer, _ := status.HomeRanges.Seen(netip.MustParseAddr("10.244.0.10"))
		Eventually(there.config).Should(And(HaveField("Own", status.RemoteRanges), HaveField("Peer", status.HomeRanges), HaveField("NameServer", nameServer),
			HaveField("Domain", "home.test"), HaveField("Endpoints", ConsistOf(HavePrefix("192.0.2.9:3")))))
		Eventually(here.config).Should(And(HaveField("Own", status.HomeRanges), HaveField("Peer", status.RemoteRanges), HaveField("Namespaces", BeEmpty())))

		gone := time.Now()
		gateway.forceDelete()
		p.tunnel.await(haveConnection(v1alpha1.ConnectionError, "home gateway is not running"))
		Expect(time.Since(gone)).To(BeNumerically(">=", part.Grace))
		p.node.await(haveCondition("Ready", "False", "TunnelError"))
	})

	It("keeps its keys, ranges and image through restarts, rotates the keys when due, and tells a side only the other's public key", func() {
		connect()
		keys, status := [2]string{here.key(), there.key()}, p.tunnel.await().Status
		Eventually(process.Terminate()).Should(gexec.Exit(0))
		start("peerlet:two")
		for _, deployment := range []handle[*appsv1.Deployment]{here.deployment(v1alpha1.PartGateway), there.deployment(v1alpha1.PartGateway), there.deployment(v1alpha1.PartDNS)} {
			deployment.await(HaveField("Spec.Template.Spec.Containers", ConsistOf(HaveField("Image", "peerlet:two"))))
		}
		Expect(here.deployment(v1alpha1.PartGateway).await().Spec.Template.Spec.PriorityClassName).To(Equal(object(p.home.SchedulingV1().PriorityClasses(), here.namespace).await().Name))
		p.tunnel.await(HaveField("Status.Image", "peerlet:two"))
		Eventually(process.Terminate()).Should(gexec.Exit(0))
		here.deployment(v1alpha1.PartGateway).delete()
		start("")
		here.deployment(v1alpha1.PartGateway).await(HaveField("Spec.Template.Spec.Containers", ConsistOf(HaveField("Image", "peerlet:two"))))
		Consistently(func() [2]string { return [2]string{here.key(), there.key()} }).Should(Equal(keys))
		Expect(p.tunnel.await().Status).To(And(HaveField("HomeRanges", status.HomeRanges), HaveField("RemoteRanges", status.RemoteRanges), HaveField("DNS", status.DNS)))
		Expect(string(there.secret().await().Data[part.ConfigKey])).NotTo(ContainSubstring(base64.StdEncoding.EncodeToString([]byte(keys[0]))))

		told := kit.Must(there.config()).PeerKey
		p.tunnel.change(func(t *v1alpha1.TunnelEndpoint) { t.Spec.KeyLifetime = &metav1.Duration{Duration: 10 * time.Second} })
		Eventually(here.key).ShouldNot(Equal(keys[0]))
		Eventually(there.key).ShouldNot(Equal(keys[1]))
		Eventually(there.config).Should(HaveField("PeerKey", And(HaveLen(32), Not(Equal(told)))))
	})

	It("makes a part again that someone deletes, and removes them all though the process was stopped as the tunnel went", func() {
		gateway := there.deployment(v1alpha1.PartGateway)
		first := gateway.await().UID
		gateway.delete()
		gateway.await(HaveField("UID", Not(Equal(first))))
		here.secret().await()
		Eventually(process.Terminate()).Should(gexec.Exit(0))
		p.tunnel.delete()
		p.command()
		p.offer.await(HaveField("Status.TunnelParts", false))
		for _, s := range []tunnelSide{here, there} {
			for _, exists := range []func() (bool, error){
				s.secret().exists, s.deployment(v1alpha1.PartGateway).exists, s.deployment(v1alpha1.PartDNS).exists,
				object(s.AppsV1().DaemonSets(s.namespace), part.Name(v1alpha1.PartAgent, s.origin)).exists, object(s.CoreV1().Services(s.namespace), part.Name(v1alpha1.PartGateway, s.origin)).exists,
			} {
				Expect(exists()).To(BeFalse())
			}
		}
		object(p.home.CoreV1().Namespaces(), here.namespace).await(beDeleting())
		Expect(object(p.remote.CoreV1().Namespaces(), there.namespace).await()).NotTo(beDeleting())
	})

	It("refuses a change to what decides the addresses", func() {
		changed := p.tunnel.await(haveConnection(v1alpha1.Connecting, ""))
		changed.Spec.AddressPool = "10.128.0.0/12"
		Expect(p.home.Apply(ctx, &v1alpha1.TunnelEndpoint{
			TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "TunnelEndpoint"},
			ObjectMeta: metav1.ObjectMeta{Namespace: p.system, Name: p.name}, Spec: changed.Spec,
		})).To(MatchError(ContainSubstring("delete the TunnelEndpoint")))
	})
})
