package integration

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/reflector"
	"peerlet.dev/peerlet/test/kit"
)

// claimLife changes the life that a reply gives for a token. An API server issues none for less than ten minutes.
func claimLife(life time.Duration) kit.Interceptor {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.Header.Set("Accept", "application/json")
		reply := httptest.NewRecorder()
		next.ServeHTTP(reply, r)
		var issued authenticationv1.TokenRequest
		if reply.Code != http.StatusCreated || json.Unmarshal(reply.Body.Bytes(), &issued) != nil {
			kit.Refuse(w, http.StatusBadGateway)
			return
		}
		issued.Spec.ExpirationSeconds, issued.Status.ExpirationTimestamp = new(int64(life.Seconds())), metav1.NewTime(time.Now().Add(life))
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(issued)
	}
}

var _ = Describe("A pod's spec", func() {
	It("has tokens for two audiences that verify at home, are renewed in time across a restart, and die with it", func() {
		const life = time.Minute
		p := offered()
		p.toHome.on("/token$", claimLife(life))
		first := p.serve()
		tokens := []*corev1.ServiceAccountTokenProjection{
			{Audience: "vault", Path: "vault", ExpirationSeconds: new(int64(600))}, {Audience: "cloud", Path: "cloud", ExpirationSeconds: new(int64(600))},
		}
		issued := time.Now()
		web := p.run("web", func(pod *corev1.Pod) {
			pod.Spec.Volumes = []corev1.Volume{{Name: "tokens", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
				Sources: []corev1.VolumeProjection{{ServiceAccountToken: tokens[0]}, {ServiceAccountToken: tokens[1]}},
			}}}}
		})
		secret := object(p.remote.CoreV1().Secrets(p.namespace), reflector.TokenSecret(web.await()))
		verifies := func(secret *corev1.Secret, token int, audience string) bool {
			return kit.Must(p.home.AuthenticationV1().TokenReviews().Create(ctx, &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{
				Token: string(secret.Data[reflector.TokenKey(tokens[token])]), Audiences: []string{audience},
			}}, metav1.CreateOptions{})).Status.Authenticated
		}
		old := secret.await()
		first.stop()
		p.serve()
		renewed := secret.await(HaveField("Data", Not(Equal(old.Data))))
		Expect(time.Since(issued)).To(And(BeNumerically(">", life/3), BeNumerically("<", life)))
		for i, token := range tokens {
			Expect(verifies(old, i, token.Audience)).To(BeTrue())
			Expect(verifies(renewed, i, token.Audience)).To(BeTrue())
			Expect(verifies(renewed, i, tokens[1-i].Audience)).To(BeFalse())
		}
		web.delete()
		web.terminate()
		secret.awaitGone()
		Eventually(func() bool { return verifies(renewed, 0, "vault") || verifies(renewed, 1, "cloud") }).Should(BeFalse())
	})

	DescribeTable("says why the remote refuses a change, while status keeps flowing", func(request string, change func(pod), changed types.GomegaMatcher) {
		p := served()
		web := p.run("web", requesting("100m"))
		// A kubelet that can resize reports its containers' resources.
		web.twin().changeStatus(func(twin *corev1.Pod) {
			twin.Status.ContainerStatuses[0].Resources = &twin.Spec.Containers[0].Resources
		})
		web.await(HaveField("Status.ContainerStatuses", ConsistOf(HaveField("Resources", Not(BeNil())))))
		p.toRemote.on(request, refuse(http.StatusForbidden))
		change(web)
		web.await(say("has not taken a change"), say("injected fault"))
		web.twin().changeStatus(func(twin *corev1.Pod) { twin.Status.ContainerStatuses[0].RestartCount = 4 })
		web.await(beReady(), HaveField("Status.ContainerStatuses", ConsistOf(HaveField("RestartCount", BeEquivalentTo(4)))))
		p.toRemote.mend()
		web.twin().await(HaveField("Spec.Containers", ConsistOf(changed)))
		web.await(HaveField("Status.Message", BeEmpty()))
	},
		Entry("of size", "^PATCH .*/resize", func(web pod) {
			web.write(requesting("200m"), func(_ context.Context, pod *corev1.Pod, options metav1.UpdateOptions) (*corev1.Pod, error) {
				return homeCluster.CoreV1().Pods(pod.Namespace).UpdateResize(ctx, pod.Name, pod, options)
			})
		}, HaveField("Resources.Requests", cpus("200m"))),
		Entry("of image", "^PATCH", func(web pod) {
			web.change(func(pod *corev1.Pod) { pod.Spec.Containers[0].Image = "busybox:next" })
		}, HaveField("Image", "busybox:next")),
	)

	It("is refused by a remote that would drop hostUsers, and runs on one that keeps it", func() {
		isolated := func(pod *corev1.Pod) { pod.Spec.HostUsers = new(false) }
		gated := newPeer(peer{remote: thirdCluster}).withOffer()
		gated.serve()
		refused := gated.submit("isolated", isolated)
		refused.await(say("would drop PodSpec.hostUsers"))
		gated.catchUp()
		Expect(refused.runs()).To(BeZero())
		Expect(served().run("isolated", isolated).twin().get()).To(HaveField("Spec.HostUsers", HaveValue(BeFalse())))
	})
})
