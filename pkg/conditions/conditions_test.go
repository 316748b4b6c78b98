package conditions

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
)

var _ = Describe("the conditions", func() {
	tunnel := func(status v1alpha1.ConnectionStatus) func(*Facts) {
		return func(f *Facts) {
			f.Tunnel = &v1alpha1.TunnelEndpoint{Status: v1alpha1.TunnelEndpointStatus{Connection: v1alpha1.Connection{Status: status}}}
		}
	}

	DescribeTable("follow the facts", func(change func(*Facts), kind corev1.NodeConditionType, want string) {
		facts, node := Facts{Offered: true, Group: &v1alpha1.Group{}}, &corev1.Node{}
		change(&facts)
		facts.Apply(node)
		Expect(node.Status.Conditions).To(HaveLen(6))
		Expect(node.Status.Conditions).To(HaveEach(HaveField("Message", Not(BeEmpty()))))
		Expect(node.Status.Conditions).To(ContainElement(And(HaveField("Type", kind),
			WithTransform(func(c corev1.NodeCondition) string { return string(c.Status) + " " + c.Reason }, Equal(want)))))
	},
		Entry("Ready with nothing on offer", func(*Facts) {}, corev1.NodeReady, "True RemoteReady"),
		Entry("no offer", func(f *Facts) { f.Offered = false }, corev1.NodeReady, "False OfferMissing"),
		Entry("no capacity yet", func(f *Facts) { f.Group = nil }, corev1.NodeReady, "False CapacityUnknown"),
		Entry("a fault", func(f *Facts) { f.FaultReason, f.FaultMessage = "Unreachable", "cut" }, corev1.NodeReady, "False RemoteUnreachable"),
		Entry("a tunnel without a status", tunnel(""), corev1.NodeReady, "False TunnelConnecting"),
		Entry("a failed tunnel", tunnel(v1alpha1.ConnectionError), corev1.NodeNetworkUnavailable, "True TunnelError"),
		Entry("a connected tunnel", tunnel(v1alpha1.Connected), corev1.NodeNetworkUnavailable, "False TunnelConnected"),
		Entry("no tunnel", func(*Facts) {}, corev1.NodeNetworkUnavailable, "False NoPodNetwork"),
		Entry("pressure", func(f *Facts) { f.Group.Pressures = []corev1.NodeConditionType{corev1.NodePIDPressure} }, corev1.NodePIDPressure, "True RemoteHasPIDPressure"),
		Entry("in service though empty", func(f *Facts) { f.Empty = true }, Terminating, "False InService"),
		Entry("a cordon", func(f *Facts) { f.Cordoned = true }, Terminating, "True Draining"),
		Entry("a cordon leaves it Ready", func(f *Facts) { f.Cordoned = true }, corev1.NodeReady, "True RemoteReady"),
		Entry("a finished withdrawal", func(f *Facts) { f.Withdrawing, f.Empty = true, true }, Terminating, "True Drained"),
	)

	It("start Unknown", func() {
		Expect(UnknownNodeConditions()).To(And(HaveLen(6), HaveEach(HaveField("Status", corev1.ConditionUnknown))))
	})

	It("move a transition time only with the status", func() {
		long := metav1.NewTime(time.Unix(1, 0))
		node := &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionFalse, LastTransitionTime: long}}}}
		set := func(status corev1.ConditionStatus) metav1.Time {
			UpdateNodeCondition(node, corev1.NodeReady, func() (corev1.ConditionStatus, string, string) { return status, "Other", "" })
			return node.Status.Conditions[0].LastTransitionTime
		}
		Expect(set(corev1.ConditionFalse)).To(Equal(long))
		Expect(set(corev1.ConditionTrue)).NotTo(Equal(long))
	})
})
