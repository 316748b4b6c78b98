package tunnel

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/tunnel/part"
)

var _ = Describe("The status", func() {
	flowing := part.Traffic{Transport: v1alpha1.TransportUDP, RoundTrip: time.Millisecond, Handshake: 7}
	never, connected := v1alpha1.Connection{}, findings{traffic: flowing}.connection(v1alpha1.Connection{})

	It("shows the traffic", func() {
		Expect(connected).To(Equal(v1alpha1.Connection{
			Status: v1alpha1.Connected, Transport: v1alpha1.TransportUDP, RoundTrip: metav1.Duration{Duration: time.Millisecond}, LastHandshake: metav1.Unix(7, 0),
		}))
	})

	DescribeTable("is", func(old v1alpha1.Connection, found findings, status v1alpha1.ConnectionStatus, message string) {
		Expect(found.connection(old)).To(And(HaveField("Status", status), HaveField("Message", message)))
	},
		Entry("connecting while parts start", never, findings{missing: []string{"no gateway", "no agent"}, failing: time.Hour}, v1alpha1.Connecting, "no gateway"),
		Entry("not connected without a name server", never, findings{traffic: flowing, missing: []string{"no dns"}}, v1alpha1.Connecting, "no dns"),
		Entry("an error at once if they cannot", never, findings{missing: []string{"no gateway"}, fault: "no image"}, v1alpha1.ConnectionError, "no image"),
		Entry("connected, with a word, despite one bad node", never, findings{traffic: flowing, fault: "one agent"}, v1alpha1.Connected, "one agent"),
		Entry("connected through a restart", connected, findings{missing: []string{"no gateway"}, failing: 5 * time.Second}, v1alpha1.Connected, ""),
		Entry("an error after longer", connected, findings{failing: part.Outage}, v1alpha1.ConnectionError, "nothing arrives from the remote gateway"),
	)

	DescribeTable("names a pod's trouble", func(container corev1.ContainerStatus, want string) {
		Expect(trouble(&corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{container}})).To(MatchRegexp(want))
	},
		Entry("none while it starts", corev1.ContainerStatus{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}}}, "^$"),
		Entry("its image", corev1.ContainerStatus{Image: "a:b", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull"}}}, "a:b.*--image"),
		Entry("its last words", corev1.ContainerStatus{LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: "a log\nerror: no TUN\n"}}}, "^error: no TUN$"),
		Entry("none once it runs again", corev1.ContainerStatus{Ready: true, LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: "error"}}}, "^$"),
	)
})

var _ = DescribeTable("The gateway, for the operator and the agents alike, is", func(older, newer part.Place, olderWins bool) {
	older.Part, newer.Part, newer.Created = v1alpha1.PartGateway, v1alpha1.PartGateway, 1
	Expect((&part.Pod{Place: older}).Supersedes(&part.Pod{Place: newer})).To(Equal(olderWins))
},
	Entry("the old pod while the new one starts", part.Place{Ready: true}, part.Place{}, true),
	Entry("the new one once it is ready", part.Place{Ready: true}, part.Place{Ready: true}, false),
	Entry("the old one if the new one is ending", part.Place{Ready: true}, part.Place{Ready: true, Ending: true}, true),
	Entry("the new one if neither is ready", part.Place{}, part.Place{}, false),
)
