package tunnel

import (
	"os"
	"os/exec"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/kit"
)

// side is a cluster as its administrator sees it.
type side struct {
	*kit.Cluster
	name string
	// nodes have kubelets, and workers are those of them that take pods.
	nodes, workers []string
	// pristine is the nodes' network before any tunnel.
	pristine []string
}

func connect(name, variable string) *side {
	s := &side{Cluster: kit.Connect(ctx, os.Getenv(variable)), name: name}
	for _, node := range kit.Must(s.CoreV1().Nodes().List(ctx, metav1.ListOptions{})).Items {
		s.nodes = append(s.nodes, node.Name)
		Expect(lab("on", node.Name, "ip", "-brief", "address")).To(ContainSubstring(" "+node.Status.Addresses[0].Address+"/"), "commands run in the network of %s", node.Name)
		if len(node.Spec.Taints) == 0 {
			s.workers = append(s.workers, node.Name)
		}
	}
	Expect(s.workers).To(HaveLen(2), "nodes of %s that take pods", name)
	s.pristine = s.network()
	return s
}

// sideNamed is for tables, which are built before the sides are.
func sideNamed(name string) *side { return map[string]*side{"home": home, "remote": remote}[name] }

func labCommand(args ...string) *exec.Cmd {
	return exec.Command("sh", append([]string{"-c", os.Getenv("PEERLET_LAB"), "sh"}, args...)...)
}

func lab(args ...string) string {
	GinkgoHelper()
	return kit.Succeeds(labCommand(args...))
}

// network lists the nodes' links, routes and tables, less those of pods, of kube-proxy and of the lab's faults.
func (s *side) network() (lines []string) {
	GinkgoHelper()
	const list = `{ ip -brief link | cut -d' ' -f1; ip -4 route show table all; ip rule; nft list tables; iptables-save | grep -i peerlet; } |
		grep -Ev 'veth|KUBE-|^table ip6? (udp_filter|filter|nat|mangle)$'`
	for _, node := range s.nodes {
		for line := range strings.Lines(lab("on", node, "sh", "-c", list)) {
			lines = append(lines, node+": "+strings.TrimSpace(line))
		}
	}
	return lines
}

// traces returns what has been added to the nodes' network.
func (s *side) traces() []string {
	GinkgoHelper()
	return slices.DeleteFunc(s.network(), func(line string) bool { return slices.Contains(s.pristine, line) })
}

func (s *side) kubectl(namespace, line string, more ...string) string {
	GinkgoHelper()
	return kit.Succeeds(s.Kubectl(namespace, line, more...))
}

// namespace makes sure of a namespace that can take pods.
func (s *side) namespace(name string) {
	GinkgoHelper()
	if _, err := s.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
		kit.Must(s.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}))
	}
	Eventually(s.CoreV1().ServiceAccounts(name).Get).WithArguments(ctx, "default", metav1.GetOptions{}).ShouldNot(BeNil())
}

func (s *side) pods(namespace, selector string) []corev1.Pod {
	return kit.Must(s.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})).Items
}

// cordon keeps new pods off the nodes until the function that it returns is called.
func (s *side) cordon(nodes ...string) (uncordon func()) {
	set := func(value string) {
		for _, node := range nodes {
			kit.Must(s.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, []byte(`{"spec":{"unschedulable":`+value+`}}`), metav1.PatchOptions{}))
		}
	}
	set("true")
	// The scheduler does not tell when it has heard, but the controller that hears with it does.
	for _, node := range nodes {
		Eventually(s.CoreV1().Nodes().Get).WithArguments(ctx, node, metav1.GetOptions{}).Should(HaveField("Spec.Taints", ContainElement(HaveField("Key", corev1.TaintNodeUnschedulable))))
	}
	return func() { set("false") }
}

// expose creates a Service for the echo port of the pods with a label.
func (s *side) expose(namespace, name, label, fields string) *corev1.Service {
	GinkgoHelper()
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}}
	kit.Set(&service.Spec, "selector: {"+label+"}, ports: [{name: tcp, port: 80, targetPort: 8080}, {name: udp, port: 80, targetPort: 8080, protocol: UDP}]")
	kit.Set(&service.Spec, fields)
	return kit.Must(s.CoreV1().Services(namespace).Create(ctx, service, metav1.CreateOptions{}))
}

// service waits for a Service.
func (s *side) service(namespace, name string) (service *corev1.Service) {
	GinkgoHelper()
	Eventually(func() (err error) {
		service, err = s.CoreV1().Services(namespace).Get(ctx, name, metav1.GetOptions{})
		return err
	}).Should(Succeed())
	return service
}

// dump writes to the spec's log what explains most failures.
func (s *side) dump() {
	GinkgoWriter.Println(kit.Output(s.Kubectl("", "get pods,services,endpointslices --all-namespaces --output wide --request-timeout 3s")))
	if s == home {
		GinkgoWriter.Println(kit.Output(s.Kubectl("", "get tunnelendpoints --all-namespaces --output jsonpath={..status} --request-timeout 3s")))
	}
	parts, err := s.CoreV1().Pods("").List(ctx, metav1.ListOptions{LabelSelector: v1alpha1.LabelTunnelPart})
	if err != nil {
		GinkgoWriter.Println(err)
		return
	}
	for _, part := range parts.Items {
		log, err := s.CoreV1().Pods(part.Namespace).GetLogs(part.Name, &corev1.PodLogOptions{TailLines: new(int64(15))}).DoRaw(ctx)
		GinkgoWriter.Printf("--- %s %s on %s: %v\n%s", s.name, part.Name, part.Spec.NodeName, err, log)
	}
}
