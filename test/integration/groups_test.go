package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/conditions"
	"peerlet.dev/peerlet/pkg/report"
	"peerlet.dev/peerlet/test/kit"
)

const zone = corev1.LabelTopologyZone

func groupBy(keys ...v1alpha1.LabelName) func(*v1alpha1.ResourceOfferSpec) {
	return func(spec *v1alpha1.ResourceOfferSpec) { spec.GroupBy = keys }
}

func labelled(key, value string) func(*corev1.Node) {
	return func(node *corev1.Node) { node.Labels[key] = value }
}

func boundTo(node handle[*corev1.Node]) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.NodeName = node.name }
}

// group is the virtual node of the remote nodes whose label has the value.
func (p *peer) group(value string) handle[*corev1.Node] {
	return object(p.home.CoreV1().Nodes(), p.name+"-"+value)
}

func (p *peer) nodes() []corev1.Node {
	return kit.Must(p.home.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: v1alpha1.LabelPeering + "=" + p.name})).Items
}

// awaitNodes waits until the peering has just these virtual nodes, all Ready.
func (p *peer) awaitNodes(nodes ...handle[*corev1.Node]) {
	GinkgoHelper()
	var want []OmegaMatcher
	for _, node := range nodes {
		want = append(want, And(HaveField("Name", node.name), beReady()))
	}
	Eventually(p.nodes).Should(ConsistOf(want))
}

// zoned returns an unserved offer, grouped by zone, with 10 CPUs in zone a and 4 in zone b.
func zoned(changes ...func(*v1alpha1.ResourceOfferSpec)) (p *peer, a, b handle[*corev1.Node]) {
	p = offered(append(changes, groupBy(zone))...)
	p.worker.change(labelled(zone, "a"))
	p.addWorker(4).change(labelled(zone, "b"))
	return p, p.group("a"), p.group("b")
}

var _ = Describe("Groups of remote nodes", func() {
	It("have their own capacity, labels and taints, and keep their pods", func() {
		p, a, b := zoned(func(spec *v1alpha1.ResourceOfferSpec) {
			spec.PodDefaults.Tolerations = []corev1.Toleration{{Key: "gpu", Operator: corev1.TolerationOpExists}}
		})
		p.worker.change(taint("gpu"))
		p.start()
		p.awaitNodes(a, b)
		a.await(haveLabel(zone, "a"), haveAllocatable(corev1.ResourceCPU, "9"), haveTaint("gpu"))
		b.await(haveLabel(zone, "b"), haveAllocatable(corev1.ResourceCPU, "3600m"), Not(haveTaint("gpu")))
		Expect(p.submit("web", boundTo(b)).twin().await().Spec.NodeSelector).To(Equal(map[string]string{zone: "b", poolLabel: p.name}))

		p.changeOffer(func(spec *v1alpha1.ResourceOfferSpec) { spec.ResourceQuota.Hard = cpus("9450m") })
		a.await(haveAllocatable(corev1.ResourceCPU, "6750m"))
		b.await(haveAllocatable(corev1.ResourceCPU, "2700m"))
	})

	It("give the nodes that lack the label a group too", func() {
		p := offered(groupBy(zone))
		p.start()
		Eventually(p.nodes).Should(ConsistOf(And(beReady(), HaveField("Labels", Not(HaveKey(zone))))))
		twin := p.submit("web", func(pod *corev1.Pod) { pod.Spec.NodeName = p.nodes()[0].Name }).twin().await()
		Expect(twin.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms).To(ContainElement(
			HaveField("MatchExpressions", ConsistOf(corev1.NodeSelectorRequirement{Key: zone, Operator: corev1.NodeSelectorOpDoesNotExist}))))
	})

	It("come and go with the remote's nodes, once their pods have ended", func() {
		p := offered(groupBy(corev1.LabelHostname))
		p.start()
		first := p.group(p.worker.name)
		p.awaitNodes(first)
		host := p.addWorker(4)
		second, state := p.group(host.name), host.await()
		p.awaitNodes(first, second)
		web := p.run("web", boundTo(second))

		host.delete()
		second.await(haveAllocatable(corev1.ResourcePods, "0"), haveAllocatable(corev1.ResourceCPU, "0"))
		p.submit("late", boundTo(second)).await(beDisrupted(), say("are gone"))
		web.expectUndisturbed()
		web.twin().forceDelete()
		p.awaitNodes(first)

		state.ResourceVersion = ""
		create(p.remote.CoreV1().Nodes(), state)
		p.awaitNodes(first, second)
		p.run("again", boundTo(second))
	})

	It("stay at zero nodes when autoscaled", func() {
		p, a, b := zoned(func(spec *v1alpha1.ResourceOfferSpec) { spec.Autoscaled = true })
		p.start()
		p.awaitNodes(a, b)
		p.worker.change(labelled(zone, "c"))
		p.awaitNodes(a, b, p.group("c"))
		p.submit("web", boundTo(a), requesting("8")).twin().await(HaveField("Spec.NodeSelector", HaveKeyWithValue(zone, "a")))
	})

	It("follow a change of groupBy, and a restart, without disturbing a pod", func() {
		p, a, b := zoned()
		p.changeOffer(groupBy())
		first := p.serve()
		old := p.run("old")
		p.changeOffer(groupBy(zone))
		p.awaitNodes(p.node, a, b)
		p.node.await(haveAllocatable(corev1.ResourcePods, "0"))
		young := p.run("young", boundTo(a))
		first.stop()
		p.start()
		p.run("later", boundTo(a)).exit(0)
		old.expectUndisturbed()
		old.exit(0)
		p.awaitNodes(a, b)

		p.changeOffer(groupBy())
		p.awaitNodes(p.node, a)
		p.awaitCPUs("12600m")
		young.expectUndisturbed()
	})

	DescribeTable("leave out a remote node", func(key, value string) {
		p := offered(groupBy(corev1.LabelHostname))
		other := p.addWorker(4)
		p.start()
		p.awaitNodes(p.group(p.worker.name), p.group(other.name))
		other.change(labelled(key, value))
		p.awaitNodes(p.group(p.worker.name))
	},
		Entry("that nodeSelector does not select", poolLabel, "another"),
		Entry("that is a virtual kubelet's", "type", "virtual-kubelet"),
		Entry("that is Liqo's", "liqo.io/type", "virtual-node"),
	)

	It("are drained one by one, shown by status, and removed by unpeer", func() {
		p, a, b := zoned()
		process := p.start()
		p.awaitNodes(a, b)
		stays, goes := p.run("stays", boundTo(a), requesting("2")), p.run("goes", boundTo(b))
		b.change(cordon(true))
		evict(p.home, p.namespace, goes.name)
		goes.terminate()
		b.await(haveCondition(conditions.Terminating, "True", "Drained"))
		Expect(a.get()).To(And(haveCondition(conditions.Terminating, "False"), HaveField("Spec.Unschedulable", false)))
		stays.expectUndisturbed()

		command := func(args ...string) *gexec.Session {
			return kit.Start(append(args, "--home", p.toHome.Kubeconfig, "--namespace", p.system)...)
		}
		Expect(string(command("status").Wait(patience).Out.Contents())).To(And(ContainSubstring(a.name+", Ready"), ContainSubstring(b.name+", Drained")))
		var summary report.Summary
		Expect(json.Unmarshal(command("status", "--output", "json").Wait(patience).Out.Contents(), &summary)).To(Succeed())
		Expect(summary.Peers).To(ConsistOf(And(HaveField("Ready", true), HaveField("Pods", 1), HaveField("Terminating", ""), HaveField("Nodes", HaveLen(2)))))
		Expect(fmt.Sprint(summary.Peers[0].Used.Cpu(), summary.Peers[0].Offered.Cpu())).To(Equal("2 12600m"))

		unpeer := command("unpeer", p.name, "--yes")
		stays.terminate()
		Eventually(unpeer).Should(gexec.Exit(0))
		Expect(p.nodes()).To(BeEmpty())
		Eventually(process.result).Should(Receive())
		p.expectWithdrawn()
	})

	It("number 200 in one process", timed, func() {
		const count = 200
		own := kit.Connect(ctx, startServer().kubeconfig)
		install(ctx, own)
		p := newPeer(peer{home: own, remote: thirdCluster}).withOffer(groupBy(corev1.LabelHostname))
		for range count - 1 {
			p.addWorker(4)
		}
		var process *gexec.Session
		within(time.Minute, "200 virtual nodes", func() {
			process = kit.Start(p.args()...)
			Eventually(p.nodes).WithTimeout(2 * patience).WithPolling(time.Second).Should(And(HaveLen(count), HaveEach(beReady())))
		})
		web := p.run("web", boundTo(p.group(p.worker.name)))
		if status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.Command.Process.Pid)); err == nil { // only Linux has the figure
			AddReportEntry("200 virtual nodes, peak memory: " + string(regexp.MustCompile(`VmHWM:\s*(.*)`).FindSubmatch(status)[1]))
		}
		within(time.Minute, "withdrawing 200 virtual nodes", func() {
			p.offer.delete()
			web.terminate()
			Eventually(process).WithTimeout(2 * patience).Should(gexec.Exit(0))
		})
		Expect(p.nodes()).To(BeEmpty())
	})
})
