package integration

import (
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/kit"
)

// wholeReplay is longer than the program watches the remote's history for.
const wholeReplay = 2500 * time.Millisecond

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

	DescribeTable("is not run again when its copy came and went unwatched", func(code int, breakReplay func(*path, http.ResponseWriter)) {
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
			case query.Has("watch") && breakReplay != nil && !cut.Swap(true):
				breakReplay(p.toRemote, w)
			default:
				next.ServeHTTP(w, r)
			}
		})
		p.serve()
		job := p.submit("job", kit.Once)
		job.await(beDisrupted())
		Eventually(job.runs).Should(Equal(1))
		Expect(cut.Load()).To(Equal(breakReplay != nil))
	},
		Entry("after a timeout", http.StatusGatewayTimeout, nil),
		Entry("after a 429 that is not the API server's", http.StatusTooManyRequests, nil),
		Entry("and the replay of its history is cut off", http.StatusGatewayTimeout, func(to *path, w http.ResponseWriter) {
			Expect(http.NewResponseController(w).Flush()).To(Succeed())
			time.Sleep(wholeReplay)
			to.Cut()
			to.Heal()
		}),
		Entry("and the replay starts late and ends at once", http.StatusGatewayTimeout, func(*path, http.ResponseWriter) { time.Sleep(wholeReplay) }),
	)

	It("is not run again when the first create lands just before the second, and goes", func() {
		p := offered()
		var first atomic.Pointer[[]byte]
		var landed atomic.Bool
		p.toRemote.on("/namespaces/[^/]+/pods", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			switch query := r.URL.Query(); {
			case query.Has("watch") && query.Has("labelSelector"):
				mute(w, r, next)
			case r.Method == http.MethodPost && first.Load() == nil && !query.Has("dryRun"):
				first.Store(new(kit.Must(io.ReadAll(r.Body))))
				kit.Refuse(w, http.StatusGatewayTimeout)
			case r.Method == http.MethodPost && first.Load() != nil && !landed.Swap(true):
				pods, reply := p.remote.CoreV1().Pods(p.namespace), httptest.NewRecorder()
				create(pods, kit.Must(runtime.Decode(scheme.Codecs.UniversalDeserializer(), *first.Load())).(*corev1.Pod))
				next.ServeHTTP(reply, r)
				Expect(pods.Delete(ctx, "job", metav1.DeleteOptions{})).To(Succeed())
				maps.Copy(w.Header(), reply.Header())
				w.WriteHeader(reply.Code)
				kit.Must(reply.Body.WriteTo(w))
			default:
				next.ServeHTTP(w, r)
			}
		})
		p.serve()
		job := p.submit("job", kit.Once)
		job.await(beDisrupted())
		Eventually(job.runs).Should(Equal(1))
	})

	It("fails if it was marked for another remote namespace, whose history says nothing here", func() {
		p := offered()
		first := p.serve()
		version := p.run("other").twin().await().ResourceVersion
		first.stop()
		job := p.submit("job", kit.Once)
		job.change(func(pod *corev1.Pod) {
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, v1alpha1.AnnotationAttempt, string(pod.UID)+"/"+version+"/elsewhere")
		})
		p.serve()
		job.await(beDisrupted())
		Expect(job.runs()).To(BeZero())
	})
})
