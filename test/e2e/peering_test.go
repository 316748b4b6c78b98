package e2e

import (
	"fmt"
	"regexp"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/test/kit"
)

// lentKubeconfig is the remote kubeconfig that every run of the program gets. Specs act as the lender through remote.
func lentKubeconfig() string { return lent }

// peering is a running program and its virtual node.
type peering struct {
	*gexec.Session
	node string
}

// peer starts a peering for a spec that changes or ends it.
func peer(flags ...string) peering {
	return peerWith(append(flags, "--node-name", "peer-"+rand.String(5))...)
}

// peerWith returns once the program says that its node is Ready. The peering is withdrawn when the spec ends.
func peerWith(flags ...string) peering {
	GinkgoHelper()
	p := peering{Session: kit.Start(append([]string{"--home", home.Kubeconfig, "--remote", lentKubeconfig(), "--kubelet-port", "0"}, flags...)...)}
	p.node = p.printed(`Node (\S+) is Ready`)
	DeferCleanup(func() {
		if p.ExitCode() == -1 {
			Expect(cluster.IgnoreNotFound(home.API().Offers.Delete(ctx, p.node, metav1.DeleteOptions{}))).To(Succeed())
			Eventually(p.Session).Should(gexec.Exit(0))
		}
		remote.kubectl("delete namespaces --wait=false --selector " + v1alpha1.LabelPeering + "=" + p.node)
	})
	return p
}

// printed waits for output that matches, and returns the pattern's group.
func (p peering) printed(pattern string) string {
	GinkgoHelper()
	Eventually(func() []byte {
		if p.ExitCode() > 0 {
			StopTrying("the program failed: " + string(p.Err.Contents())).Now()
		}
		return p.Out.Contents()
	}).Should(MatchRegexp(pattern))
	return string(regexp.MustCompile(pattern).FindSubmatch(p.Out.Contents())[1])
}

// offer changes the offer's spec by a merge patch in YAML, and waits until the program has seen that.
func (p peering) offer(spec string) {
	GinkgoHelper()
	home.in("peerlet-system").kubectl("patch resourceoffer "+p.node+" --type merge --patch", "spec: {"+spec+"}")
	home.in("peerlet-system").kubectl("wait resourceoffer/" + p.node + " --for condition=" + v1alpha1.OfferReady + " --timeout 2m")
}

func getNode(name string) (*corev1.Node, error) {
	return home.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
}

// awaitCondition waits for the node's condition to be "STATUS REASON".
func (p peering) awaitCondition(kind corev1.NodeConditionType, want string) {
	GinkgoHelper()
	Eventually(getNode).WithArguments(p.node).Should(HaveField("Status.Conditions", ContainElement(WithTransform(
		func(c corev1.NodeCondition) string { return fmt.Sprint(c.Type, " ", c.Status, " ", c.Reason) }, Equal(string(kind)+" "+want)))))
}
