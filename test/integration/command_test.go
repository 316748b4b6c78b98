package integration

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/test/kit"
)

// expectRefusal runs the program, which must fail with one line that has the texts, and change neither cluster.
func (p *peer) expectRefusal(args []string, texts ...string) {
	GinkgoHelper()
	writes := p.writes()
	session := kit.Start(args...)
	Eventually(session).Should(gexec.Exit(1))
	message := string(session.Err.Contents())
	Expect(message).To(MatchRegexp(`^error: [^\n]+\n$`))
	for _, text := range texts {
		Expect(message).To(ContainSubstring(text))
	}
	Expect(session.Out.Contents()).To(BeEmpty())
	Expect(writes()).To(BeEmpty())
}

// edited returns the path's kubeconfig with a change.
func (p *path) edited(edit func(*clientcmdapi.Config)) []byte {
	config := p.Config("valid")
	edit(&config)
	return encode(config)
}

func withPlugin(command string, args ...string) func(*clientcmdapi.Config) {
	return func(c *clientcmdapi.Config) {
		c.AuthInfos["proxy"] = &clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
			APIVersion: "client.authentication.k8s.io/v1", Command: command, Args: args, InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
		}}
	}
}

const validCredential = `{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"valid"}}`

// bothContexts is one kubeconfig for the two clusters, with home as its current context.
func (p *peer) bothContexts(remoteName string) clientcmdapi.Config {
	config := p.toHome.Config("valid")
	config.Clusters["remote"] = p.toRemote.Config("valid").Clusters["proxy"]
	config.Contexts[remoteName] = &clientcmdapi.Context{Cluster: "remote", AuthInfo: "proxy"}
	return config
}

var _ = Describe("The command", func() {
	for _, side := range []string{"home", "remote"} {
		DescribeTable("refuses a "+side+" kubeconfig", func(file func(*path) string, cause, mend string) {
			p := newPeer(peer{})
			p.expectRefusal(p.args("--"+side, file(map[string]*path{"home": p.toHome, "remote": p.toRemote}[side])), "error: "+side, cause, mend)
		},
			Entry("that is missing", func(p *path) string { return p.Kubeconfig + ".typo" }, "no such file", "give the path"),
			Entry("that is a folder", func(p *path) string { return filepath.Dir(p.Kubeconfig) }, "is a directory", "give the path"),
			Entry("that is malformed", func(*path) string { return tempFile([]byte("clusters: [\n\t{")) }, "yaml", "give the path"),
			Entry("that is empty", func(*path) string { return tempFile(nil) }, "no contexts", "give a complete"),
			Entry("that lacks its cluster", func(p *path) string {
				return tempFile(p.edited(func(c *clientcmdapi.Config) { clear(c.Clusters) }))
			}, "incomplete", "add what"),
			Entry("with several contexts and no current one", func(p *path) string {
				return tempFile(p.edited(func(c *clientcmdapi.Config) { c.CurrentContext, c.Contexts["other"] = "", c.Contexts["proxy"] }))
			}, "no current context", "one of: other, proxy"),
			Entry("with a damaged certificate", func(p *path) string {
				return tempFile(p.edited(func(c *clientcmdapi.Config) { c.Clusters["proxy"].CertificateAuthorityData = []byte("damaged") }))
			}, "unusable", "get a new kubeconfig"),
			Entry("that trusts another server", func(p *path) string {
				return tempFile(p.edited(func(c *clientcmdapi.Config) {
					c.Clusters["proxy"].CertificateAuthorityData = thirdCluster.Config.CAData
				}))
			}, "does not trust", "get a current kubeconfig"),
			Entry("whose credentials are rejected", func(p *path) string { return tempFile(encode(p.Config("expired"))) }, "rejects the credentials", "renew"),
			Entry("whose plugin is not installed", func(p *path) string { return tempFile(p.edited(withPlugin("no-such-login-plugin"))) }, "no-such-login-plugin", "install it"),
		)
	}

	DescribeTable("refuses a flag", func(flags, cause, mend string) {
		p := newPeer(peer{})
		p.expectRefusal(p.args(strings.Fields(flags)...), cause, mend)
	},
		Entry(nil, "--home-context typo", `no context "typo"`, "one of: proxy"),
		Entry(nil, "--remote-context typo", `no context "typo"`, "one of: proxy"),
		Entry(nil, "--remote=", "--remote is empty", "give the path"),
		Entry(nil, "--node-name Big_Cluster", "cannot name a node", "lowercase"),
		Entry(nil, "--node-ip nowhere", "not a host's IP", "give the one"),
		Entry(nil, "--namespace a.b", "cannot name a namespace", "use at most"),
		Entry(nil, "--network mesh", "is unknown", "routed"),
		Entry(nil, "--kubelet-port 70000", "70000", "--help"),
		Entry(nil, "--colour", "unknown flag", "--help"),
	)

	DescribeTable("refuses", func(arrange func(*peer) []string, cause, mend string) {
		p := newPeer(peer{})
		flags := arrange(p)
		p.expectRefusal(p.args(flags...), cause, mend)
	},
		Entry("a port in use", func(*peer) []string {
			return []string{"--kubelet-port", strconv.Itoa(port(listen()))}
		}, "already in use", "--kubelet-port"),
		Entry("a remote that is home, at another address", func(p *peer) []string {
			p.toRemote = newPath(p.home)
			return nil
		}, "home cluster itself", "another cluster"),
		Entry("the name of a real node", func(p *peer) []string {
			create(p.node.client, kit.StandInNode(p.name, 1))
			return nil
		}, "is not this peering's virtual node", "--node-name"),
		Entry("missing rights at home", func(p *peer) []string {
			p.toHome = newPath(as(p.home, home.Rights(p.system, true)[1:]...))
			return nil
		}, "nodes in the cluster", "grant"),
		Entry("missing rights remotely", func(p *peer) []string {
			p.toRemote = newPath(as(p.remote, identify))
			return nil
		}, "pods in the cluster", "grant"),
		Entry("credentials without any right", func(p *peer) []string {
			p.toRemote = newPath(as(p.remote))
			return nil
		}, "denies a right", "use credentials"),
		Entry("a home that does not answer", func(p *peer) []string {
			p.toHome.Cut()
			return nil
		}, "does not answer", "check that it runs"),
		Entry("another cluster than the peering's", func(p *peer) []string {
			first := p.withOffer().serve()
			p.offer.await(HaveField("Status.RemoteClusterID", Not(BeEmpty())))
			first.stop()
			p.toHome, p.toRemote = newPath(p.home), newPath(thirdCluster)
			return nil
		}, "is a different cluster", "another name"),
	)

	DescribeTable("reads a kubeconfig", func(file func(*path) string) {
		p := offered()
		p.command("--home", file(p.toHome), "--remote", file(p.toRemote))
		p.catchUp()
	},
		Entry("with CRLF and a byte order mark", func(p *path) string {
			return tempFile(append([]byte("\uFEFF"), bytes.ReplaceAll(encode(p.Config("valid")), []byte("\n"), []byte("\r\n"))...))
		}),
		Entry("in JSON", func(p *path) string { return tempFile(kit.Must(yaml.YAMLToJSON(encode(p.Config("valid"))))) }),
		Entry("in indented JSON with a byte order mark", func(p *path) string {
			return tempFile(append([]byte("\uFEFF"), kit.Must(json.MarshalIndent(json.RawMessage(kit.Must(yaml.YAMLToJSON(encode(p.Config("valid"))))), "", "\t"))...))
		}),
		Entry("at a relative path, with relative paths in it", func(p *path) string {
			dir := GinkgoT().TempDir()
			file := replace(filepath.Join(dir, "config"), p.edited(func(c *clientcmdapi.Config) {
				server := c.Clusters["proxy"]
				replace(filepath.Join(dir, "ca.crt"), server.CertificateAuthorityData)
				replace(filepath.Join(dir, "token"), []byte("valid\n"))
				server.CertificateAuthority, server.CertificateAuthorityData = "ca.crt", nil
				c.AuthInfos["proxy"] = &clientcmdapi.AuthInfo{TokenFile: "token"}
			}))
			return kit.Must(filepath.Rel(kit.Must(os.Getwd()), file))
		}),
		Entry("with a credential plugin", func(p *path) string { return tempFile(p.edited(withPlugin("echo", validCredential))) }),
	)

	It("takes two contexts of $KUBECONFIG, names the node after the remote one, and stays with them", func() {
		p := offered()
		remoteName := "arn:aws:eks:eu-west-1:1:cluster/" + strings.ToUpper(p.name)
		config := p.bothContexts(remoteName)
		file := tempFile(encode(config))
		GinkgoT().Setenv("KUBECONFIG", file)
		session := kit.Start(p.fleetArgs("--home=", "--remote-context", remoteName)...)
		p.node.await(beReady())
		config.CurrentContext = remoteName
		replace(file, encode(config))
		Consistently(session.Err, "5s").ShouldNot(gbytes.Say("kubeconfig"))
		p.catchUp()
	})

	It("waits visibly for a remote that is unreachable, and changes nothing meanwhile", func() {
		p := newPeer(peer{})
		p.toRemote.Cut()
		writes, session := p.toHome.writes(), kit.Start(p.args()...)
		Eventually(session.Err).Should(gbytes.Say("Waiting for the remote cluster: .* does not answer"))
		Consistently(writes).Should(BeEmpty())
		p.toRemote.mend()
		p.node.await(beReady())
	})

	It("sets up a new home whole or not at all, and exits with 0 after the withdrawal", func() {
		fresh := kit.Connect(ctx, startServer().kubeconfig)
		p := newPeer(peer{home: fresh, system: "not-there-yet"})
		admin := p.toHome
		rights := home.Rights(p.system, true)
		for i := range rights {
			rights[i].Namespace = metav1.NamespaceAll // the peer's does not exist yet
		}
		p.toHome = newPath(as(fresh, rights...))
		p.expectRefusal(p.args(), "installing the CRDs", "administrator")

		p.toHome = admin
		session := p.command("--network", "routed")
		p.tunnel.await(HaveField("Spec.Backend", v1alpha1.BackendRouted), HaveField("Status.Connection.Status", v1alpha1.Connected))
		web := p.run("web")
		Expect(web.get()).To(HaveField("Status.PodIP", web.twin().await().Status.PodIP))
		p.offer.delete()
		web.terminate()
		Eventually(session).Should(gexec.Exit(0))
		Expect(session.Out).To(gbytes.Say("is withdrawn"))
		Expect(p.tunnel.exists()).To(BeFalse())
	})
})

var _ = It("The example of embedding runs a pod", func() {
	program := filepath.Join(GinkgoT().TempDir(), "embed")
	output, err := exec.CommandContext(ctx, "go", "build", "-o", program, "../../examples/embed").CombinedOutput()
	Expect(err).NotTo(HaveOccurred(), string(output))
	p := newPeer(peer{system: home.DefaultNamespace})
	session := kit.Must(gexec.Start(exec.CommandContext(ctx, program, "-home", p.toHome.Kubeconfig, "-remote", p.toRemote.Kubeconfig, "-name", p.name), GinkgoWriter, GinkgoWriter))
	Eventually(session.Err).Should(gbytes.Say("is running"))
	p.node.await(beReady(), haveAllocatable(corev1.ResourceCPU, "8"))
	p.catchUp()
	Eventually(session.Interrupt()).Should(gexec.Exit(0))
})

var _ = It("An interrupted check takes its pod away, and blames nothing", func() {
	p := served()
	p.run("web")
	probes := func() ([]corev1.Pod, error) {
		list, err := p.home.CoreV1().Pods(p.namespace).List(ctx, metav1.ListOptions{FieldSelector: "metadata.name!=web"})
		return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil }), err
	}
	way := newPath(p.home)
	polls := way.sent("^GET .*/pods/peerlet-check-")
	check := kit.Start("check", p.name, "--home", way.Kubeconfig, "--namespace", p.system)
	Eventually(polls).ShouldNot(BeEmpty())
	Expect(probes()).To(HaveLen(1))
	Eventually(check.Terminate()).Should(gexec.Exit(130))
	Expect(probes()).To(BeEmpty())
	Expect(string(check.Out.Contents())).NotTo(ContainSubstring("context canceled"))
})
