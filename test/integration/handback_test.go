package integration

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/kit"
)

func handBackAfter(wait time.Duration) func(*v1alpha1.ResourceOfferSpec) {
	return func(spec *v1alpha1.ResourceOfferSpec) { spec.HandBackAfter = &metav1.Duration{Duration: wait} }
}

func ownedBy(version, kind, name string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: version, Kind: kind, Name: name, UID: types.UID(name), Controller: new(true)}}
	}
}

// ofJob makes a Job whose failure policy, if it has one, takes that action on a disruption.
func (p *peer) ofJob(action batchv1.PodFailurePolicyAction) func(*corev1.Pod) {
	job := &batchv1.Job{ObjectMeta: named(unique("job")), Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: kit.Pod("", "", "", kit.Once).Spec}}}
	if action != "" {
		job.Spec.PodFailurePolicy = &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{
			{Action: action, OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget}}},
		}}
	}
	return ownedBy("batch/v1", "Job", create(p.home.BatchV1().Jobs(p.namespace), job).name)
}

// findNoRoom plays the remote scheduler.
func (p pod) findNoRoom() pod {
	GinkgoHelper()
	p.twin().changeStatus(func(twin *corev1.Pod) {
		twin.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: "Insufficient cpu"}}
	})
	return p
}

func (p pod) awaitHandBack(cause string) {
	GinkgoHelper()
	p.await(beDisrupted(), HaveField("Status.Reason", "HandedBack"), say(cause))
}

// keepsWaiting outlasts a handBackAfter of one second.
func (p pod) keepsWaiting() {
	GinkgoHelper()
	Consistently(p.twin().exists).WithTimeout(4 * time.Second).Should(BeTrue())
	Expect(p.get()).To(bePhase(corev1.PodPending))
}

var _ = Describe("Hand-back", func() {
	It("is at once, with no copy, for a pod that no remote node could hold, even a Job's", func() {
		p := served()
		p.addWorker(10)
		p.awaitCPUs("18")
		for _, large := range []pod{p.submit("large", requesting("12")), p.submit("batch", requesting("12"), kit.Once, p.ofJob(""))} {
			large.awaitHandBack("no remote node is large enough for its requests (cpu 12)")
			Expect(large.runs()).To(BeZero())
		}
		p.run("fits", requesting("10"))
	})

	It("follows the timeout, and only once the copy has gone", func() {
		const timeout = 3 * time.Second
		web := served(handBackAfter(timeout)).submit("web")
		web.twin().change(tracked)
		since := time.Now()
		web.findNoRoom().twin().await(beDeleting())
		Expect(time.Since(since)).To(BeNumerically(">=", timeout))
		Consistently(web.get).Should(bePhase(corev1.PodPending))
		web.twin().change(func(twin *corev1.Pod) { twin.Finalizers = nil })
		web.awaitHandBack("Insufficient cpu")
		Expect(web.runs()).To(Equal(1))
	})

	It("spares a pod that gets a node at the last moment", func() {
		p, resume := served(handBackAfter(time.Second)), make(chan struct{})
		p.toRemote.on("^DELETE", hold(resume))
		deletes := p.toRemote.sent("^DELETE")
		web := p.submit("web").findNoRoom()
		Eventually(deletes).ShouldNot(BeEmpty())
		web.launch()
		close(resume)
		web.await(bePhase(corev1.PodRunning))
		p.catchUp()
		web.expectUndisturbed()
	})

	It("takes a Job's pod only if the Job ignores disruptions", func() {
		p := served(handBackAfter(time.Second))
		submit := func(action batchv1.PodFailurePolicyAction) pod {
			return p.submit(unique("batch"), kit.Once, p.ofJob(action)).findNoRoom()
		}
		plain, counting := submit(""), submit(batchv1.PodFailurePolicyActionCount)
		submit(batchv1.PodFailurePolicyActionIgnore).awaitHandBack("Insufficient cpu")
		plain.keepsWaiting()
		counting.start()
	})

	It("leaves a pod at a remote queue's gate", func() {
		p := served(handBackAfter(time.Second))
		p.toRemote.on(podCreates, rewrite(func(twin *corev1.Pod) {
			twin.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/queue"}}
		}))
		queued := p.submit("queued", kit.Once)
		queued.twin().await(haveCondition(corev1.PodScheduled, "False", corev1.PodReasonSchedulingGated))
		queued.keepsWaiting()
		queued.twin().change(func(twin *corev1.Pod) { twin.Spec.SchedulingGates = nil })
		queued.start()
	})

	It("leaves even a large pod to an autoscaler", func() {
		p := served(handBackAfter(time.Second), func(spec *v1alpha1.ResourceOfferSpec) { spec.Autoscaled = true })
		p.submit("large", requesting("64")).findNoRoom().keepsWaiting()
	})

	It("leaves the node our pods' requests and the largest gap, as those change", func() {
		p := served()
		p.addWorker(6)
		p.addWorker(6)
		ours := p.run("ours", requesting("7"))
		p.awaitCPUs("19800m")
		p.submit("large", requesting("11")).awaitHandBack("large enough")
		node := p.node.await(haveAllocatable(corev1.ResourceCPU, "13"))
		Expect(node.Status.Capacity.Cpu().String()).To(Equal("19800m"))
		ours.exit(0)
		p.awaitCPUs("10")
	})

	It("waits longer for an owner's next pod, and not for another's", func() {
		p := served()
		submit := func(owner string) pod {
			return p.submit(unique(owner), requesting("11"), ownedBy("apps/v1", "ReplicaSet", owner))
		}
		submit("web").awaitHandBack("large enough")
		since := time.Now()
		second := submit("web")
		second.await(bePhase(corev1.PodPending), say("it will be handed back"))
		submit("other").awaitHandBack("large enough")
		second.awaitHandBack("large enough")
		Expect(time.Since(since)).To(BeNumerically(">=", 10*time.Second))
	})
})
