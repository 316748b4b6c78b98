package e2e

import (
	"os/exec"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/conditions"
	"peerlet.dev/peerlet/test/kit"
)

// guarded returns a namespace with two pods on the node, of which a budget lets only one go.
func guarded(node string) scope {
	GinkgoHelper()
	s := on(node)
	s.deploy("web", 2)
	s.kubectl("create poddisruptionbudget web --selector app=web --min-available 1")
	s.kubectl("wait poddisruptionbudget/web --for jsonpath={.status.disruptionsAllowed}=1 --timeout 2m")
	return s
}

func (s scope) keepsOnePod() {
	GinkgoHelper()
	settles(func() []corev1.Pod { return s.list("") }, ConsistOf(HaveField("DeletionTimestamp", BeNil())))
}

// containers lists the remote containers that have started.
func (s scope) containers() (ids []string) {
	for _, pod := range s.list("") {
		for _, c := range pod.Status.ContainerStatuses {
			if c.ContainerID != "" {
				ids = append(ids, c.ContainerID)
			}
		}
	}
	return ids
}

var _ = Describe("The virtual node", func() {
	It("is Ready from two kubeconfigs, tainted, and has room", func() {
		peering{node: virtualNode}.awaitCondition(corev1.NodeReady, "True RemoteReady")
		Eventually(getNode).WithArguments(virtualNode).Should(HaveField("Spec.Taints",
			ConsistOf(corev1.Taint{Key: v1alpha1.TaintKey, Value: v1alpha1.TaintValue, Effect: corev1.TaintEffectNoSchedule})))
		node := kit.Must(getNode(virtualNode))
		Expect(node.Status.Allocatable.Memory().Sign()).To(Equal(1))
		Expect(node.Labels).To(HaveKeyWithValue(corev1.LabelOSStable, "linux"))
	})

	It("does what each line that the command prints promises", func() {
		p, s := peer(), home.in("default")
		name := p.node
		follow := func(heading string) {
			GinkgoHelper()
			By(heading)
			kit.Must(output(exec.Command("sh", "-c", strings.Replace(p.printed(heading+`.*:\n(.*)\n`), " NAME", " "+name, 1))))
		}
		runsOn := func(node types.GomegaMatcher) {
			GinkgoHelper()
			running := And(HaveField("Spec.NodeName", node), WithTransform(func(pod corev1.Pod) string { return summary(&pod) }, ContainSubstring(" Ready=True")))
			Eventually(s.list).WithArguments("app=" + name).Should(ConsistOf(running, running))
		}
		DeferCleanup(s.kubectl, "delete deployment "+name)
		s.deploy(name, 2, script("echo hello; "+idle), spec("nodeSelector: null, tolerations: null"))

		follow("Offload the Deployment")
		runsOn(Equal(p.node))
		s.node = p.node
		there := s.there()
		Expect(there.containers()).To(HaveLen(2))
		Eventually(s.polling("logs deployment/" + name)).Should(Equal("hello"))

		follow("Bring it home again")
		runsOn(Not(Equal(p.node)))
		Expect(there.list("")).To(BeEmpty())

		follow("Offload the Deployment")
		runsOn(Equal(p.node))
		follow("Drain the node")
		Expect(there.list("")).To(BeEmpty())

		follow("End the peering")
		Eventually(p.Session).Should(gexec.Exit(0))
		Expect(home.kubectl("get --ignore-not-found node " + p.node)).To(BeEmpty())
		Eventually(remote.polling("get namespace --ignore-not-found " + there.namespace)).WithPolling(slowPoll).Should(BeEmpty())
	})

	It("keeps its pods when cordoned, drains within a budget, and serves again when uncordoned", func() {
		p := peer()
		s := guarded(p.node)
		p.awaitCondition(conditions.Terminating, "False InService")
		home.kubectl("cordon " + p.node)
		p.awaitCondition(conditions.Terminating, "True Draining")
		Consistently(s.there().containers).Should(HaveLen(2))

		drain := background(home.command("drain --ignore-daemonsets " + p.node))
		Eventually(drain.Err).Should(gbytes.Say("disruption budget"))
		s.there().keepsOnePod()
		p.awaitCondition(conditions.Terminating, "True Draining")
		s.kubectl("delete poddisruptionbudget web")
		Eventually(drain).Should(gexec.Exit(0))
		Expect(s.there().list("")).To(BeEmpty())
		p.awaitCondition(conditions.Terminating, "True Drained")

		home.kubectl("uncordon " + p.node)
		p.awaitCondition(conditions.Terminating, "False InService")
		Eventually(s.there().containers).Should(HaveLen(2))
	})

	It("is withdrawn within a budget, and leaves only an empty namespace, which it names", func() {
		p := peer()
		s := guarded(p.node)
		s.expose("web", "")
		there := s.there()
		Expect(home.API().Offers.Delete(ctx, p.node, metav1.DeleteOptions{})).To(Succeed())
		there.keepsOnePod()
		p.awaitCondition(conditions.Terminating, "True Draining")

		s.kubectl("delete poddisruptionbudget web")
		Eventually(p.Session).Should(gexec.Exit(0))
		Expect(p.Err).To(gbytes.Say("left in the remote cluster.*" + there.namespace))
		Expect(home.kubectl("get --ignore-not-found node " + p.node)).To(BeEmpty())
		Expect(home.API().Offers.List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + p.node})).To(HaveField("Items", BeEmpty()))
		Eventually(there.polling("get pods,services,endpointslices,secrets,configmaps --output name")).Should(Equal("configmap/kube-root-ca.crt"))
	})

	It("gives pods their address with --network routed, and takes it away with none", func() {
		p := peer("--network", "routed")
		s := on(p.node)
		s.expose("web", "")
		address := s.start("web").Status.PodIP
		Expect(address).To(And(Not(BeEmpty()), Equal(kit.Must(s.there().get("web")).Status.PodIP)))
		endpoints := s.polling("get endpointslices --output jsonpath={..addresses[0]}")
		Eventually(endpoints).Should(Equal(address))

		Eventually(p.Terminate()).Should(gexec.Exit(0))
		peerWith("--node-name", p.node, "--network", "none")
		Eventually(s.get).WithArguments("web").Should(HaveField("Status.PodIP", BeEmpty()))
		Eventually(endpoints).Should(BeEmpty())
	})

	It("restarts no container, and repeats no Job pod, when killed under load", SpecPriority(1), func() {
		p := peer()
		s := on(p.node)
		s.deploy("web", 3)
		there := s.there()
		s.kubectl("scale deployment web --replicas 8")
		s.job("completions: 8, parallelism: 4, backoffLimit: 0", script("sleep 2"))
		Eventually(there.list).WithArguments("app=work").WithPolling(10 * time.Millisecond).ShouldNot(BeEmpty())
		Eventually(p.Kill()).Should(gexec.Exit())
		before := there.containers()

		peerWith("--node-name", p.node)
		s.kubectl("wait job/work --for condition=Complete --timeout 2m")
		s.kubectl("rollout status deployment web --timeout 2m")
		Expect(there.containers()).To(And(HaveLen(16), ContainElements(before)))
		Expect(s.list("")).To(And(HaveLen(16), HaveEach(HaveField("Status.ContainerStatuses", ConsistOf(HaveField("RestartCount", BeZero()))))))
		Eventually(s.polling("exec deployment/web -- echo again")).Should(Equal("again"))
	})
})
