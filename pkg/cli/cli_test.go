package cli

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/report"
)

var _ = Describe("the command line", func() {
	DescribeTable("names a node after a context", func(context, want string) { Expect(nameFromContext(context)).To(Equal(want)) },
		Entry(nil, "kind-spare", "kind-spare"),
		Entry(nil, "arn:aws:eks:eu-west-1:123456789012:cluster/Spare", "spare"),
		Entry(nil, "gke_shop_europe-west1_spare", "gke-shop-europe-west1-spare"),
		Entry(nil, "admin@spare.", "admin-spare"),
		Entry(nil, "x-"+strings.Repeat("y", 62), strings.Repeat("y", 62)),
		Entry(nil, "予備", ""),
	)

	It("needs a node's name only where it makes a peer", func(ctx SpecContext) {
		o := &options{remote: filepath.Join(GinkgoT().TempDir(), "kubeconfig")}
		Expect(os.WriteFile(o.remote, []byte(`{clusters: [{name: c, cluster: {server: "https://127.0.0.1"}}], contexts: [{name: 予備, context: {cluster: c}}]}`), 0o600)).To(Succeed())
		Expect(o.loadRemote(ctx)).To(HaveField("Context", "予備"))
		_, err := o.loadPeer(ctx)
		Expect(err).To(MatchError(ContainSubstring("give --node-name")))
	})

	DescribeTable("quotes for a shell", func(word string) {
		Expect(exec.Command("sh", "-c", "printf %s "+quote(word)).Output()).To(BeEquivalentTo(word))
	}, Entry(nil, "/a b/it's"), Entry(nil, "$HOME`id`;*"), Entry(nil, "plain-1.0"), Entry(nil, "line\n"))

	DescribeTable("prints an amount", func(name corev1.ResourceName, given, want string) {
		Expect(amount(name, resource.MustParse(given))).To(Equal(want))
	},
		Entry(nil, corev1.ResourceMemory, "32Mi", "32Mi"), Entry(nil, corev1.ResourceMemory, "2G", "1.9Gi"),
		Entry(nil, corev1.ResourceCPU, "10m", "0.01"), Entry(nil, corev1.ResourcePods, "1Ki", "1024"),
	)

	DescribeTable("drops no name in silence", func(args ...string) {
		command := Program{}.Command()
		command.SetArgs(append(args, "--remote", "unread"))
		command.SetErr(GinkgoWriter)
		Expect(command.Execute()).To(MatchError(ContainSubstring(`both "a" and "b"`)))
	}, Entry(nil, "check", "a", "b"), Entry(nil, "peer", "b", "--node-name", "a"))

	It("has an example in the help of every command", func() {
		root := Program{}.Command()
		for _, command := range append(root.Commands(), root) {
			Expect(command.Example).To(ContainSubstring(command.CommandPath()))
		}
	})

	It("prints a peer's status without colour or control characters off a terminal", func() {
		o := &options{stdout: new(bytes.Buffer)}
		resources := func(cpu, memory string) corev1.ResourceList {
			return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
		}
		Expect(o.render(report.Summary{HomeClusterID: "id", Peers: []report.Peer{{
			Name: "spare", Ready: true, Terminating: "Draining", Network: "none", Offered: resources("10", "8Gi"), Used: resources("2500m", "9Gi"),
			Stuck: []report.Stuck{{Namespace: "shop", Name: "web", Owner: "DaemonSet/web", Reason: "OffloadRefused", Message: "no\x1b[2J"}},
		}}}, "")).To(BeEquivalentTo(`Home cluster id

spare  Ready  Draining
  cpu      [#####---------------] 2.5 of 10
  memory   [####################] 9.0Gi of 8.0Gi
  network  none
  stuck    shop/web (holds up DaemonSet/web): OffloadRefused: no [2J
`))
	})

	It("keeps a DaemonSet off virtual nodes, and on the others that it had", func() {
		pool := func(name string) corev1.NodeSelectorTerm {
			return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "pool", Operator: corev1.NodeSelectorOpIn, Values: []string{name}}}}
		}
		node := func(pool, kind string) *corev1.Node {
			return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"pool": pool, "type": kind}}}
		}
		spec := &corev1.PodSpec{Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{pool("a"), pool("b")}},
		}}}
		Expect(lands(spec, node("b", "virtual-kubelet"))).To(BeTrue())
		var patched appsv1.DaemonSet
		Expect(json.Unmarshal([]byte(keepOff(spec)), &patched)).To(Succeed())
		spec = &patched.Spec.Template.Spec
		Expect([]bool{lands(spec, node("b", "virtual-kubelet")), lands(spec, node("b", "")), lands(spec, node("c", ""))}).To(Equal([]bool{false, true, false}))
	})
})

var _ = It("--remote-namespace replaces an earlier mapping to the same remote namespace, and keeps the others", func() {
	offer := &v1alpha1.ResourceOffer{Spec: v1alpha1.ResourceOfferSpec{NamespaceMap: map[string]v1alpha1.NamespaceName{"typo": "team-a", "ci": "team-b"}}}
	Expect((&options{remoteNamespaces: []string{"shop=team-a"}}).withFlags(offer).Spec.NamespaceMap).
		To(Equal(map[string]v1alpha1.NamespaceName{"shop": "team-a", "ci": "team-b"}))
})
