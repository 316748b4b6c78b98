package integration

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/test/kit"
)

var _ = Describe("A pod whose create has no clear answer", func() {
	DescribeTable("outlives a kill of the process", func(kind func(*corev1.Pod), lands, deleted bool) {
		p := offered()
		flags := []string{"--kubelet-port", freePort()}
		first, reached := p.command(flags...), new(atomic.Bool)
		p.toRemote.on(podCreates, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if lands {
				next.ServeHTTP(httptest.NewRecorder(), r)
			}
			reached.Store(true)
			hold(nil)(w, r, next)
		})
		job := p.submit("job", kind)
		Eventually(reached.Load).Should(BeTrue())
		<-first.Kill().Exited
		p.toRemote.mend()
		if deleted {
			job.twin().forceDelete()
		}
		p.command(flags...)
		if deleted {
			job.await(beDisrupted())
		} else {
			job.start()
		}
		Expect(job.runs()).To(Equal(1))
	},
		Entry("and adopts the copy of a Job's pod", kit.Once, true, false),
		Entry("and adopts the copy of a Deployment's pod", restartsAlways, true, false),
		Entry("and runs if the create never landed", kit.Once, false, false),
		Entry("and fails if the copy came and went unseen", kit.Once, true, true),
	)

	It("adopts the copy when the create times out but lands", func() {
		p := served()
		p.toRemote.on(podCreates, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			next.ServeHTTP(httptest.NewRecorder(), r)
			kit.Refuse(w, http.StatusGatewayTimeout)
		})
		p.run("job", kit.Once).expectUndisturbed()
	})

	DescribeTable("is not run again when its copy came and went unwatched", func(code int, cutReplay bool) {
		p := offered()
		var cut atomic.Bool
		p.toRemote.on("/namespaces/[^/]+/pods", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			switch query := r.URL.Query(); {
			case r.Method == http.MethodPost && !query.Has("dryRun"):
				next.ServeHTTP(httptest.NewRecorder(), r)
				Expect(p.remote.CoreV1().Pods(p.namespace).Delete(ctx, "job", metav1.DeleteOptions{})).To(Succeed())
				kit.Refuse(w, code)
			case query.Has("watch") && query.Has("labelSelector"):
				mute(w, r, next)
			case query.Has("watch") && cutReplay && !cut.Swap(true):
				w.Header().Set("Content-Type", "application/json")
				Expect(http.NewResponseController(w).Flush()).To(Succeed())
				time.Sleep(1500 * time.Millisecond) // longer than a whole replay takes
				p.toRemote.Cut()
				p.toRemote.Heal()
			default:
				next.ServeHTTP(w, r)
			}
		})
		p.serve()
		job := p.submit("job", kit.Once)
		job.await(beDisrupted())
		Eventually(job.runs).Should(Equal(1))
		Expect(cut.Load()).To(Equal(cutReplay))
	},
		Entry("after a timeout", http.StatusGatewayTimeout, false),
		Entry("after a 429 that is not the API server's", http.StatusTooManyRequests, false),
		Entry("and the replay of its history is cut off", http.StatusGatewayTimeout, true),
	)
})
