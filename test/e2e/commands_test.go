package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"peerlet.dev/peerlet/pkg/report"
	"peerlet.dev/peerlet/test/kit"
)

// serve starts a process for the installation's offers, which are removed when the spec ends.
func (i installation) serve(flags ...string) {
	kit.Start(i.program("--kubelet-port 0", flags...).Args[1:]...)
	DeferCleanup(func() { succeeds(i.program("unpeer --all --yes --force --timeout 1m")) })
}

func (i installation) join(kubeconfig string) {
	GinkgoHelper()
	Expect(succeeds(i.program("peer "+i.peer+" --remote", kubeconfig))).To(And(HavePrefix("Node "+i.peer+" is Ready"), ContainSubstring("unpeer "+i.peer)))
}

// check returns the outcome of the command. Its trials have time limits, so a busy machine can spoil one run.
func (i installation) check() string { return outcome(background(i.program("check"))) }

func answering(answer string, command *exec.Cmd) *exec.Cmd {
	command.Stdin = strings.NewReader(answer)
	return command
}

var _ = Describe("The commands", func() {
	var i installation
	BeforeEach(func() { i = newInstallation(nil) })

	It("peer and unpeer, each twice, and ask before pods are stopped", func() {
		i.serve()
		i.join(lentKubeconfig())
		i.join(lentKubeconfig())
		Expect(succeeds(program("__complete unpeer --namespace "+i.namespace, "--home", home.Kubeconfig, ""))).To(HavePrefix(i.peer + "\n"))
		s, unpeer := guarded(i.peer), "unpeer "+i.peer

		Expect(succeeds(i.program(unpeer + " --dry-run"))).To(And(HavePrefix("Would evict 2 pods"), ContainSubstring("pod "+s.namespace+"/web-")))
		for _, answer := range []string{"", "n\n"} {
			Expect(fails(answering(answer, i.program(unpeer)))).To(And(ContainSubstring("has 2 pods"), ContainSubstring("nothing was changed")))
		}
		Expect(getNode(i.peer)).To(HaveField("Spec.Unschedulable", false))
		Expect(fails(answering("y\n", i.program(unpeer+" --timeout 2s")))).To(ContainSubstring("disruption budget"))
		Expect(fails(i.program("peer "+i.peer+" --remote", lentKubeconfig()))).To(ContainSubstring("is withdrawn"))

		waiting := background(i.program(unpeer))
		Eventually(waiting.Err).Should(gbytes.Say("Withdrawing"))
		s.kubectl("delete poddisruptionbudget web")
		Eventually(waiting).Should(gexec.Exit(0))
		Expect(string(waiting.Out.Contents())).To(And(HavePrefix("Removed peer "+i.peer), ContainSubstring(s.namespace)))
		Expect(succeeds(i.program(unpeer))).To(BeEmpty())
		Eventually(i.leftovers).Should(BeEmpty())
		Eventually(i.polling("get secrets --output name")).WithPolling(slowPoll).Should(BeEmpty())
		Expect(remote.in(s.namespace).list("")).To(BeEmpty())
	})

	It("unpeer a dead remote only by force, and list what is left", func() {
		proxy := kit.NewProxy(kit.Connect(ctx, lentKubeconfig()))
		i.serve()
		i.join(proxy.Kubeconfig)
		s := on(i.peer)
		s.start("p")
		proxy.Cut()
		Eventually(func() string { return succeeds(i.program("status")) }).WithPolling(slowPoll).Should(ContainSubstring("NotReady  RemoteUnreachable"))
		Expect(fails(i.program("check"))).To(MatchRegexp(`FAIL .*remote cluster.*\n +mend: check that it runs(?s:.*)FAIL .*not Ready`))
		Expect(fails(i.program("unpeer --yes --timeout 1s " + i.peer))).To(ContainSubstring("--force"))

		left := succeeds(i.program("unpeer --yes --force " + i.peer))
		Expect(left).To(ContainSubstring("pod " + s.namespace + "/p"))
		succeeds(i.program("unpeer --yes --force " + i.peer))
		Consistently(i.leftovers).WithPolling(slowPoll).Should(BeEmpty())
		Expect(s.list("")).To(BeEmpty())
		there := remote.in(s.namespace)
		Expect(there.list("")).To(HaveLen(1))
		there.kubectl(regexp.MustCompile(`to clean it there: kubectl (.*)`).FindStringSubmatch(left)[1])
		Expect(there.list("")).To(BeEmpty())
	})

	It("say that nothing serves a peer, remove it half set up, and export one that works", func() {
		Expect(fails(i.program("peer --timeout 30s "+i.peer+" --remote", lentKubeconfig()))).To(ContainSubstring("no process serves this peer"))
		Expect(succeeds(i.program("unpeer " + i.peer))).To(HavePrefix("Removed peer"))
		exported := succeeds(i.program("peer --export "+i.peer+" --remote", lentKubeconfig()))
		Expect(i.leftovers()).To(BeEmpty())

		Eventually(i.polling("get secrets --output name")).WithPolling(slowPoll).Should(BeEmpty())
		i.feed(exported, "apply --filename -")
		i.serve()
		Eventually(func() string { return succeeds(i.program("status")) }).WithPolling(slowPoll).Should(ContainSubstring(i.peer + "  Ready"))
	})

	It("show use and a DaemonSet's stuck pod, and print the patch that keeps it off", func() {
		i.serve()
		i.join(lentKubeconfig())
		watch := background(i.program("status --watch"))
		Eventually(watch).Should(gbytes.Say(`pods +\[-+\] 0 of`))
		s := on(i.peer)
		s.start("p", container("resources: {requests: {cpu: 10m}}"))
		selector, template := s.workload("agent", spec("tolerations: [{key: '', operator: Exists}]"))
		s.create(&appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: "agent"}, Spec: appsv1.DaemonSetSpec{Selector: selector, Template: template}})
		Eventually(watch).Should(gbytes.Say(`cpu +\[#-+\] 0.01 of (?s:.*)stuck +%s/agent-\w+ \(holds up DaemonSet/agent\)`, s.namespace))
		Eventually(watch.Interrupt()).Should(gexec.Exit(0))
		Expect(string(watch.Out.Contents())).NotTo(ContainSubstring("\x1b"), "colours are for terminals")

		var fromJSON, fromYAML report.Summary
		Expect(json.Unmarshal([]byte(succeeds(i.program("status -o json"))), &fromJSON)).To(Succeed())
		Expect(yaml.UnmarshalStrict([]byte(succeeds(i.program("status -o yaml "+i.peer))), &fromYAML)).To(Succeed())
		Expect([]report.Summary{fromJSON, fromYAML}).To(HaveEach(HaveField("Peers", ConsistOf(And(
			HaveField("Ready", true), HaveField("Pods", 1), HaveField("Stuck", ConsistOf(HaveField("Owner", "DaemonSet/agent"))))))))
		Expect(fails(i.program("status nobody"))).To(ContainSubstring(`no peer "nobody"`))

		var findings string
		Eventually(func() string { findings = i.check(); return findings }).
			Should(MatchRegexp(`ok .*reaches the kubelet API\nok .*reaches the webhook\nok .*pods reach the home API server(?s:.*)\|0$`))
		mend := regexp.MustCompile(`mend: (kubectl .* --namespace ` + s.namespace + ` patch daemonset agent .*)`).FindStringSubmatch(findings)
		Expect(mend).NotTo(BeNil(), findings)
		succeeds(exec.Command("sh", "-c", mend[1]))
		Eventually(s.list).WithArguments("app=agent").Should(BeEmpty())
	})

	It("check a remote before peering, and name each failure with its mend", func() {
		check := func(kubeconfig string, flags ...string) *exec.Cmd {
			return i.program("check --kubelet-port 0 "+i.peer, append(flags, "--remote", kubeconfig)...)
		}
		Expect(succeeds(check(lentKubeconfig()))).To(And(MatchRegexp(`ok .*can run pods`), MatchRegexp(`ok .*reaches this machine`), Not(ContainSubstring("ask the lender"))))
		Expect(fails(check(home.Kubeconfig, "--node-ip", "127.0.0.1"))).To(And(
			MatchRegexp(`FAIL .*the home cluster itself\n +mend: give`), MatchRegexp(`FAIL .*logs and exec fail.*\n +mend: give a --node-ip`), ContainSubstring("2 of the checks failed")))
		team, viewer := remote.tenant("view")
		Expect(fails(check(viewer, "--remote-namespace", "a="+team.namespace))).To(MatchRegexp(`FAIL .*may not create.* pods in team-.*\n +mend: grant`))
		Expect(fails(check(os.DevNull))).To(MatchRegexp(`FAIL .*no contexts\n +mend: give`))
		Expect(i.leftovers()).To(BeEmpty())
		Expect(home.kubectl("get nodes --output name")).NotTo(ContainSubstring("peerlet-check"))
	})

	It("check the pods' way to the home API server", func() {
		i.serve("--home-api-address", "127.0.0.1:1")
		i.join(lentKubeconfig())
		Eventually(i.check).Should(MatchRegexp(`FAIL .*do not reach the home API server.*\n +mend: .*--home-api-address(?s:.*)\|1$`))
	})
})

var _ = DescribeTable("Without a cluster, the program prints", func(line, pattern string) {
	Expect(succeeds(program(line))).To(MatchRegexp(pattern))
},
	Entry("its version", "version", `^Peerlet \S+ \(go`),
	Entry("completion", "completion bash", "__start_virtual-kubelet"),
	Entry("examples", "grant --help", "Examples:\n +virtual-kubelet grant"),
)
