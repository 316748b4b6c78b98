package chaos

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const defaultToleration = 300

// outage is a peering that is out of order, with a Deployment and a Job. Its name is its node's and its namespace's.
type outage struct {
	name       string
	web, batch *corev1.Pod
	began      time.Time
	repair     func()
}

func beginOutage(ctx context.Context, name string, sever func(*replica) (repair func())) *outage {
	r, pool := peer(ctx, name, 1)[0], "chaos.test/"+name
	join := func(node string) {
		patch(ctx, home.CoreV1().Nodes().Patch, node, `{"metadata":{"labels":{%q:"yes"}}}`, pool)
	}
	inPool := func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{pool: "yes"} }
	join(name)
	createNamespace(ctx, name)
	create(ctx, home.BatchV1().Jobs(name).Create, job("batch", "", 1, inPool))
	create(ctx, home.AppsV1().Deployments(name).Create, deployment("web", "", 1, inPool, func(pod *corev1.Pod) {
		for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
			if *toleration != defaultToleration {
				pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: toleration})
			}
		}
	}))
	o := &outage{name: name, web: awaitPod(name, "web", name), batch: awaitPod(name, "batch", name)}
	join(spare)
	observed.disturbing(o.web)
	o.began, o.repair = time.Now(), sever(r)
	DeferCleanup(o.repair)
	return o
}

func (o *outage) outlast(ctx context.Context) {
	By("waiting for the Deployment to fail over")
	tolerated := time.Duration(*toleration) * time.Second
	var replacement *corev1.Pod
	Eventually(podsIn).WithArguments(home, o.name, "web").WithTimeout(tolerated + patience).Should(ContainElement(
		And(HaveField("Spec.NodeName", spare), HaveField("Status.Conditions", ContainElement(isReady))), &replacement))
	failedOver := replacement.CreationTimestamp.Sub(o.began)
	Expect(failedOver).To(BeNumerically(">", tolerated-time.Second))
	Expect(observed.running(o.name)).To(ConsistOf(idOf(o.web), idOf(o.batch), idOf(replacement)), "the remote pods keep running")
	Expect(podsIn(home, o.name, "web")).To(HaveLen(2), "the evicted pod stays while its copy does")
	Expect(podsIn(home, o.name, "batch")).To(ConsistOf(And(
		HaveField("UID", o.batch.UID), HaveField("DeletionTimestamp", BeNil()), HaveField("Spec.Tolerations", HaveEach(HaveField("TolerationSeconds", BeNil()))))))

	By("repairing it")
	repaired := time.Now()
	o.repair()
	awaitStep(o.name, 2)
	AddReportEntry("Outage", fmt.Sprintf("%s for %s: failed over after %s, in step %s after the repair", o.name,
		repaired.Sub(o.began).Round(time.Second), failedOver.Round(time.Second), time.Since(repaired).Round(100*time.Millisecond)))
	awaitReady(ctx, o.name)
	Expect(observed.running(o.name)).To(ConsistOf(idOf(o.batch), idOf(replacement)))

	By("letting the Job finish")
	patch(ctx, home.CoreV1().Pods(o.name).Patch, o.batch.Name, `{"metadata":{"annotations":{%q:"0s"}}}`, annotationWork)
	Eventually(func() (*batchv1.Job, error) {
		return home.BatchV1().Jobs(o.name).Get(ctx, "batch", metav1.GetOptions{})
	}).Should(
		HaveField("Status", And(HaveField("Succeeded", int32(1)), HaveField("Failed", BeZero()))))
	tidy(ctx, o.name)
	Expect(observed.verdict(o.name)).To(Equal(verdict{Violations: []string{}, Offloaded: 2}))
}
