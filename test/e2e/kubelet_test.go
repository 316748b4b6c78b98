package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"peerlet.dev/peerlet/test/kit"
)

// kubelet asks the node's kubelet API, through the API server.
func (s scope) kubelet(path string) rest.Result {
	return s.CoreV1().RESTClient().Get().Resource("nodes").Name(s.node).SubResource("proxy").Suffix(path).SetHeader("Accept", "*/*").Do(ctx)
}

// usage returns a page of usage. A kubelet fails one now and then while containers come and go, or is too slow with it.
func (s scope) usage(path string) (page []byte) {
	GinkgoHelper()
	Eventually(func() (err error) {
		page, err = s.kubelet(path).Raw()
		return err
	}).WithPolling(slowPoll).Should(Succeed())
	return page
}

func kubeletAddress(name string) string {
	status := kit.Must(getNode(name)).Status
	return net.JoinHostPort(status.Addresses[0].Address, fmt.Sprint(status.DaemonEndpoints.KubeletEndpoint.Port))
}

var _ = Describe("The kubelet API", func() {
	Same("lists pods under their home names", "NS/p NODE", func(s scope) string {
		s.takeName()
		uid := s.start("p").UID
		var list corev1.PodList
		Expect(json.Unmarshal(kit.Must(s.kubelet("pods").Raw()), &list)).To(Succeed())
		var pod corev1.Pod
		Expect(list.Items).To(ContainElement(HaveField("UID", uid), &pod))
		return pod.Namespace + "/" + pod.Name + " " + pod.Spec.NodeName
	})
	Same("sums up usage under home names", "NODE NS/p main", func(s scope) string {
		s.takeName()
		uid := string(s.start("p").UID)
		var summary stats.Summary
		var pod stats.PodStats
		Eventually(func() ([]stats.PodStats, error) {
			summary = stats.Summary{}
			err := json.Unmarshal(s.usage("stats/summary"), &summary)
			return summary.Pods, err
		}).WithPolling(slowPoll).Should(ContainElement(And(HaveField("PodRef.UID", uid),
			HaveField("Containers", ContainElement(HaveField("Memory.WorkingSetBytes", HaveValue(BeNumerically(">", 0)))))), &pod))
		Expect(summary.Node.Memory.WorkingSetBytes).To(HaveValue(BeNumerically(">", 0)))
		return summary.Node.NodeName + " " + pod.PodRef.Namespace + "/" + pod.PodRef.Name + " " + pod.Containers[0].Name
	})
	const ofPod, ofContainer = `{namespace="NS",pod="p"}`, `{container="main",namespace="NS",pod="p"}`
	Same("has the series that autoscalers need", lines(
		"container_cpu_usage_seconds_total"+ofContainer, "container_memory_working_set_bytes"+ofContainer, "container_start_time_seconds"+ofContainer,
		"node_cpu_usage_seconds_total", "node_memory_working_set_bytes", "pod_cpu_usage_seconds_total"+ofPod, "pod_memory_working_set_bytes"+ofPod,
	), func(s scope) string {
		s.takeName()
		s.start("p")
		sample := regexp.MustCompile(`(?m)^(node_(?:cpu|memory)\w+|\w+_(?:cpu|memory|start)\w+\{.*"` + s.namespace + `".*\}) [1-9]|^(\w+_cpu\w+(?:\{.*"` + s.namespace + `".*\})?) 0\.`)
		var series []string
		Eventually(func() []string {
			series = nil
			for _, match := range sample.FindAllStringSubmatch(string(s.usage("metrics/resource")), -1) {
				series = append(series, match[1]+match[2])
			}
			return series
		}).WithPolling(slowPoll).Should(HaveLen(7))
		slices.Sort(series)
		return strings.Join(series, "\n")
	})
	Same("refuses the anonymous, the unknown and those without rights", "401 401 403", func(s scope) string {
		// kind's real kubelets sign their own certificates.
		client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
		code := func(authorization string) int {
			request := kit.Must(http.NewRequest(http.MethodGet, "https://"+kubeletAddress(s.node)+"/pods", nil))
			request.Header.Set("Authorization", authorization)
			response, err := client.Do(request)
			Expect(err).NotTo(HaveOccurred())
			defer response.Body.Close()
			return response.StatusCode
		}
		return fmt.Sprint(code(""), code("Bearer unknown"), code("Bearer "+s.kubectl("create token default")))
	})
	Same("does not know the pods of another node", "NotFound", func(s scope) string {
		other := s
		other.node = map[string]string{realNode: virtualNode, virtualNode: realNode}[s.node]
		other.start("there")
		s.start("here")
		Expect(s.kubelet("containerLogs/" + s.namespace + "/here/main").Error()).To(Succeed())
		return string(apierrors.ReasonForError(s.kubelet("containerLogs/" + s.namespace + "/there/main").Error()))
	})

	It("counts the node's CPU steadily, however often it is asked", func() {
		s := on(peer().node)
		usage := func() stats.NodeStats {
			var summary stats.Summary
			Expect(json.Unmarshal(s.usage("stats/summary"), &summary)).To(Succeed())
			return summary.Node
		}
		positive := HaveValue(BeNumerically(">", 0))
		Expect(usage()).To(And(HaveField("CPU.UsageCoreNanoSeconds", positive), HaveField("Memory.WorkingSetBytes", positive)), "metrics-server drops zeros")
		s.start("p", script("while :; do :; done"), container("resources: {limits: {cpu: 50m}}"))
		Eventually(usage).WithPolling(slowPoll).Should(HaveField("CPU.UsageNanoCores", positive))
		last := *usage().CPU.UsageCoreNanoSeconds
		for range 3 {
			next := *usage().CPU.UsageCoreNanoSeconds
			Expect(next).To(BeNumerically(">", last))
			last = next
		}
	})

	It("has a certificate that the home cluster signed for its address", func() {
		roots := x509.NewCertPool()
		Expect(roots.AppendCertsFromPEM([]byte(home.kubectl(`get configmap kube-root-ca.crt --output jsonpath={.data.ca\.crt}`)))).To(BeTrue())
		Eventually(func() (string, error) {
			connection, err := tls.Dial("tcp", kubeletAddress(virtualNode), &tls.Config{RootCAs: roots})
			if err != nil {
				return "", err
			}
			return connection.ConnectionState().PeerCertificates[0].Subject.CommonName, connection.Close()
		}).Should(Equal("system:node:" + virtualNode))
	})
})
