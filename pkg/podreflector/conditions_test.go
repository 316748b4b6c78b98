package podreflector

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
)

var _ = DescribeTable("A pod has a sandbox at home", func(phase corev1.PodPhase, want bool) {
	twin := &corev1.Pod{Status: corev1.PodStatus{Phase: phase, Conditions: []corev1.PodCondition{{Type: corev1.PodReadyToStartContainers, Status: corev1.ConditionTrue}}}}
	Expect(holds(mirrored(&corev1.Pod{}, twin, view{}), corev1.PodReadyToStartContainers)).To(Equal(want))
	Expect(holds(ended(&corev1.Pod{}, twin, view{}), corev1.PodReadyToStartContainers)).To(BeFalse(), "once its copy is gone")
},
	Entry("while it runs", corev1.PodRunning, true),
	Entry("but not once it has succeeded, although its kubelet has yet to say so", corev1.PodSucceeded, false),
	Entry("nor once it has failed", corev1.PodFailed, false),
)
