package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	corev1 "k8s.io/api/core/v1"

	lending "peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/test/kit"
)

// helm returns a Helm command, in which CHART stands for the chart. The nodes must hold the image of `make image`.
func (i installation) helm(line string, more ...string) *exec.Cmd {
	args := append(strings.Fields(line), more...)
	for n, arg := range args {
		if arg == "CHART" {
			args[n] = filepath.Join(filepath.Dir(kit.Binary()), "..", "deployments", "peerlet")
		}
	}
	return exec.Command("helm", append(args, "--kubeconfig", home.Kubeconfig, "--namespace", i.namespace, "--timeout", "3m")...)
}

var _ = Describe("The Helm chart", func() {
	It("installs, serves peers, upgrades under load and uninstalls", func() {
		i := newInstallation(map[string]string{lending.LabelPodSecurity: "restricted"})
		DeferCleanup(func() {
			if CurrentSpecReport().Failed() {
				GinkgoWriter.Println(i.try("logs --prefix --tail 30 --selector app.kubernetes.io/name=peerlet"))
			}
			succeeds(i.helm("uninstall peerlet --ignore-not-found"))
		})
		succeeds(i.helm("install peerlet CHART --wait"))
		Expect(succeeds(i.program("peer "+i.peer+" --remote", lentKubeconfig()))).To(HavePrefix("Node " + i.peer + " is Ready"))
		s := on(i.peer)
		s.start("p", script("echo hello; "+idle))
		Expect(s.awaitLog("hello")).To(Equal("hello"))
		Expect(s.sh("p", "hostname")).To(Equal("p"))
		there := remote.in(s.namespace)
		before := there.containers()

		By("upgrading while pods come and go, and declaring a second peer")
		declared := installation{i.scope, i.peer + "-values"}
		values := fmt.Sprintf("{podAnnotations: {new: 'yes'}, peers: {%s: {kubeconfigSecret: {name: %s-kubeconfig}}}}", declared.peer, i.peer)
		replicas := i.kubectl("get pods --output name")
		upgrade := background(i.helm("upgrade peerlet CHART --wait --values", saved(values)))
		for n, over := 0, false; !over; n++ {
			over = upgrade.ExitCode() != -1
			s.submit(fmt.Sprint("load-", n), kit.Once, script("true"))
			s.await(fmt.Sprint("load-", n), "^Succeeded .*main:Completed/0$")
		}
		Expect(upgrade).To(gexec.Exit(0))
		Eventually(i.polling("get pods --output name")).WithPolling(slowPoll).ShouldNot(MatchRegexp(strings.ReplaceAll(replicas, "\n", "|")))
		Eventually(s.sh).WithArguments("p", "hostname").Should(Equal("p"))
		Expect(there.containers()).To(ContainElements(before))
		Expect(s.get("p")).To(WithTransform(summary, MatchRegexp(" Ready=True main:Running$")))
		peering{node: declared.peer}.awaitCondition(corev1.NodeReady, "True RemoteReady")
		Expect(i.list("")).To(HaveEach(HaveField("Status.ContainerStatuses", HaveEach(HaveField("RestartCount", BeZero())))))

		succeeds(i.helm("uninstall peerlet --wait"))
		Expect(there.list("")).To(BeEmpty())
		Eventually(i.leftovers).Should(BeEmpty())
		Eventually(declared.leftovers).Should(BeEmpty())
		Eventually(home.polling("get clusterroles,clusterrolebindings,roles,rolebindings --all-namespaces --no-headers")).ShouldNot(ContainSubstring(i.namespace))
	})

	DescribeTable("refuses a mistaken value", func(value, named string) {
		Expect(fails(installation{scope: home.in("default")}.helm("template peerlet CHART --set " + value))).To(And(ContainSubstring("schema"), ContainSubstring(named)))
	},
		Entry(nil, "replica=3", "replica"),
		Entry(nil, "image.tags=v1", "tags"),
		Entry(nil, "replicas=two", "replicas"),
		Entry(nil, "peers.spare.sharePercentage=50", "kubeconfigSecret"),
	)
})
