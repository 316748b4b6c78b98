package report

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var _ = DescribeTable("a pod is stuck", func(age time.Duration, deleted bool, status corev1.PodStatus, want string) {
	now := time.Unix(1e9, 0)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(now.Add(-age))}, Status: status}
	if deleted {
		pod.DeletionTimestamp = &pod.CreationTimestamp
	}
	reason, _ := stuck(pod, now)
	Expect(reason).To(Equal(want))
},
	Entry("not while it is new", time.Second, false, corev1.PodStatus{Phase: corev1.PodPending}, ""),
	Entry("not while it runs", time.Hour, false, corev1.PodStatus{Phase: corev1.PodRunning}, ""),
	Entry("not once it has failed", time.Hour, false, corev1.PodStatus{Phase: corev1.PodFailed, Message: "lost"}, ""),
	Entry("not within its grace period", -time.Minute, true, corev1.PodStatus{Phase: corev1.PodRunning}, ""),
	Entry("past its grace period", time.Minute, true, corev1.PodStatus{Phase: corev1.PodRunning}, "Terminating"),
	Entry("when it has long been Pending", time.Hour, false, corev1.PodStatus{Phase: corev1.PodPending}, "Pending"),
	Entry("when the remote refuses it", time.Second, false, corev1.PodStatus{Phase: corev1.PodPending, Reason: "OffloadWaiting", Message: "quota"}, "OffloadWaiting"),
	Entry("on a bad image", time.Second, false, corev1.PodStatus{Phase: corev1.PodPending, ContainerStatuses: []corev1.ContainerStatus{
		{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull"}}},
	}}, "ErrImagePull"),
)
