package e2e

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/kit"
)

// perNode counts pods by their node.
func perNode(pods []corev1.Pod) map[string]int {
	counts := map[string]int{}
	for _, pod := range pods {
		counts[pod.Spec.NodeName]++
	}
	return counts
}

var _ = Describe("In the remote cluster", func() {
	It("pods spread over the nodes", func() {
		s := on(virtualNode)
		s.deploy("web", 4, spec(`topologySpreadConstraints: [{maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule,
			labelSelector: {matchLabels: {app: web}}, matchLabelKeys: [pod-template-hash]}]`))
		Expect(perNode(s.there().list(""))).To(ConsistOf(2, 2))
	})

	It("anti-affinity keeps pods apart", func() {
		s := on(virtualNode)
		// The home scheduler sees one node, and would let only one of them on it.
		apart := []change{bound, meta("labels: {app: web}"), spec(`affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [
			{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}}`)}
		s.start("a", apart...)
		s.start("b", apart...)
		Expect(perNode(s.there().list(""))).To(ConsistOf(1, 1))
		s.submit("c", apart...)
		s.describes("pod c", "anti-affinity")
	})

	It("pods get the offer's podDefaults, which they do not see", func() {
		p, class := peer(), "lent-"+rand.String(5)
		remote.kubectl("create priorityclass " + class + " --value=-5")
		DeferCleanup(remote.kubectl, "delete priorityclass "+class)
		p.offer("podDefaults: {labels: {tenant: guest}, annotations: {bill: home}, priorityClassName: " + class +
			", tolerations: [{key: lent, operator: Exists}], imagePullSecrets: [{name: mirror}]}, labels: {defaults: set}")
		Eventually(getNode).WithArguments(p.node).Should(HaveField("Labels", HaveKey("defaults")))
		s := on(p.node)
		Expect(s.run("p", "cat /v/f", mount("downwardAPI: {items: [{path: f, fieldRef: {fieldPath: metadata.labels}}]}"))).To(Equal(`app="p"`))
		Expect(s.there().get("p")).To(And(
			HaveField("Labels", HaveKeyWithValue("tenant", "guest")), HaveField("Annotations", HaveKeyWithValue("bill", "home")),
			HaveField("Spec.Priority", HaveValue(BeEquivalentTo(-5))), HaveField("Spec.Tolerations", ContainElement(HaveField("Key", "lent"))),
			HaveField("Spec.ImagePullSecrets", ConsistOf(HaveField("Name", "mirror"))),
		))
	})

	It("a LimitRange's requests cause no write loop, and a resize that it refuses is explained", func() {
		s := on(virtualNode)
		s.run("first", "true")
		s.there().create(kit.Set(&corev1.LimitRange{}, "metadata: {name: lender}, spec: {limits: [{type: Container, defaultRequest: {cpu: 10m}, max: {memory: 128Mi}}]}"))
		Eventually(s.there().rehearse).Should(HaveField("Spec.Containers", HaveEach(HaveField("Resources.Requests", Not(BeEmpty())))))
		version := s.start("p", container("resources: {limits: {memory: 64Mi}}")).ResourceVersion
		Expect(kit.Must(s.there().get("p")).Spec.Containers[0].Resources.Requests.Cpu().String()).To(Equal("10m"))
		// The kubelet may have a last word after Ready.
		Eventually(func() bool {
			last := version
			version = kit.Must(s.get("p")).ResourceVersion
			return version == last
		}).MustPassRepeatedly(20).Should(BeTrue(), "the pod comes to rest")

		s.kubectl("patch pod p --subresource resize --patch", "spec: {containers: [{name: main, resources: {limits: {memory: 1Gi}}}]}")
		s.describes("pod p", "maximum memory usage per Container is 128Mi")
		s.kubectl("set image pod/p main=busybox:1.37")
		s.await("p", `main:Running\+restarted`)
	})

	It("deleting a Job's pod fails it once, and the Job replaces it once", func() {
		s := on(virtualNode)
		s.job("")
		Eventually(s.list).WithArguments("").Should(ConsistOf(HaveField("Status.Phase", corev1.PodRunning)))
		first := s.list("")[0].Name
		s.there().kubectl("delete pod " + first)
		s.await(first, "^Failed.*DisruptionTarget=True")
		Eventually(s.list).WithArguments("").Should(ConsistOf(HaveField("Status.Phase", corev1.PodFailed), HaveField("Status.Phase", corev1.PodRunning)))
		Expect(s.there().list("")).To(ConsistOf(HaveField("Name", Not(Equal(first)))))
	})

	It("deleting the namespace of an ended pod changes nothing at home", func() {
		s := on(virtualNode)
		s.submit("p", kit.Once, script("exit 3"))
		s.await("p", "^Failed")
		there := s.there()
		remote.kubectl("delete --wait=false namespace " + there.namespace)
		there.awaitGone("p")
		Consistently(s.get).WithArguments("p").Should(WithTransform(summary, MatchRegexp("^Failed .*main:Error/3$")))
		Expect(there.list("")).To(BeEmpty())
	})

	Context("while nothing else runs", Serial, func() {
		It("another tenant's pod takes from the node's capacity, and ours does not", func() {
			offered := func() int64 { return kit.Must(getNode(virtualNode)).Status.Allocatable.Cpu().MilliValue() }
			half := container("resources: {requests: {cpu: 500m}}")
			before, tenant := offered(), remote.newNamespace(metav1.ObjectMeta{GenerateName: "tenant-"})
			on(virtualNode).start("ours", half)
			tenant.start("theirs", half, spec("nodeSelector: null"))
			Eventually(offered).Should(Equal(before-450), "the default share is 90 percent")
			tenant.kubectl("delete pod theirs")
			Eventually(offered).Should(Equal(before))
		})

		It("a plain drain works, and fails a pod that exits 0 on SIGTERM", func() {
			s := on(virtualNode)
			node := s.start("p", kit.Once, trapping("exit 0")).Annotations[v1alpha1.AnnotationRemoteNode]
			s.awaitLog("up")
			remote.cordon(node)
			remote.kubectl("drain --ignore-daemonsets --timeout 2m " + node)
			s.await("p", "^Failed/RemotePodEvicted .*DisruptionTarget=True.* main:Completed/0")
			Expect(s.there().list("")).To(BeEmpty())
		})
	})
})
