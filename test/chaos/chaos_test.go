package chaos

import (
	"context"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/kit"
)

// The outages take minutes of waiting, so they begin first, each in a peering of its own, and are judged last.
var _ = Describe("Peerlet", Ordered, ContinueOnFailure, func() {
	var (
		pair        []*replica
		cut, frozen *outage
	)
	BeforeAll(func(ctx SpecContext) {
		frozen = beginOutage(ctx, "frozen", func(r *replica) func() { return r.hold(syscall.SIGSTOP, syscall.SIGCONT) })
		cut = beginOutage(ctx, "cut", func(r *replica) func() { r.proxies[remote].Cut(); return r.proxies[remote].Heal })
		pair = peer(ctx, churned, 2)
	})

	DescribeTable("is watched by an observer that notices a saboteur",
		func(ctx SpecContext, namespace, workload string, sabotage func(context.Context, *corev1.Pod), violations ...string) {
			createNamespace(ctx, namespace)
			if workload == "batch" {
				create(ctx, home.BatchV1().Jobs(namespace).Create, job(workload, churned, 1))
			} else {
				create(ctx, home.AppsV1().StatefulSets(namespace).Create, statefulSet(workload, churned, 1))
			}
			pod := awaitPod(namespace, workload, churned)
			Expect(observed.verdict(namespace).Violations).To(BeEmpty())
			sabotage(ctx, pod)
			for _, violation := range violations {
				Eventually(observed.verdict).WithArguments(namespace).Should(HaveField("Violations", ContainElement(HavePrefix(violation))))
			}
		},
		Entry("who runs a Job's pod again", "again", "batch", double, ranTwice),
		Entry("who doubles an ordinal", "doubled", "db", double, ordinalTwice),
		Entry("who reports success too early", "early", "batch", func(ctx context.Context, pod *corev1.Pod) {
			pods := home.CoreV1().Pods(pod.Namespace)
			Expect(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
				pod := kit.Must(pods.Get(ctx, pod.Name, metav1.GetOptions{}))
				kit.Exit(pod, 0)
				_, err := pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
				return err
			})).To(Succeed())
		}, falseSuccess, falseCount),
		Entry("who deletes a healthy copy", "deleted", "batch", func(ctx context.Context, pod *corev1.Pod) {
			Expect(remote.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{})).To(Succeed())
		}, killed, failed),
		Entry("who deletes a healthy pod at home, as the program", "posing", "batch", func(ctx context.Context, pod *corev1.Pod) {
			Expect(kit.Connect(ctx, pair[0].proxies[home].Kubeconfig).CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{})).To(Succeed())
		}, killed),
		Entry("who leaves a copy behind", "littered", "batch", func(ctx context.Context, pod *corev1.Pod) {
			double(ctx, pod)
			Expect(home.BatchV1().Jobs(pod.Namespace).Delete(ctx, "batch", cascade)).To(Succeed())
			Eventually(observed.leftovers).WithArguments(ctx, pod.Namespace).Should(ConsistOf("running double", "remote pod double"))
		}),
	)

	outages := func() {
		DescribeTable("lets a Deployment fail over and keeps a Job's pod when the eviction timeout is outlasted",
			func(ctx SpecContext, o **outage) { (*o).outlast(ctx) },
			Entry("by a cut remote", &cut),
			Entry("by a stopped process", &frozen),
		)
	}
	// Kubernetes gives up an eviction that falls into a restart of the API server, so only the long wait overlaps the faults.
	if *toleration != defaultToleration {
		outages()
	}
	It("kills, doubles and leaves behind nothing while workloads churn under random faults", func(ctx SpecContext) { churn(ctx, pair) })
	if *toleration == defaultToleration {
		outages()
	}
})

// double starts a second copy of a home pod, without the labels by which the program would find and remove it.
func double(ctx context.Context, pod *corev1.Pod) {
	create(ctx, remote.CoreV1().Pods(pod.Namespace).Create, kit.Pod(pod.Namespace, "double", "", func(second *corev1.Pod) {
		second.Labels, second.Annotations = pod.Labels, map[string]string{v1alpha1.AnnotationHomeUID: string(pod.UID)}
		second.Spec.RestartPolicy = pod.Spec.RestartPolicy
	}))
}
