package e2e

import (
	"os"
	"os/exec"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	lending "peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/test/kit"
)

// suiteTerms are those of the grant that the whole suite runs under.
const suiteTerms = "grant --read-nodes --read-stats"

func asLender(line string) *exec.Cmd { return program(line, "--remote", remote.Kubeconfig) }

func toHome(line string) string {
	GinkgoHelper()
	return succeeds(program(line, "--remote", remote.Kubeconfig, "--home", home.Kubeconfig))
}

// lend grants to home until the suite ends, and returns the kubeconfig's path.
func lend() string {
	DeferCleanup(toHome, "revoke")
	return saved(toHome(suiteTerms))
}

// borrower is a made-up home cluster, which acts with its granted kubeconfig.
type borrower struct {
	scope
	id string
}

func newBorrower() *borrower {
	b := &borrower{id: "home-" + rand.String(8)}
	DeferCleanup(func() {
		b.revoke()
		remote.kubectl("delete namespaces --wait=false --selector " + v1alpha1.LabelHomeCluster + "=" + b.id)
	})
	return b
}

func (b *borrower) grant(terms string) string {
	GinkgoHelper()
	kubeconfig := succeeds(asLender("grant --home-id " + b.id + " " + terms))
	b.scope = scope{Cluster: kit.Connect(ctx, saved(kubeconfig)), namespace: b.id}
	return kubeconfig
}

func (b *borrower) revoke() string { return succeeds(asLender("revoke --home-id " + b.id)) }

// granted lists the grant's objects, less what the cluster adds to them.
func (b *borrower) granted() string {
	return remote.kubectl("get --all-namespaces --selector "+v1alpha1.LabelHomeCluster+"="+b.id+
		" validatingadmissionpolicies,validatingadmissionpolicybindings,clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts,configmaps,secrets",
		"--output=jsonpath={range .items[*]}{.kind} {.metadata.name} {.spec}{.rules}{.roleRef}{.subjects}{.data.terms}{end}")
}

// attempt runs a kubectl line, in which what follows " < " is an object in YAML's flow style, less the outer braces.
func (s scope) attempt(line string) error {
	line, object, _ := strings.Cut(line, " < ")
	command := s.command(line)
	command.Stdin = strings.NewReader("---\n{apiVersion: v1, " + object + "}")
	_, err := output(command)
	return err
}

const (
	// A dry run passes through authorisation and admission, and starts nothing.
	dry      = " --dry-run=server"
	creating = "create --validate=false --filename -" + dry + " < "
	podWith  = creating + "kind: Pod, metadata: {name: p}, spec: {automountServiceAccountToken: false, containers: [{name: c, image: i}], "
	plainPod = podWith + "}"
	claim    = creating + "kind: PersistentVolumeClaim, metadata: {name: c}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}, "
)

var _ = Describe("A grant of namespaces of the home's own", Ordered, ContinueOnFailure, func() {
	var (
		b     *borrower
		words map[string]string
	)
	expand := func(line string) string { return os.Expand(line, func(name string) string { return words[name] }) }
	const (
		namespace = "kind: Namespace, metadata: {name: $own-2, labels: {$home: $own, $level: baseline}}"
		binding   = "create rolebinding b" + dry + " --clusterrole $role --serviceaccount $account"
		summary   = "get --as $stats --raw /api/v1/nodes/$node/proxy/stats/summary?only_cpu_and_memory=true"
		quota     = "create quota peerlet --hard pods=3,requests.storage=1Gi"
	)
	namespaceBut := func(old, replacement string) string {
		return creating + strings.Replace(namespace, old, replacement, 1)
	}

	BeforeAll(func() {
		b = newBorrower()
		Expect(b.grant("--quota pods=3,requests.storage=1024Mi --read-stats")).To(Equal(b.grant("--quota pods=3,requests.storage=1Gi --read-stats")))
		words = map[string]string{
			"own": b.id, "home": v1alpha1.LabelHomeCluster, "level": lending.LabelPodSecurity,
			"role": lending.GrantName(b.id) + "-tenant", "account": lending.GrantNamespace + ":" + lending.GrantName(b.id),
			"stats": lending.GrantUser(lending.StatsAccount(b.id)), "node": remote.kubectl("get nodes --output jsonpath={.items[0].metadata.name}"),
			"lenders": remote.newNamespace(metav1.ObjectMeta{GenerateName: "lenders-"}).namespace,
			"others":  remote.newNamespace(metav1.ObjectMeta{GenerateName: "others-", Labels: map[string]string{v1alpha1.LabelHomeCluster: "another"}}).namespace,
		}
		for _, name := range []string{"$own", "$own-bare"} {
			for _, line := range []string{namespaceBut("$own-2", name), strings.Replace(binding, " b ", " peerlet ", 1) + " --namespace " + name} {
				Eventually(b.attempt).WithArguments(expand(line)).Should(Succeed())
				Expect(b.attempt(expand(strings.Replace(line, dry, "", 1)))).To(Succeed())
			}
		}
		Eventually(b.attempt).WithArguments(quota).Should(Succeed())
		Eventually(b.attempt).WithArguments(plainPod).Should(Succeed())
	})

	DescribeTable("denies", func(denied, why, allowed string) {
		Expect(b.attempt(expand(denied))).To(MatchError(MatchRegexp("(forbidden|Forbidden|denied request).*" + why)))
		Eventually(b.attempt).WithArguments(expand(allowed)).Should(Succeed())
	},
		Entry("the lender's Secrets", "get secrets --namespace $lenders", "cannot list", "get secrets"),
		Entry("another home's Secrets", "get secrets --namespace $others", "cannot list", "get secrets"),
		Entry("the grants' tokens", "get secrets --namespace peerlet-grants", "cannot list", "get secrets"),
		Entry("others' pods without --read-nodes", "get pods --all-namespaces", "cannot list", "get pods"),
		Entry("nodes without --read-nodes", "get nodes", "cannot list", "get namespace kube-system"),
		Entry("an Ingress without --ingresses", "create ingress i --rule lender.test/*=s:80"+dry, "cannot create", "get networkpolicies"),
		Entry("a write elsewhere", "create configmap c --namespace $lenders"+dry, "cannot create", "create configmap c"+dry),
		Entry("a binding in the lender's namespace", binding+" --namespace $lenders", "not this home", binding),
		Entry("a binding in another home's namespace", binding+" --namespace $others", "not this home", binding),
		Entry("a binding of another role", strings.Replace(binding, "$role", "admin", 1), "(not currently held|own role)", binding),
		Entry("a binding for someone else", binding+" --user friend", "only to itself", binding),
		Entry("a binding for the whole cluster", "create cluster"+strings.TrimPrefix(binding, "create "), "cannot create", binding),
		Entry("a namespace for another home", namespaceBut("$home: $own", "$home: another"), "only this home", creating+namespace),
		Entry("a system namespace", namespaceBut("$own-2", "kube-$own"), "the system's", creating+namespace),
		Entry("a privileged namespace", namespaceBut("baseline", "privileged"), "Pod Security", namespaceBut("baseline", "restricted")),
		Entry("a namespace without a level", namespaceBut(", $level: baseline", ""), "Pod Security", creating+namespace),
		Entry("an old version of the level", namespaceBut("baseline", "baseline, $level-version: v1.0"), "own labels", creating+namespace),
		Entry("taking another's namespace", "replace --validate=false --filename -"+dry+" < "+strings.Replace(namespace, "$own-2", "$lenders", 1), "cannot update",
			"replace --validate=false --filename -"+dry+" < "+strings.Replace(namespace, "$own-2", "$own", 1)),
		Entry("giving a namespace away", "replace --validate=false --filename -"+dry+" < kind: Namespace, metadata: {name: $own, labels: {$home: another, $level: baseline}}", "only this home",
			"replace --validate=false --filename -"+dry+" < kind: Namespace, metadata: {name: $own, labels: {$home: $own, $level: baseline, peerlet.dev/a: b}}"),
		Entry("loosening the level", "replace --validate=false --filename -"+dry+" < kind: Namespace, metadata: {name: $own, labels: {$home: $own, $level: privileged}}", "Pod Security",
			"replace --validate=false --filename -"+dry+" < kind: Namespace, metadata: {name: $own, labels: {$home: $own, $level: restricted}}"),
		Entry("deleting another home's namespace", "delete namespace $others"+dry, "cannot delete", "delete namespace $own"+dry),
		Entry("a pod before the quota", strings.Replace(plainPod, dry, dry+" --namespace $own-bare", 1), "no params found", plainPod),
		Entry("another quota", "create quota peerlet --hard pods=4,requests.storage=1Gi --namespace $own-bare"+dry, "granted one", quota+" --namespace $own-bare"+dry),
		Entry("changing the quota", `patch quota peerlet --patch {"spec":{"hard":{"pods":"9"}}}`, "cannot patch", "get quota peerlet"),
		Entry("deleting the quota", "delete quota peerlet", "cannot delete", "get quota peerlet"),
		Entry("a token by request", "create token default", "cannot create", plainPod),
		Entry("a token in a Secret", creating+"kind: Secret, metadata: {name: s, annotations: {kubernetes.io/service-account.name: default}}, type: kubernetes.io/service-account-token",
			"no credentials", creating+"kind: Secret, metadata: {name: s}"),
		Entry("a mounted token", strings.Replace(plainPod, "Token: false", "Token: true", 1), "no credentials", plainPod),
		Entry("a projected token", podWith+"volumes: [{name: v, projected: {sources: [{serviceAccountToken: {path: t}}]}}]}", "no credentials",
			podWith+"volumes: [{name: v, projected: {sources: [{secret: {name: s}}]}}]}"),
		Entry("a host path", podWith+"volumes: [{name: v, hostPath: {path: /tmp}}]}", "PodSecurity", podWith+"volumes: [{name: v, emptyDir: {}}]}"),
		Entry("an NFS share", podWith+"volumes: [{name: v, nfs: {server: files.invalid, path: /}}]}", "this cluster's storage", podWith+"volumes: [{name: v, emptyDir: {}}]}"),
		Entry("an ephemeral volume", podWith+"volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: {volumeName: v, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}}}]}",
			"this cluster's storage", podWith+"volumes: [{name: v, persistentVolumeClaim: {claimName: c}}]}"),
		Entry("a node name", podWith+"nodeName: $node}", "scheduler", podWith+"nodeSelector: {kubernetes.io/hostname: $node}}"),
		Entry("a system priority", podWith+"priorityClassName: system-node-critical}", "system priority", plainPod),
		Entry("a claim on a chosen volume", claim+"volumeName: v}", "may not pick", claim+"}"),
		Entry("external IPs", creating+"kind: Service, metadata: {name: s}, spec: {ports: [{port: 80}], externalIPs: [198.18.0.99]}", "external IPs",
			creating+"kind: Service, metadata: {name: s}, spec: {ports: [{port: 80}]}"),
		Entry("another path of a kubelet", "get --as $stats --raw /api/v1/nodes/$node/proxy/pods", "usage summary", summary),
		Entry("a chosen port of a node", strings.Replace(summary, "$node", "$node:10250", 1), "usage summary", summary),
		// A kubelet that is called directly asks only whether the token itself has this right.
		Entry("a kubelet to the token itself", strings.Replace(summary, "--as $stats", "", 1), "cannot get", summary),
		Entry("acting as anyone else", "get pods --as system:serviceaccount:kube-system:default", "cannot impersonate", summary),
	)

	It("denies the priority of another home's tunnel", func() {
		name := "peerlet-tunnel-" + b.id
		remote.kubectl("create priorityclass --value 1000000000 " + name)
		DeferCleanup(func() { remote.kubectl("delete priorityclass " + name) })
		Eventually(b.attempt).WithArguments(podWith + "priorityClassName: " + name + "}").Should(MatchError(ContainSubstring("system priority")))
	})

	It("leaves the lender's own work alone", func() {
		lenders := remote.in(words["lenders"])
		for _, line := range []string{podWith + "nodeName: $node}", "label namespace $lenders $level=privileged", "get --raw /api/v1/nodes/$node/proxy/healthz", "create rolebinding b --clusterrole view --user u"} {
			Expect(lenders.attempt(expand(line))).To(Succeed())
		}
		Expect(remote.in(b.id).attempt(expand(podWith + "nodeName: $node}"))).To(Succeed())
	})

	It("takes other terms, in the namespaces that exist too, and keeps its kubeconfig", func() {
		remote.in(b.id).kubectl("create ingress left --rule lender.test/*=s:80")
		remote.in(b.id).kubectl("label ingress left " + v1alpha1.LabelHomeCluster + "=" + b.id)
		succeeds(asLender("grant --quota pods=5 --pod-security restricted --read-nodes --home-id " + b.id))
		Expect(remote.in(b.id).kubectl("get ingresses --output name --ignore-not-found")).To(BeEmpty())
		Eventually(b.attempt).WithArguments("get nodes").Should(Succeed())
		Eventually(b.attempt).WithArguments(expand(summary)).Should(MatchError(ContainSubstring("cannot impersonate")))
		Eventually(b.attempt).WithArguments(plainPod).Should(MatchError(ContainSubstring(`violates PodSecurity "restricted`)))
		for _, name := range []string{b.id, b.id + "-bare"} {
			Expect(remote.in(name).kubectl("get quota peerlet --output jsonpath={.spec.hard}")).To(Equal(`{"pods":"5"}`))
		}
	})

	It("is revoked, twice, and its namespaces are listed", func() {
		for range 2 {
			Expect(b.revoke()).To(HaveSuffix("kubectl delete namespace " + b.id + " " + b.id + "-bare"))
			Expect(b.granted()).To(BeEmpty())
		}
		Eventually(b.attempt).WithArguments("get pods").Should(MatchError(MatchRegexp("logged in|provide credentials")))
		Expect(asLender("revoke --home-id " + b.id).CombinedOutput()).To(ContainSubstring("Nothing was revoked"))
	})
})

var _ = Describe("A grant of listed namespaces", func() {
	It("is the same when exported, allows no others, and takes none of the lender's", func() {
		b := newBorrower()
		terms := "--quota pods=1 --namespaces " + b.id + "," + b.id + "-2"
		exported := succeeds(asLender("grant --export --home-id " + b.id + " " + terms))
		Expect(b.granted()).To(BeEmpty())
		remote.feed(exported, "apply --namespace= --filename -")
		applied := b.granted()
		b.revoke()
		b.grant(terms)
		Expect(b.granted()).To(And(Equal(applied), ContainSubstring("ValidatingAdmissionPolicy")))

		Eventually(b.attempt).WithArguments(plainPod).Should(Succeed())
		Expect(b.attempt("create namespace " + b.id + "-3")).To(MatchError(ContainSubstring("cannot create")))
		Expect(b.attempt("delete namespace " + b.id)).To(MatchError(ContainSubstring("cannot delete")))
		Expect(fails(asLender("grant --namespaces default --home-id " + b.id))).To(ContainSubstring("namespace default exists"))

		Eventually(b.in(b.id + "-2").attempt).WithArguments("get secrets").Should(Succeed())
		b.grant("--namespaces " + b.id)
		Eventually(b.in(b.id + "-2").attempt).WithArguments("get secrets").Should(MatchError(ContainSubstring("cannot list")))
		Eventually(b.attempt).WithArguments(plainPod).Should(Succeed())
	})
})

// A home has one grant, so these change the suite's.
var _ = Describe("Under a grant with a quota", Serial, func() {
	BeforeEach(func() { DeferCleanup(toHome, suiteTerms) })
	holdsOnePod := func(s scope) {
		GinkgoHelper()
		peering{node: s.node}.awaitAllocatable(corev1.ResourcePods, "1")
		s.start("one")
		s.submit("two", bound)
		s.describes("pod two", "exceeded quota")
	}

	It("a namespace of the home's own has it", func() {
		toHome("grant --quota pods=1")
		holdsOnePod(on(peer().node))
	})

	It("a listed namespace has it, and a pod of another is told so", func() {
		s, name := on("listed"), "listed-"+rand.String(5)
		toHome("grant --quota pods=1 --namespaces " + name)
		DeferCleanup(remote.kubectl, "delete --wait=false namespace "+name)
		s.node = peer("--remote-namespace", s.namespace+"="+name).node
		holdsOnePod(s)
		Expect(kit.Must(home.API().Offers.Get(ctx, s.node, metav1.GetOptions{})).Status.Terms.Namespaces).To(ConsistOf(s.namespace, name))
		unlisted := on(s.node)
		unlisted.submit("p", bound)
		unlisted.describes("pod p", "the lender grants only "+name)
	})
})

var _ = It("A namespace that the lender deletes, with the grant's rights in it, fails its pod and holds up nothing", func() {
	p := peer()
	s := on(p.node)
	s.start("p", kit.Once)
	Eventually(p.Terminate()).Should(gexec.Exit(0))
	remote.kubectl("delete --timeout 2m namespace " + s.there().namespace)
	peerWith("--node-name", p.node)
	Eventually(s.get).WithArguments("p").Should(HaveField("Status.Phase", corev1.PodFailed))
	Expect(home.API().Offers.Delete(ctx, p.node, metav1.DeleteOptions{})).To(Succeed())
	Eventually(func() error { _, err := getNode(p.node); return err }).Should(MatchError(ContainSubstring("not found")))
})
