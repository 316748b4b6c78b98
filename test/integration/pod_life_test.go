package integration

import (
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/reflector"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/test/kit"
)

func restartsAlways(*corev1.Pod) {}

// tracked gives a pod a finalizer, as the Job controller does.
func tracked(pod *corev1.Pod) { pod.Finalizers = []string{"example.com/tracking"} }

func setCondition(kind corev1.PodConditionType, status corev1.ConditionStatus) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		others := slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
		pod.Status.Conditions = append(others, corev1.PodCondition{Type: kind, Status: status})
	}
}

// writes lists those to both clusters, from now on.
func (p *peer) writes() func() []string {
	atHome, remotely := p.toHome.writes(), p.toRemote.writes()
	return func() []string { return append(atHome(), remotely()...) }
}

// awaitQuiet waits for a stretch without writes, longer than any that the product puts off.
func (p *peer) awaitQuiet() {
	GinkgoHelper()
	Eventually(func() []string {
		writes := p.writes()
		time.Sleep(2500 * time.Millisecond)
		return writes()
	}).Should(BeEmpty())
}

// expectRest checks that the writes to both clusters stop.
func (p *peer) expectRest(period time.Duration) {
	GinkgoHelper()
	last := p.writes()
	p.awaitQuiet()
	Expect(len(last())).To(BeNumerically("<=", 8), "a few may have been under way, and met a conflict, but not %s", last())
	Consistently(p.writes(), period).Should(BeEmpty())
}

var _ = Describe("The life of a pod", func() {
	DescribeTable("keeps an ended pod as it ended, across a restart", func(code int32, phase corev1.PodPhase, remove func(pod)) {
		p := offered()
		first := p.serve()
		job := p.run("job", kit.Once)
		job.exit(code)
		ended := job.await(bePhase(phase))
		Expect(ended.Status.ContainerStatuses[0].State.Terminated.ExitCode).To(Equal(code))
		remove(job)
		first.stop()
		p.serve()
		p.catchUp()
		Consistently(job.get).Should(HaveField("Status", ended.Status))
		Expect(job.runs()).To(Equal(1))
	},
		Entry("when its copy is deleted", int32(0), corev1.PodSucceeded, func(job pod) { job.twin().delete() }),
		Entry("when its remote namespace is deleted", int32(3), corev1.PodFailed, func(job pod) { job.peer.removeNamespace(job.namespace) }),
	)

	DescribeTable("fails a pod once when its copy is deleted", func(kind func(*corev1.Pod), down bool) {
		p := offered()
		first := p.serve()
		job := p.run("job", kind, tracked)
		if down {
			first.stop()
		}
		job.twin().forceDelete()
		if down {
			p.serve()
		}
		failed := job.await(beDisrupted())
		p.run("replacement", kind)
		Consistently(job.get).Should(HaveField("ResourceVersion", failed.ResourceVersion))
		Expect(job.runs()).To(Equal(1))
	},
		Entry("for a Job", kit.Once, false),
		Entry("for a Job, while the process is down", kit.Once, true),
		Entry("for a Deployment, while the process is down", restartsAlways, true),
	)

	It("fails a pod that the lender drains, although it exits with 0", func() {
		p := served()
		job := p.run("job", kit.Once)
		states := history[*corev1.Pod](p.home.CoreV1().Pods(p.namespace), live.Filter{})
		twin := job.twin().await()
		Expect(metav1.GetControllerOf(twin)).NotTo(BeNil(), "kubectl drain refuses a pod without a controller")
		Expect(twin.Finalizers).To(BeEmpty())
		evict(p.remote, twin.Namespace, twin.Name)
		job.terminate()
		job.await(beDisrupted())
		Expect(states.all()).NotTo(ContainElement(bePhase(corev1.PodSucceeded)))
		Expect(job.runs()).To(Equal(1))
	})

	DescribeTable("tolerates an outage", func(kind func(*corev1.Pod), tolerance *metav1.Duration, seconds *int64) {
		p := served(func(spec *v1alpha1.ResourceOfferSpec) { spec.OutageTolerance = tolerance })
		tolerations := p.run("pod", kind).await().Spec.Tolerations
		for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
			Expect(tolerations).To(ContainElement(And(HaveField("Key", key), HaveField("TolerationSeconds", Equal(seconds)))))
		}
	},
		Entry("for the usual time if it is a Deployment's, so that it fails over", restartsAlways, nil, new(int64(300))),
		Entry("for ever if it runs to completion", kit.Once, nil, nil),
		Entry("for as long as the offer says if it runs to completion", kit.Once, &metav1.Duration{Duration: time.Hour}, new(int64(3600))),
	)

	DescribeTable("is left alone by a restart whose list is slow", func(side func(*peer) *path) {
		p := offered()
		first := p.serve()
		job := p.run("job", kit.Once)
		first.stop()
		const lists = `^GET .*/pods\?`
		answer, asked, version := make(chan struct{}), side(p).sent(lists), job.await().ResourceVersion
		side(p).on(lists, hold(answer))
		deletes := p.toRemote.sent("^DELETE")
		p.start()
		Eventually(asked).ShouldNot(BeEmpty())
		Consistently(job.get, 4*time.Second).Should(HaveField("ResourceVersion", version))
		close(answer)
		p.catchUp()
		job.expectUndisturbed()
		Expect(deletes()).To(BeEmpty())
	},
		Entry("at home", func(p *peer) *path { return p.toHome }),
		Entry("remotely", func(p *peer) *path { return p.toRemote }),
	)

	DescribeTable("outlasts 30 s of refusals", func(code int, pattern string) {
		p := served()
		old, doomed := p.run("old", kit.Once), p.run("doomed")
		states := history[*corev1.Pod](p.home.CoreV1().Pods(p.namespace), live.Filter{})
		p.toRemote.on(pattern, refuse(code))
		job, web := p.submit("job", kit.Once), p.submit("web")
		doomed.delete()
		job.await(HaveField("Status.Message", Not(BeEmpty())))
		Consistently(states.all, 30*time.Second).ShouldNot(ContainElement(bePhase(corev1.PodFailed)))
		Expect(doomed.exists()).To(BeTrue())
		p.toRemote.mend()
		for _, pod := range []pod{job.start(), web.start(), old} {
			pod.expectUndisturbed()
		}
		doomed.terminate()
		doomed.awaitGone()
	},
		Entry("with 500", http.StatusInternalServerError, "."),
		Entry("with 500 to writes alone", http.StatusInternalServerError, "^(POST|PUT|PATCH|DELETE)"),
		Entry("with 429", http.StatusTooManyRequests, "."),
	)

	DescribeTable("is not touched by another user of the remote", func(second func(first *peer) *peer) {
		a := served()
		b := second(a).withOffer()
		b.serve()
		kept, other := a.run("kept"), b.run("other")
		Expect(other.twin().await().Namespace).NotTo(Equal(kept.twin().await().Namespace))
		writes := b.toRemote.writes()
		b.offer.delete()
		other.terminate()
		b.offer.awaitGone()
		kept.expectUndisturbed()
		Expect(writes()).NotTo(ContainElement(MatchRegexp("/namespaces/%s(/|$)", a.namespace)))
	},
		Entry("that is another node of this home", func(a *peer) *peer { return newPeer(peer{namespace: a.namespace}) }),
		Entry("that is another home, with the same names", func(a *peer) *peer {
			return newPeer(peer{name: a.name, home: thirdCluster})
		}),
	)

	It("waits for the copy of a force-deleted namesake, and takes over neither its status nor its token", func() {
		p := served()
		p.publishCA()
		old := p.run("web-0", withToken)
		oldToken := object(p.remote.CoreV1().Secrets(p.namespace), reflector.TokenSecret(old.await()))
		Expect(oldToken.exists()).To(BeTrue())
		old.forceDelete()
		web := p.submit("web-0", withToken)
		old.twin().await(beDeleting())
		web.await(say("still stopping"))
		old.exit(1)
		Consistently(web.get).Should(And(bePhase(corev1.PodPending), HaveField("Status.ContainerStatuses", BeEmpty())))
		Expect(old.twin().client.Delete(ctx, "web-0", metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})).To(Succeed())
		web.start()
		sources := web.twin().await().Spec.Volumes[0].Projected.Sources
		Expect(sources[0].Secret.Name).To(And(Equal(reflector.TokenSecret(web.await())), Not(Equal(oldToken.name))))
		oldToken.awaitGone()
	})

	It("goes promptly if it is unscheduled remotely, or finished", func() {
		p := served()
		waiting, done := p.submit("waiting"), p.run("done", kit.Once)
		waiting.twin()
		done.exit(0)
		done.await(bePhase(corev1.PodSucceeded))
		for _, pod := range []pod{waiting, done} {
			within(2*time.Second, "pod "+pod.name+" gone", func() {
				pod.delete()
				pod.awaitGone()
				pod.twin().awaitGone()
			})
		}
	}, timed)

	It("goes only after its copy, and ends first if it has finalizers", func() {
		job := served().run("job", kit.Once, tracked)
		Expect(job.client.Delete(ctx, job.name, *metav1.NewDeleteOptions(17))).To(Succeed())
		job.twin().await(HaveField("DeletionGracePeriodSeconds", HaveValue(BeEquivalentTo(17))))
		Consistently(job.get).Should(And(bePhase(corev1.PodRunning), HaveField("DeletionGracePeriodSeconds", HaveValue(BeEquivalentTo(17)))))
		job.twin().forceDelete()
		job.await(bePhase(corev1.PodFailed), HaveField("DeletionGracePeriodSeconds", HaveValue(BeZero())))
	})

	It("stays Terminating while the remote is cut off, says why, and goes after the repair", func() {
		p := served()
		web := p.run("web")
		p.toRemote.Cut()
		Expect(web.client.Delete(ctx, web.name, *metav1.NewDeleteOptions(1))).To(Succeed())
		web.await(say("cannot go until its remote copy has"), say("does not answer"))
		Consistently(web.exists).Should(BeTrue())
		p.toRemote.mend()
		web.terminate()
		web.awaitGone()
	})

	It("is Ready again after the node controller has said otherwise", func() {
		p := offered()
		first := p.serve()
		web := p.run("web")
		web.changeStatus(setCondition(corev1.PodReady, corev1.ConditionFalse))
		web.await(beReady())
		first.stop()
		web.changeStatus(setCondition(corev1.PodReady, corev1.ConditionFalse))
		p.serve()
		web.await(beReady())
	})

	It("is Ready, with no write loop, when the remote adds requests and a container", func() {
		p := served()
		p.catchUp()
		create(p.remote.CoreV1().LimitRanges(p.namespace), &corev1.LimitRange{ObjectMeta: named("defaults"), Spec: corev1.LimitRangeSpec{
			Limits: []corev1.LimitRangeItem{{Type: corev1.LimitTypeContainer, DefaultRequest: cpus("100m")}},
		}})
		p.toRemote.on(`^POST .*/pods`, rewrite(func(twin *corev1.Pod) {
			twin.Spec.Containers = append(twin.Spec.Containers, corev1.Container{Name: "sidecar", Image: kit.Image})
		}))
		var web pod
		Eventually(func() *corev1.Pod { // until admission has heard of the range
			web = p.run(unique("web"))
			return web.twin().await()
		}).Should(And(HaveField("Spec.Containers", HaveLen(2)), HaveField("Status.QOSClass", corev1.PodQOSBurstable)))
		web.await(beReady(), HaveField("Status.ContainerStatuses", HaveLen(1)), HaveField("Status.QOSClass", corev1.PodQOSBestEffort))
		p.expectRest(2 * time.Second)
	})

	It("keeps a readiness gate that a home controller sets, and passes it on", func() {
		const gate corev1.PodConditionType = "example.com/registered"
		web := served().run("web", func(pod *corev1.Pod) { pod.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: gate}} })
		web.twin().changeStatus(setCondition(corev1.PodReady, corev1.ConditionFalse))
		Expect(web.get()).NotTo(beReady())
		web.changeStatus(setCondition(gate, corev1.ConditionTrue))
		web.twin().await(haveCondition(gate, "True"))
		web.twin().changeStatus(setCondition(corev1.PodReady, corev1.ConditionTrue))
		web.await(beReady(), haveCondition(gate, "True"))
	})

	It("runs when created together with its namespace", func() {
		p := served()
		var pods []pod
		for range 5 {
			p.namespace = newNamespace(p.home, unique("new"))
			pods = append(pods, p.submit("job", kit.Once))
		}
		for _, job := range pods {
			job.start().expectUndisturbed()
		}
	})

	It("collects a copy whose home pod went while the process was down, and no stranger", func() {
		p := offered()
		first := p.serve()
		orphan, kept := p.run("orphan"), p.run("kept")
		stranger := create(p.remote.CoreV1().Pods(p.namespace), kit.Pod(p.namespace, "stranger", ""))
		first.stop()
		orphan.forceDelete()
		p.serve()
		orphan.terminate()
		Consistently(stranger.get).ShouldNot(beDeleting())
		kept.expectUndisturbed()
	})

	It("does not take a stranger's pod of its name", func() {
		p := served()
		p.catchUp()
		stranger := create(p.remote.CoreV1().Pods(p.namespace), kit.Pod(p.namespace, "web", ""))
		version := stranger.await().ResourceVersion
		web := p.submit("web")
		web.await(say("already exists"))
		web.delete()
		web.awaitGone()
		Expect(stranger.get()).To(HaveField("ResourceVersion", version))
	})

	It("is not created twice when home refuses its status", func() {
		p := served()
		var refused atomic.Int32
		p.toHome.on(`^PUT .*/pods/job/status`, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			refused.Add(1)
			kit.Refuse(w, http.StatusInternalServerError)
		})
		job := p.submit("job")
		job.launch()
		Eventually(refused.Load).Should(BeNumerically(">", 0))
		job.twin().forceDelete()
		p.catchUp()
		p.toHome.mend()
		job.await(beDisrupted())
		Expect(job.runs()).To(Equal(1))
	})

	DescribeTable("costs few writes, and no reads", func(kind func(*corev1.Pod), atHome, remotely int) {
		const count = 10
		p := served()
		p.publishCA()
		p.run("first", kind)
		p.node.await(HaveField("Finalizers", ContainElement(v1alpha1.Finalizer)))
		p.expectRest(time.Second)
		homeWrites, remoteWrites := p.toHome.writes(), p.toRemote.writes()
		const reads = `^GET .*/(pods|secrets|configmaps|namespaces)/(pod|peer|kube-root)[^/]*$`
		homeReads, remoteReads := p.toHome.sent(reads), p.toRemote.sent(reads)
		for i := range count {
			Expect(remote.NodeOf(p.run(fmt.Sprint("pod-", i), kind).twin().await())).To(Equal(p.name))
		}
		Consistently(homeWrites).Should(HaveLen(count * atHome))
		Expect(remoteWrites()).To(HaveLen(count * remotely))
		Expect(append(homeReads(), remoteReads()...)).To(BeEmpty())
	},
		Entry("two as a rule", restartsAlways, 1, 1),
		Entry("one more to run to completion", kit.Once, 2, 1),
		Entry("two more with a token", withToken, 2, 2),
	)
})
