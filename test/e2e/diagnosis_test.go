package e2e

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/kit"
)

var _ = Describe("kubectl describe pod", func() {
	DescribeTable("shows a kubelet's warning", Label("differential"), func(reason, warning string, changes ...change) {
		compare("Warning "+reason, func(s scope) string {
			s.submit("p", changes...)
			s.describes("pod p", warning)
			var found []corev1.Event
			events := kit.Must(s.CoreV1().Events(s.namespace).List(ctx, metav1.ListOptions{}))
			Expect(events.Items).To(ContainElement(HaveField("Message", ContainSubstring(warning)), &found))
			return found[0].Type + " " + found[0].Reason
		})
	},
		Entry("of an image that cannot be pulled", "Failed", `Failed to pull image "absent.invalid/image"`, container("image: absent.invalid/image")),
		Entry("of a failing probe", "Unhealthy", "Readiness probe failed: sick", container(`readinessProbe: {exec: {command: [sh, -c, "echo sick; exit 1"]}, timeoutSeconds: 30}`)),
		Entry("of a volume that cannot be mounted", "FailedMount", `secret "absent" not found`, mount("secret: {secretName: absent}")),
	)

	It("shows where the pod runs", func() {
		s := on(virtualNode)
		s.start("p")
		twin := kit.Must(s.there().get("p"))
		s.describes("pod p", "remote-namespace: "+twin.Namespace, "remote-node: "+twin.Spec.NodeName)
	})

	DescribeTable("shows why a pod stays at home", func(why string, changes ...change) {
		s := on(virtualNode)
		s.submit("p", append(changes, bound)...)
		s.describes("pod p", why)
		s.await("p", "^Pending/Offload")
		Expect(remote.list(v1alpha1.LabelHomeNamespace + "=" + s.namespace)).To(BeEmpty())
	},
		Entry("for Pod Security", `violates PodSecurity "baseline`, container("securityContext: {privileged: true}")),
		Entry("for a host path", "hostPath volumes", mount("hostPath: {path: /tmp}")),
		Entry("for a claim that is missing", "there is no claim data yet", mount("persistentVolumeClaim: {claimName: data}")),
		Entry("for a home volume", "claim p-v, whose storage is in this cluster",
			mount("ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}}")),
	)

	It("shows a remote quota's refusal, and the pod runs once that is lifted", func() {
		s := on(virtualNode)
		s.start("first")
		s.there().kubectl("create quota lender --hard pods=1")
		Eventually(func() error { _, err := s.there().rehearse(); return err }).Should(MatchError(ContainSubstring("exceeded quota")))
		s.submit("p", kit.Once, script("true"))
		s.describes("pod p", "exceeded quota: lender")
		s.there().kubectl("delete quota lender")
		s.await("p", "^Succeeded ")
	})

	It("shows why the remote cannot schedule the pod, which can still be deleted", func() {
		s := on(virtualNode)
		s.submit("p", bound, spec("nodeSelector: {kubernetes.io/arch: abacus}, terminationGracePeriodSeconds: 3600"))
		s.describes("pod p", "in the remote cluster", "didn't match Pod's node affinity/selector")
		s.kubectl("delete pod p --timeout 2m")
		Expect(s.there().list("")).To(BeEmpty())
	})

	It("says how to consent, and the pod runs once that is done", func() {
		s := on(virtualNode)
		s.submit("p", blanket, bound)
		consent := "label namespace " + s.namespace + " " + v1alpha1.LabelOffload + "=allow"
		s.describes("pod p", "kubectl "+consent)
		Expect(remote.list(v1alpha1.LabelHomeNamespace + "=" + s.namespace)).To(BeEmpty())
		s.kubectl(consent)
		s.await("p", "^Running .* Ready=True")
	})

	It("says that a DaemonSet's pod never goes, and that pod is not replaced", func() {
		s := on(virtualNode)
		selector, template := s.workload("agent")
		s.create(&appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: "agent"}, Spec: appsv1.DaemonSetSpec{Selector: selector, Template: template}})
		s.describes("pods", "DaemonSet and static pods are never offloaded")
		Consistently(s.list).WithArguments("").Should(ConsistOf(And(HaveField("UID", s.list("")[0].UID), HaveField("Status.Phase", corev1.PodPending))))
		Expect(remote.list(v1alpha1.LabelHomeNamespace + "=" + s.namespace)).To(BeEmpty())
	})
})
