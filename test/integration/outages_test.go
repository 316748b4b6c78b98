package integration

import (
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/test/kit"
)

// workload is pods that things happen to during an outage.
type workload struct{ steady, finished, deleted, added pod }

func (p *peer) workload() *workload {
	GinkgoHelper()
	return &workload{steady: p.run("steady", kit.Once), finished: p.run("finished", kit.Once), deleted: p.run("deleted")}
}

// churn changes both clusters.
func (w *workload) churn() {
	GinkgoHelper()
	w.finished.exit(0)
	w.deleted.delete()
	w.added = w.steady.peer.submit("added", kit.Once)
}

func (w *workload) awaitInStep(what string) {
	GinkgoHelper()
	within(15*time.Second, "in step after "+what, func() {
		w.finished.await(bePhase(corev1.PodSucceeded))
		w.deleted.twin().await(beDeleting())
		w.added.start()
		w.steady.peer.node.await(beReady())
	})
	w.steady.expectUndisturbed()
	w.added.expectUndisturbed()
}

var _ = Describe("An outage", func() {
	for what, cut := range map[string]func(*kit.Proxy){"a cut": (*kit.Proxy).Cut, "a black hole": (*kit.Proxy).BlackHole} {
		It("of the remote by "+what+" shows on the node, and heals", timed, func() {
			p := served()
			w := p.workload()
			within(15*time.Second, "NotReady after "+what, func() {
				cut(p.toRemote.Proxy)
				p.node.await(haveCondition(corev1.NodeReady, "False", "RemoteUnreachable", "does not answer"))
			})
			p.offer.await(haveCondition("Ready", "False", "Unreachable"))
			w.churn()
			w.added.await(say("does not answer"))
			Consistently(w.steady.get, 10*time.Second).Should(bePhase(corev1.PodRunning))
			p.toRemote.mend()
			w.awaitInStep(what + " of the remote")
		})

		It("of home by "+what+" that outlasts the lease heals", timed, func() {
			p := offered()
			process := p.serve()
			w, lost := p.workload(), process.Lost()
			cut(p.toHome.Proxy)
			w.churn()
			Eventually(lost).Should(BeClosed())
			Consistently(process.IsLeader, 10*time.Second).Should(BeFalse())
			p.toHome.mend()
			w.awaitInStep(what + " of home")
		})
	}

	DescribeTable("that only forgets connections, as a NAT does, heals with the node Ready", timed, func(name string, side func(*peer) *path) {
		p := served()
		w, states := p.workload(), p.nodeHistory()
		side(p).BlackHole()
		side(p).mend()
		w.churn()
		w.awaitInStep("forgotten connections to " + name)
		Expect(states.all()).To(HaveEach(beReady()))
	},
		Entry("to the remote", "the remote", func(p *peer) *path { return p.toRemote }),
		Entry("to home", "home", func(p *peer) *path { return p.toHome }),
	)

	It("of one probe goes unnoticed", func() {
		p := served()
		states, probed := p.nodeHistory(), new(atomic.Int32)
		p.toRemote.on(probes, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if probed.Add(1) == 1 {
				hold(nil)(w, r, next)
			} else {
				next.ServeHTTP(w, r)
			}
		})
		Eventually(probed.Load).Should(BeNumerically(">", 3))
		Expect(states.all()).To(HaveEach(beReady()))
	})

	DescribeTable("of the watches, which then have expired, heals", timed, func(name string, side func(*peer) (*path, *kit.Cluster)) {
		const podWatches = `^GET .*/pods\?.*watch=true`
		p := offered()
		way, c := side(p)
		way.on(podWatches, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			query := r.URL.Query()
			query.Set("timeoutSeconds", "2") // so that they come back to be refused
			r.URL.RawQuery = query.Encode()
			next.ServeHTTP(w, r)
		})
		p.serve()
		w := p.workload()
		var oldest, held, refused atomic.Int64
		compacted := make(chan struct{})
		way.on(podWatches, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			held.Add(1)
			hold(compacted)(w, r, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				// A streaming list asks only for a state that is no older, which never expires.
				query := r.URL.Query()
				if from, err := strconv.ParseInt(query.Get("resourceVersion"), 10, 64); err != nil || from >= oldest.Load() || query.Has("sendInitialEvents") {
					next.ServeHTTP(w, r)
					return
				}
				refused.Add(1)
				kit.Refuse(w, http.StatusGone)
			}))
		})
		Eventually(held.Load).Should(BeNumerically(">", 0))
		Consistently(refused.Load).Should(BeZero()) // by when every earlier watch has ended
		w.churn()
		oldest.Store(kit.Must(strconv.ParseInt(kit.Must(c.CoreV1().Pods(p.namespace).List(ctx, metav1.ListOptions{})).ResourceVersion, 10, 64)))
		close(compacted)
		w.awaitInStep("expired watches of " + name)
		Eventually(refused.Load).ShouldNot(BeZero())
	},
		Entry("remotely", "the remote", func(p *peer) (*path, *kit.Cluster) { return p.toRemote, p.remote }),
		Entry("at home", "home", func(p *peer) (*path, *kit.Cluster) { return p.toHome, p.home }),
	)

	It("by an API server's restart heals, whether that is home or the remote", timed, func() {
		server := startServer()
		own := kit.Connect(ctx, server.kubeconfig)
		install(ctx, own)
		workloads := map[string]*workload{}
		for name, p := range map[string]*peer{"home": newPeer(peer{home: own}), "the remote": newPeer(peer{remote: own})} {
			p.withOffer().serve()
			workloads[name] = p.workload()
		}
		Expect(server.APIServer.Stop()).To(Succeed())
		Expect(server.APIServer.Start()).To(Succeed())
		server.awaitReady()
		for _, w := range workloads {
			w.churn()
		}
		for name, w := range workloads {
			w.awaitInStep("a restart of " + name)
		}
	})
})
