package tunnel

import (
	"net/netip"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	homes "peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/test/kit"
)

// peering is a virtual node, and the process that serves it. The process outlives the spec that started it.
type peering struct {
	*gexec.Session
	name, kubeconfig string
}

func stopPrograms() { gexec.KillAndWait("10s") }

// peer returns once the tunnel is connected.
func peer(name, kubeconfig string) *peering {
	GinkgoHelper()
	p := &peering{name: name, kubeconfig: kubeconfig}
	p.start()
	Eventually(p.ready).WithTimeout(2*patience).Should(BeTrue(), "node %s is Ready", name)
	return p
}

// start returns once the process is past its checks, which a fault would end it in.
func (p *peering) start(flags ...string) {
	GinkgoHelper()
	command := kit.Program("--network wireguard --kubelet-port 0 --node-name "+p.name, append(flags, "--home", home.Kubeconfig, "--remote", p.kubeconfig)...)
	output := gexec.NewPrefixedWriter("["+p.name+"] ", GinkgoWriter)
	p.Session = kit.Must(gexec.Start(command, output, output))
	Eventually(p.Err).WithPolling(20 * time.Millisecond).Should(gbytes.Say("Serving the peering"))
}

func (p *peering) stop() {
	GinkgoHelper()
	Eventually(p.Terminate()).Should(gexec.Exit())
}

func (p *peering) withdraw() {
	GinkgoHelper()
	Expect(home.API().Offers.Delete(ctx, p.name, metav1.DeleteOptions{})).To(Succeed())
	Eventually(p.Session).WithTimeout(2 * patience).Should(gexec.Exit(0))
}

// readiness returns the node's Ready condition, which is empty if there is no node.
func (p *peering) readiness() corev1.NodeCondition {
	node, _ := home.CoreV1().Nodes().Get(ctx, p.name, metav1.GetOptions{})
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

func (p *peering) ready() bool { return p.readiness().Status == corev1.ConditionTrue }

func (p *peering) status() v1alpha1.TunnelEndpointStatus {
	return kit.Must(home.API().Tunnels.Get(ctx, p.name, metav1.GetOptions{})).Status
}

// patch changes the spec of the peering's resourceoffer or tunnelendpoint by a merge patch in YAML.
func (p *peering) patch(kind, spec string) {
	GinkgoHelper()
	home.kubectl(homes.DefaultNamespace, "patch "+kind+" "+p.name+" --type merge --patch", "spec: {"+spec+"}")
}

// over allows the UDP flows that the transport needs, and waits for it.
func (p *peering) over(transport v1alpha1.Transport) {
	GinkgoHelper()
	lab("udp", map[v1alpha1.Transport]string{v1alpha1.TransportUDP: "all", v1alpha1.TransportPortForward: "none"}[transport])
	p.await(transport)
}

func (p *peering) await(transport v1alpha1.Transport) {
	GinkgoHelper()
	Eventually(p.status).Should(HaveField("Connection", And(HaveField("Status", v1alpha1.Connected), HaveField("Transport", transport))))
}

// parts returns the tunnel's pods of a kind on one side, or of every kind for "".
func (p *peering) parts(s *side, kind string) []corev1.Pod {
	return slices.DeleteFunc(s.pods("", v1alpha1.LabelTunnelPart+","+v1alpha1.LabelPeering+"="+p.name), func(part corev1.Pod) bool {
		return kind != "" && part.Labels[v1alpha1.LabelTunnelPart] != kind
	})
}

// settled waits until a side has just its parts, and all are ready.
func (p *peering) settled(s *side) {
	GinkgoHelper()
	want := 1 + len(s.nodes)
	if s == remote {
		want += 2
	}
	Eventually(p.parts).WithArguments(s, "").Should(And(HaveLen(want), HaveEach(Satisfy(isReady))), "the parts of %s", s.name)
}

// seen returns the address under which the other side sees one of this side's.
func (p *peering) seen(s *side, ip string) (mapped string) {
	GinkgoHelper()
	Eventually(func() bool {
		ranges := p.status().HomeRanges
		if s == remote {
			ranges = p.status().RemoteRanges
		}
		address, ok := ranges.Seen(netip.MustParseAddr(ip))
		mapped = address.String()
		return ok
	}).Should(BeTrue(), "%s of %s is mapped", ip, s.name)
	return mapped
}
