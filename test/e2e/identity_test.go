package e2e

import (
	"fmt"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/test/kit"
)

const account = "/var/run/secrets/kubernetes.io/serviceaccount"

// review asks the scope's cluster whose token it is.
func (s scope) review(token string, audiences ...string) authenticationv1.TokenReviewStatus {
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: audiences}}
	return kit.Must(s.AuthenticationV1().TokenReviews().Create(ctx, review, metav1.CreateOptions{})).Status
}

// whoami returns who the API server takes a pod for, at each address by which clients know it.
func (s scope) whoami(pod string) string {
	GinkgoHelper()
	s.kubectl("cp", filepath.Join(filepath.Dir(kit.Binary()), "probe"), pod+":/tmp/probe")
	return s.next(pod, "set -e; for address in $KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT kubernetes.default.svc kubernetes.default.svc.cluster.local; "+
		"do /tmp/probe whoami $address; done", "")
}

func thrice(line string) string { return lines(line, line, line) }

var _ = Describe("A pod's identity", func() {
	Same("is a home token, bound to the pod, that the remote does not accept", "system:serviceaccount:NS:robot [p] [NODE] true false", func(s scope) string {
		s.kubectl("create serviceaccount robot")
		pod := s.start("p", spec("serviceAccountName: robot"))
		token := kit.Must(s.sh("p", "cat "+account+"/token"))
		const extra = "authentication.kubernetes.io/"
		user := home.review(token).User
		return fmt.Sprint(user.Username, " ", user.Extra[extra+"pod-name"], user.Extra[extra+"node-name"],
			strings.Join(user.Extra[extra+"pod-uid"], "") == string(pod.UID), remote.review(token).Authenticated)
	})
	Same("has a token for each audience, which dies with the pod", "true false false true", func(s scope) string {
		s.start("p", mount(`projected: {sources: [{serviceAccountToken: {path: a, audience: a, expirationSeconds: 600}}, {serviceAccountToken: {path: b, audience: b}}]}`))
		a, b := kit.Must(s.sh("p", "cat /v/a")), kit.Must(s.sh("p", "cat /v/b"))
		valid := func(token, audience string) bool { return home.review(token, audience).Authenticated }
		seen := fmt.Sprint(valid(a, "a"), valid(a, "b"), valid(b, "a"), valid(b, "b"))
		s.kubectl("delete pod p")
		Eventually(func() bool { return valid(a, "a") || valid(b, "b") }).Should(BeFalse())
		return seen
	})
	Same("is not that of an earlier pod of its name", "true", func(s scope) string {
		s.start("p")
		s.kubectl("delete pod p --force --grace-period 0")
		token := s.run("p", "cat "+account+"/token")
		return fmt.Sprint(strings.Join(home.review(token).User.Extra["authentication.kubernetes.io/pod-uid"], "") == string(kit.Must(s.get("p")).UID))
	})
	Same("lets a client verify and reach the home API server", thrice("system:serviceaccount:NS:default"), func(s scope) string {
		s.start("p")
		return s.whoami("p")
	})
	Same("trusts home's CA", "true", func(s scope) string {
		return fmt.Sprint(s.run("p", "cat "+account+"/ca.crt") == s.kubectl(`get configmap kube-root-ca.crt --output jsonpath={.data.ca\.crt}`))
	})
	Prints("is the only one that it holds", "ls "+account+"; grep -c secrets /proc/mounts", "ca.crt\nnamespace\ntoken\n1")
	Prints("is absent when not wanted", "grep -c secrets /proc/mounts || true", "0", spec("automountServiceAccountToken: false"))
	Prints("is readable by a user other than root", "head -c 3 "+account+"/token", "eyJ", spec("securityContext: {runAsUser: 1000}"))
	Prints("is readable by the volumes' group", "stat -Lc '%a %g' "+account+"/token", "640 2000", spec("securityContext: {runAsUser: 1000, fsGroup: 2000}"))

	It("leaves the remote cluster with the pod, and the remote's CA alone", func() {
		s := on(virtualNode)
		s.start("p")
		const ca = "get configmap kube-root-ca.crt --output jsonpath={.data}"
		Eventually(s.there().polling(ca)).Should(Equal(remote.kubectl(ca)))
		secrets := s.there().polling("get secrets --output name")
		Expect(secrets()).NotTo(BeEmpty())
		s.kubectl("delete pod p")
		Eventually(secrets).Should(BeEmpty())
	})
})
