package integration

import (
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"

	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/vnode"
	"peerlet.dev/peerlet/test/kit"
)

// freeze returns once every thread of the process has stopped, which is some time after the signal.
func freeze(process *gexec.Session) {
	GinkgoHelper()
	process.Signal(syscall.SIGSTOP)
	var status syscall.WaitStatus
	Eventually(func() (bool, error) {
		changed, err := syscall.Wait4(process.Command.Process.Pid, &status, syscall.WUNTRACED|syscall.WNOHANG, nil)
		return changed > 0, err
	}).Should(BeTrue())
}

func haveAddress(ip string) types.GomegaMatcher {
	return HaveField("Status.Addresses", ConsistOf(HaveField("Address", ip)))
}

func (p *peer) holder() string { return *p.lease.await().Spec.HolderIdentity }

func (p *peer) nodeHistory() *journal[*corev1.Node] {
	return history[*corev1.Node](p.home.CoreV1().Nodes(), live.Named(p.name))
}

var _ = Describe("Replicas", func() {
	DescribeTable("take over with the node Ready and its pods running", timed, func(signal syscall.Signal, bound time.Duration) {
		p := offered()
		leader := p.command()
		job, states := p.run("job", kit.Once), p.nodeHistory()
		p.command("--node-ip", "127.0.0.2")
		Consistently(p.node.get).Should(haveAddress("127.0.0.1"))
		signalled := time.Now()
		within(bound, "takeover after "+signal.String(), func() {
			leader.Signal(signal)
			p.node.await(haveAddress("127.0.0.2"))
		})
		// A second later, it cannot be the old leader's.
		p.heartbeat.await(HaveField("Spec.RenewTime.Time", BeTemporally(">", signalled.Add(time.Second))))
		p.catchUp()
		job.expectUndisturbed()
		Expect(states.all()).To(HaveEach(beReady()))
		if signal == syscall.SIGTERM {
			Eventually(leader).Should(gexec.Exit(0))
		}
	},
		Entry("after SIGTERM", syscall.SIGTERM, 2*time.Second),
		Entry("after kill -9", syscall.SIGKILL, 15*time.Second),
	)

	It("do no harm on waking from SIGSTOP, and compete again", timed, func() {
		p := offered()
		frozen := p.command()
		job, states := p.run("job", kit.Once), p.nodeHistory()
		toHome, toRemote := newPath(p.home), newPath(p.remote)
		successor := p.command("--node-ip", "127.0.0.2", "--home", toHome.Kubeconfig, "--remote", toRemote.Kubeconfig)
		p.awaitQuiet() // no fence can stop a write that is on its way out
		var missed pod
		within(15*time.Second, "takeover after SIGSTOP", func() {
			freeze(frozen)
			missed = p.submit("missed", kit.Once)
			p.node.await(haveAddress("127.0.0.2"))
		})
		missed.start().exit(0)
		missed.await(bePhase(corev1.PodSucceeded))
		missed.twin().delete()

		writes, holder := p.writes(), p.holder()
		frozen.Signal(syscall.SIGCONT)
		Eventually(func() string { return string(frozen.Err.Contents()) }).Should(ContainSubstring("Lost the lease"))
		Consistently(p.holder).Should(Equal(holder))
		Expect(writes()).To(BeEmpty())
		Expect(missed.runs()).To(Equal(1))

		successor.Terminate()
		p.node.await(haveAddress("127.0.0.1"))
		job.expectUndisturbed()
		Expect(states.all()).To(HaveEach(beReady()))
	})

	It("resume at once when a lone one is killed and started with the same flags", timed, func() {
		p, flags := offered(), []string{"--kubelet-port", freePort()}
		first := p.command(flags...)
		job, states, holder := p.run("job", kit.Once), p.nodeHistory(), p.holder()
		<-first.Kill().Exited
		next := p.submit("next")
		within(5*time.Second, "lone restart", func() {
			kit.Start(p.args(flags...)...)
			next.twin()
		})
		Expect(p.holder()).NotTo(Equal(holder))
		job.expectUndisturbed()
		Expect(states.all()).To(HaveEach(beReady()))
	})

	It("tell who leads, signal a lost lease, and lead again", func() {
		p := offered()
		first := p.serve()
		job, cutOff := p.run("job", kit.Once), p.toHome
		p.toHome = newPath(p.home)
		second, lost := p.start(), first.Lost()
		Consistently(second.IsLeader).Should(BeFalse())
		Expect(second.Lost()).To(BeClosed())
		Expect(first.IsLeader()).To(BeTrue())
		Expect(lost).NotTo(BeClosed())

		cutOff.Cut()
		Eventually(second.IsLeader).Should(BeTrue())
		Eventually(lost).Should(BeClosed())
		Expect(first.IsLeader()).To(BeFalse())
		cutOff.mend()
		second.stop()
		Expect(second.result).To(Receive(BeNil()))
		Eventually(first.IsLeader).Should(BeTrue())
		p.catchUp()
		job.expectUndisturbed()
	})

	It("all end with the offer", func() {
		p := offered()
		leader, standby := p.serve(), p.start()
		p.offer.delete()
		for _, r := range []running{leader, standby} {
			Eventually(r.result).Should(Receive(MatchError(vnode.ErrWithdrawn)))
		}
		Expect(p.lease.exists()).To(BeFalse())
		Expect(p.node.exists()).To(BeFalse())
	})
})
