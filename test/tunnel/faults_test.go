package tunnel

import (
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/tunnel/part"
)

// A blow ends a part, and returns once it has ended.
type blow = func(*side, corev1.Pod)

func kill(s *side, victim corev1.Pod) {
	_, id, _ := strings.Cut(victim.Status.ContainerStatuses[0].ContainerID, "://")
	lab("on", victim.Spec.NodeName, "ctr", "--namespace", "k8s.io", "tasks", "kill", "--signal", "KILL", id)
	Eventually(s.pods).WithArguments(victim.Namespace, "").ShouldNot(ContainElement(HaveField("Status.ContainerStatuses", ContainElement(
		And(HaveField("ContainerID", HaveSuffix(id)), HaveField("State.Running", Not(BeNil())))))))
}

func remove(s *side, victim corev1.Pod) {
	Expect(s.CoreV1().Pods(victim.Namespace).Delete(ctx, victim.Name, metav1.DeleteOptions{})).To(Succeed())
	Eventually(s.pods).WithArguments(victim.Namespace, "").ShouldNot(ContainElement(HaveField("UID", victim.UID)))
}

// undisturbed returns what checks that the node has stayed Ready, and the shared pods have stayed as they are.
// An excuse matches a time at which it may have become Ready again.
func undisturbed(excuses ...types.GomegaMatcher) func() {
	Eventually(spare.ready).Should(BeTrue())
	before := spare.readiness()
	return func() {
		GinkgoHelper()
		Eventually(spare.ready).Should(BeTrue())
		Expect(spare.readiness().LastTransitionTime.Time).To(Or(append(excuses, BeTemporally("==", before.LastTransitionTime.Time))...))
		stillRunning()
	}
}

func stillRunning() {
	GinkgoHelper()
	for _, p := range awayPods {
		Eventually(home.pods).WithArguments(shop, "app="+p.Name).Should(ConsistOf(And(Satisfy(isReady), HaveField("Status.PodIP", p.podIP))))
		Expect(remote.pods(shop, "app="+p.Name)).To(ConsistOf(And(HaveField("UID", p.UID), HaveField("Status.ContainerStatuses", HaveEach(HaveField("RestartCount", BeZero()))))))
	}
}

// standsAlone checks the remote side while the tunnel is down.
func standsAlone() {
	GinkgoHelper()
	Expect(awayPods[0].failures(refused(leads(echoPort(homePods[0].from(awayPods[0])), homePods[0])...)...)).To(BeEmpty(), "the tunnel is down")
	timed("Offloaded pods reached each other by name after", resolveEachOther)
	timed("A Service left out home's pods after", func() { awayPods[0].spreads(servicePort("web"), awayPods...) })
	resolveEachOther()
}

func faultSpecs() {
	BeforeAll(func() {
		// This stranger's name must stay unknown when only the remote's DNS is left.
		remote.expose("default", "decoy", "app: decoy", "")
		renamedPods()
	})
	BeforeEach(func() {
		spare.settled(home)
		spare.settled(remote)
	})

	DescribeTable("with its node Ready and its pods running, when", func(transport v1alpha1.Transport, sideName, kind string, strike blow) {
		spare.over(transport)
		flows()
		// A busy machine can take so long to restart a part that the node is right to report an outage.
		outage := time.Now().Add(part.Outage - part.Silence).Truncate(time.Second)
		s, check := sideNamed(sideName), undisturbed(BeTemporally(">=", outage))
		timed("From the blow, traffic was back after (the goal is 10s)", func() {
			for _, victim := range spare.parts(s, kind) {
				strike(s, victim)
			}
			flows()
		})
		spare.settled(s)
		spare.await(transport)
		flows()
		check()
	},
		Entry("the home gateway is killed", v1alpha1.TransportUDP, "home", "gateway", kill),
		Entry("the remote gateway is killed", v1alpha1.TransportUDP, "remote", "gateway", kill),
		Entry("the home gateway is deleted", v1alpha1.TransportUDP, "home", "gateway", remove),
		Entry("the remote gateway is deleted", v1alpha1.TransportUDP, "remote", "gateway", remove),
		Entry("the home agents are killed", v1alpha1.TransportUDP, "home", "agent", kill),
		Entry("the remote agents are killed", v1alpha1.TransportUDP, "remote", "agent", kill),
		Entry("the home agents are deleted", v1alpha1.TransportUDP, "home", "agent", remove),
		Entry("the remote agents are deleted", v1alpha1.TransportUDP, "remote", "agent", remove),
		Entry("the home gateway is deleted under a port-forward", v1alpha1.TransportPortForward, "home", "gateway", remove),
		Entry("the remote gateway is killed under a port-forward", v1alpha1.TransportPortForward, "remote", "gateway", kill),
	)

	It("a restart of the process that relays it", func() {
		spare.over(v1alpha1.TransportPortForward)
		stillOpen, before := holdOpen(), spare.status()
		spare.stop()
		timed("From its start, traffic was back after (the goal is 10s)", func() {
			spare.start()
			flows()
		})
		stillOpen()
		Expect(spare.status()).To(And(HaveField("HomeRanges", before.HomeRanges), HaveField("RemoteRanges", before.RemoteRanges), HaveField("DNS", before.DNS)))
	})

	It("a gateway that stays away, and comes back on another node", func() {
		spare.over(v1alpha1.TransportUDP)
		old := spare.parts(remote, "gateway")[0]
		uncordon := remote.cordon(remote.workers...)
		DeferCleanup(uncordon)
		remove(remote, old)
		standsAlone()
		Eventually(spare.status).Should(HaveField("Connection", And(HaveField("Status", v1alpha1.ConnectionError), HaveField("Message", Not(BeEmpty())))))
		Eventually(spare.ready).Should(BeFalse())

		for _, node := range remote.workers {
			if node != old.Spec.NodeName {
				remote.cordon(node)()
			}
		}
		heals()
		Expect(spare.parts(remote, "gateway")).To(ConsistOf(HaveField("Status.PodIP", Not(Equal(old.Status.PodIP)))))
		Eventually(spare.ready).Should(BeTrue())
		stillRunning()
	})

	It("an outage that begins and ends while Peerlet is down", func() {
		spare.over(v1alpha1.TransportUDP)
		flows()
		spare.stop()
		DeferCleanup(func() { spare.start() })
		lab("udp", "none")
		awayPods[0].spreads(servicePort("web"), awayPods...)
		lab("udp", "all")
		heals()
		awayPods[0].spreads(servicePort("web"), homePods[0], homePods[1], awayPods[0], awayPods[1])
	})

	It("a cut link, during which offloaded pods keep to each other", func() {
		spare.over(v1alpha1.TransportUDP)
		flows()
		lab("cut", "remote")
		DeferCleanup(lab, "heal", "remote")
		standsAlone()
		renamedPods()[0].passes(unknown("decoy.default")...)
		Eventually(spare.ready).Should(BeFalse())

		lab("heal", "remote")
		heals()
		awayPods[0].spreads(servicePort("web"), homePods[0], homePods[1], awayPods[0], awayPods[1])
		Eventually(spare.ready).Should(BeTrue())
		stillRunning()
	})
}
