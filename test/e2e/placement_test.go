package e2e

import (
	"fmt"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/kit"
)

func inRepository(path string) string { return filepath.Join(filepath.Dir(kit.Binary()), "..", path) }

// apply applies a file of examples/ as it is.
func (s scope) apply(example string) {
	GinkgoHelper()
	s.kubectl("apply --filename", inRepository("examples/"+example))
}

// closeSharedPeer is for a Serial spec whose pods name no node, and must go to a peer of its own.
func closeSharedPeer() { home.cordon(virtualNode) }

func milliCPUs(amount int64) change {
	return container(fmt.Sprintf("resources: {requests: {cpu: %dm}}", amount))
}

func (p peering) awaitAllocatable(name corev1.ResourceName, amount string) {
	GinkgoHelper()
	Eventually(offered).WithArguments(p.node).Should(HaveKeyWithValue(name, new(resource.MustParse(amount)).String()))
}

// states counts a namespace's pods by "PHASE[/REASON] [NODE]".
func (s scope) states() map[string]int {
	counts := map[string]int{}
	for _, pod := range s.list("") {
		state := string(pod.Status.Phase)
		if pod.Status.Phase == corev1.PodFailed {
			state += "/" + pod.Status.Reason
		}
		counts[strings.TrimSpace(state+" "+pod.Spec.NodeName)]++
	}
	return counts
}

var _ = Describe("Placement", func() {
	It("offers the GPUs of an autoscaled pool at zero nodes, and their pod waits for the scale-up", func() {
		const gpu = "example.com/gpu"
		p := peer()
		p.offer("autoscaled: true, handBackAfter: 1s, resourceQuota: {hard: {" + gpu + ": 2}}")
		p.awaitAllocatable(gpu, "2")
		s := on(p.node)
		s.submit("p", kit.Once, script("true"), container("resources: {limits: {"+gpu+": 1}}"))
		s.describes("pod p", "Insufficient "+gpu)
		settles(s.states, Equal(map[string]int{"Pending " + p.node: 1}))
		install := func(count string) {
			remote.kubectl("patch node "+remote.workers()[0].Name+" --subresource status --type merge --patch",
				fmt.Sprintf("status: {capacity: {%s: %s}, allocatable: {%[1]s: %[2]s}}", gpu, count))
		}
		install("'1'")
		DeferCleanup(install, "null")
		s.await("p", "^Succeeded ")
	})

	It("admits new pods when finished ones fill the share", func() {
		p := peer()
		p.offer("resourceQuota: {hard: {cpu: 50m}}")
		p.awaitAllocatable(corev1.ResourceCPU, "50m")
		s := on(p.node)
		for _, name := range []string{"first", "second"} {
			Expect(s.run(name, "hostname", milliCPUs(50))).To(Equal(name))
		}
	})

	It("shows a refusal that comes of a remote webhook", func() {
		s := on(virtualNode)
		remote.create(kit.Set(&admissionv1.ValidatingWebhookConfiguration{}, fmt.Sprintf(`metadata: {name: %s}, webhooks: [{name: gate.example.com,
			clientConfig: {service: {namespace: default, name: absent}}, sideEffects: None, admissionReviewVersions: [v1],
			objectSelector: {matchLabels: {gate: %[1]s}}, rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]}]`, s.namespace)))
		DeferCleanup(remote.kubectl, "delete validatingwebhookconfiguration "+s.namespace)
		gated := meta("labels: {gate: " + s.namespace + "}")
		Eventually(func() error {
			_, err := remote.in("default").rehearse(gated)
			return err
		}).Should(MatchError(ContainSubstring("gate.example.com")))
		s.submit("p", gated)
		s.describes("pod p", `webhook "gate.example.com"`)
	})

	It("keeps home what tolerates everything, and status names a DaemonSet that waits", func() {
		s := on(virtualNode)
		selector, template := s.workload("agent", blanket)
		s.create(&appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: "agent"}, Spec: appsv1.DaemonSetSpec{Selector: selector, Template: template}})
		var placed *corev1.Pod
		Eventually(func() (_ *corev1.Pod, err error) {
			placed, err = s.rehearse(blanket, spec("nodeSelector: {kubernetes.io/hostname: "+s.node+"}"))
			return placed, err
		}).Should(isPlaced)
		s.create(placed)
		Eventually(func() string { return succeeds(program("status "+virtualNode+" --home", home.Kubeconfig)) }).WithPolling(slowPoll).Should(MatchRegexp(s.namespace + ".*DaemonSet/agent"))
		settles(s.states, Equal(map[string]int{"Pending " + virtualNode: 1, "Pending": 1}))
		Expect(remote.list(v1alpha1.LabelHomeNamespace + "=" + s.namespace)).To(BeEmpty())
	})

	It("follows examples/groups.yaml with a node for each remote one, which is drained alone", func() {
		p := peer()
		home.in("peerlet-system").kubectl("patch resourceoffer "+p.node+" --type merge --patch-file", inRepository("examples/groups.yaml"))
		s, hosts, spread := on(p.node), remote.workers(), map[string]int{}
		for _, host := range hosts {
			spread["Running "+p.node+"-"+host.Name] = 1
		}
		Eventually(home.polling("get node --ignore-not-found " + p.node)).Should(BeEmpty())
		s.deploy("web", int32(len(hosts)), spec("nodeSelector: null"), spec("nodeSelector: {"+v1alpha1.LabelPeering+": "+p.node+"}"),
			spec("affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {}}]}}"))
		Expect(s.states()).To(Equal(spread))
		for _, pod := range s.list("") {
			Expect(p.node + "-" + kit.Must(s.there().get(pod.Name)).Spec.NodeName).To(Equal(pod.Spec.NodeName))
			Expect(s.sh(pod.Name, "hostname")).To(Equal(pod.Name))
		}
		before, drained := s.there().containers(), p.node+"-"+hosts[0].Name
		home.kubectl("drain --ignore-daemonsets --timeout 2m " + drained)
		delete(spread, "Running "+drained)
		spread["Pending"] = 1
		Eventually(s.states).Should(Equal(spread))
		Expect(before).To(ContainElements(s.there().containers()))
	})

	Context("while nothing else runs", Serial, func() {
		It("hands back what fits no gap, without a loop, while a Job that must not fail waits", func() {
			p, tenant := peer(), remote.crowd(400)
			p.offer("sharePercentage: 100, handBackAfter: 2s")
			p.awaitAllocatable(corev1.ResourceCPU, fmt.Sprint(400*len(remote.workers()), "m"))
			s := on(p.node)
			selector, template := s.workload("large", milliCPUs(600))
			s.create(&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "large"}, Spec: appsv1.DeploymentSpec{Selector: selector, Template: template}})
			s.describes("pods", "HandedBack", "Insufficient cpu")
			s.start("small", milliCPUs(300))
			s.job("backoffLimit: 0", script("true"), milliCPUs(600), bound)
			Eventually(s.there().list).WithArguments("app=work").Should(HaveLen(1))
			settles(s.states, Equal(map[string]int{"Failed/HandedBack " + p.node: 1, "Pending": 1, "Running " + p.node: 1, "Pending " + p.node: 1}))

			tenant.kubectl("delete pods --all")
			s.kubectl("wait job/work --for condition=Complete --timeout 2m")
			s.kubectl("rollout status --timeout 2m deployment large")
		})

		It("fills home first with examples/burst.yaml", func() {
			const each = 8
			home.crowd(each*100 + 50)
			s, want := home.in("burst"), map[string]int{}
			DeferCleanup(s.kubectl, "delete namespace burst")
			s.apply("burst.yaml")
			for _, node := range home.workers() {
				want["Running "+node.Name] = each
			}
			fitting := each * len(want)
			s.kubectl(fmt.Sprint("scale deployment worker --replicas ", fitting))
			Eventually(s.states).Should(Equal(want))
			s.kubectl(fmt.Sprint("scale deployment worker --replicas ", fitting+2))
			want["Running "+virtualNode] = 2
			Eventually(s.states).Should(Equal(want))
		})

		It("makes no loop of two clusters that are peered both ways", func() {
			back := peering{kit.Start("--home", remote.Kubeconfig, "--remote", home.Kubeconfig, "--node-name", "back", "--kubelet-port", "0"), "back"}
			back.printed(`Node (\S+) is Ready`)
			DeferCleanup(func() {
				Expect(remote.API().Offers.Delete(ctx, back.node, metav1.DeleteOptions{})).To(Succeed())
				Eventually(back.Session).Should(gexec.Exit(0))
				home.kubectl("delete namespaces --wait=false --selector " + v1alpha1.LabelPeering + "=" + back.node)
			})
			out, in := on(virtualNode), remote.newNamespace(metav1.ObjectMeta{GenerateName: "back-"})
			in.node = back.node
			for _, way := range []struct{ from, to scope }{{out, remote}, {in, home}} {
				way.from.start("p", spec("tolerations: [{key: "+v1alpha1.TaintKey+", operator: Exists}, {operator: Exists}]"))
				names, cpus := []string{}, int64(0)
				for _, node := range way.to.workers() {
					names, cpus = append(names, node.Name), cpus+node.Status.Allocatable.Cpu().MilliValue()
				}
				Expect(way.to.in("").list(v1alpha1.LabelHomeNamespace + "=" + way.from.namespace)).To(ConsistOf(HaveField("Spec.NodeName", BeElementOf(names))))
				virtual := kit.Must(way.from.CoreV1().Nodes().Get(ctx, way.from.node, metav1.GetOptions{}))
				Expect(virtual.Status.Capacity.Cpu().MilliValue()).To(BeNumerically("<", cpus))
			}
		})
	})
})
