package e2e

import (
	"encoding/json"
	"net/http"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/test/kit"
)

// tenant returns a new namespace, and a kubeconfig that has a ClusterRole in it and nothing else.
func (s scope) tenant(role string) (scope, string) {
	GinkgoHelper()
	s = s.newNamespace(metav1.ObjectMeta{GenerateName: "team-"})
	s.kubectl("create rolebinding team --clusterrole " + role + " --serviceaccount " + s.namespace + ":default")
	kubeconfig := saved(string(kit.Must(kit.Must(cluster.Load(s.Kubeconfig, "")).WithToken(s.kubectl("create token default")).Bytes())))
	// The program reads this first, and neither it nor the right to it is there at once.
	Eventually(kit.Connect(ctx, kubeconfig).CoreV1().ConfigMaps(s.namespace).Get).WithArguments(ctx, "kube-root-ca.crt", metav1.GetOptions{}).ShouldNot(BeNil())
	return s, kubeconfig
}

func offered(node string) (amounts map[corev1.ResourceName]string) {
	amounts = map[corev1.ResourceName]string{}
	for name, quantity := range kit.Must(getNode(node)).Status.Allocatable {
		amounts[name] = quantity.String()
	}
	return amounts
}

var _ = Describe("A kubeconfig for one namespace", func() {
	It("is the whole set-up, with capacity from the quota and its limits said once", func() {
		team, kubeconfig := remote.tenant("edit")
		team.kubectl("create quota team --hard pods=7,requests.cpu=2")
		s := on("tenant")
		p := peer("--remote", kubeconfig, "--remote-namespace", s.namespace+"="+team.namespace)
		s.node = p.node
		Eventually(offered).WithArguments(p.node).Should(And(HaveKeyWithValue(corev1.ResourcePods, "7"), HaveKeyWithValue(corev1.ResourceCPU, "2")))

		small := container("resources: {requests: {cpu: 10m}}")
		s.kubectl("create secret generic s --from-literal k=v")
		Expect(s.run("first", "cat /v/k", small, mount("secret: {secretName: s}"))).To(Equal("v"))
		s.start("second", small)
		Expect(s.sh("second", "hostname")).To(Equal("second"))
		unmapped := on(p.node)
		unmapped.submit("p")
		unmapped.describes("pod p", "namespaceMap")
		for _, limit := range []string{"too narrow for some features", "capacity comes from quotas"} {
			Eventually(func() int { return strings.Count(string(p.Err.Contents()), limit) }).Should(Equal(1), limit)
		}

		team.kubectl("patch quota team --type json --patch", "[{op: replace, path: /spec/hard, value: {requests.nvidia.com/gpu: 4}}]")
		Eventually(offered).WithArguments(p.node).Should(And(HaveKeyWithValue(corev1.ResourceName("nvidia.com/gpu"), "4"), HaveKeyWithValue(corev1.ResourceCPU, "100k")))

		succeeds(program("unpeer --yes "+p.node+" --home", home.Kubeconfig))
		Eventually(p.Session).Should(gexec.Exit(0))
		Eventually(team.polling("get pods,services,secrets,configmaps,endpointslices --output name")).Should(Equal("configmap/kube-root-ca.crt"))
	})

	It("is refused without a mapping, for home itself, and for another cluster than the peering's", func() {
		serving := func(kubeconfig, flags string) string {
			return fails(program("--kubelet-port 0 "+flags, "--home", home.Kubeconfig, "--remote", kubeconfig))
		}
		team, kubeconfig := remote.tenant("admin")
		Expect(serving(kubeconfig, "--node-name unmapped")).To(ContainSubstring("--remote-namespace HOME=REMOTE"))
		own, homeConfig := home.tenant("admin")
		Expect(serving(homeConfig, "--node-name itself --remote-namespace a="+own.namespace)).To(ContainSubstring("is the home cluster itself"))

		p := peer("--remote", kubeconfig, "--remote-namespace", "a="+team.namespace)
		another := kit.NewProxy(kit.Connect(ctx, kubeconfig))
		another.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if !strings.HasSuffix(r.URL.Path, "/kube-root-ca.crt") {
				next.ServeHTTP(w, r)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Namespace: team.namespace},
				Data:       map[string]string{"ca.crt": string(another.Config("").Clusters["proxy"].CertificateAuthorityData)},
			})
		})
		Expect(serving(another.Kubeconfig, "--node-name "+p.node)).To(ContainSubstring("is a different cluster"))
	})
})
