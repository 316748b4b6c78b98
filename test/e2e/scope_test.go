package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"peerlet.dev/peerlet/test/kit"
)

// scope is where a user works: a cluster, a namespace, and the node that their pods ask for.
type scope struct {
	*kit.Cluster
	namespace, node string
	// env is added to kubectl's.
	env []string
}

func (s scope) in(namespace string) scope {
	s.namespace = namespace
	return s
}

// on returns a new home namespace whose pods ask for the node. It goes when the spec ends.
func on(node string) scope {
	GinkgoHelper()
	s := home.newNamespace(metav1.ObjectMeta{GenerateName: "on-" + node[:min(len(node), 20)] + "-"})
	s.node = node
	return s
}

func (s scope) newNamespace(meta metav1.ObjectMeta) scope {
	GinkgoHelper()
	s.namespace = kit.Must(s.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: meta}, metav1.CreateOptions{})).Name
	DeferCleanup(func() {
		if CurrentSpecReport().Failed() {
			GinkgoWriter.Println(s.try("get pods,events --output wide"))
		}
		Expect(s.CoreV1().Namespaces().Delete(ctx, s.namespace, metav1.DeleteOptions{})).To(Succeed())
		// The namespace controller takes its time, and the next spec needs the room.
		Expect(s.pods().DeleteCollection(ctx, metav1.DeleteOptions{GracePeriodSeconds: new(int64(1))}, metav1.ListOptions{})).To(Succeed())
	})
	Eventually(func() (*corev1.ServiceAccount, error) {
		return s.CoreV1().ServiceAccounts(s.namespace).Get(ctx, "default", metav1.GetOptions{})
	}).ShouldNot(BeNil())
	return s
}

// takeName gives the namespace's name to a stranger in the remote cluster, so that its pods run under another.
func (s scope) takeName() scope {
	GinkgoHelper()
	return remote.newNamespace(metav1.ObjectMeta{Name: s.namespace})
}

// there returns the remote namespace of this one, which must have had an offloaded pod.
func (s scope) there() scope {
	GinkgoHelper()
	var names map[string]string
	Eventually(func() map[string]string {
		names = kit.Must(home.API().Offers.Get(ctx, s.node, metav1.GetOptions{})).Status.Namespaces
		return names
	}).Should(HaveKey(s.namespace))
	return remote.in(names[s.namespace])
}

// command returns a kubectl command. The line is split at spaces; the other arguments are not.
func (s scope) command(line string, more ...string) *exec.Cmd {
	command := s.Kubectl(s.namespace, line, more...)
	command.Env = append(os.Environ(), s.env...)
	return command
}

func (s scope) try(line string, more ...string) (string, error) {
	return output(s.command(line, more...))
}

func (s scope) kubectl(line string, more ...string) string {
	GinkgoHelper()
	return s.feed("", line, more...)
}

// feed is kubectl with standard input.
func (s scope) feed(stdin, line string, more ...string) string {
	GinkgoHelper()
	command := s.command(line, more...)
	command.Stdin = strings.NewReader(stdin)
	out, err := output(command)
	Expect(err).NotTo(HaveOccurred())
	return out
}

// polling returns a kubectl command for Eventually.
func (s scope) polling(line string, more ...string) func() (string, error) {
	return func() (string, error) { return s.try(line, more...) }
}

// settles waits for a state, and expects it to last.
func settles[T any](get func() T, matcher types.GomegaMatcher) {
	GinkgoHelper()
	Eventually(get).Should(matcher)
	Consistently(get).Should(matcher)
}

// background starts a command, and kills it when the spec ends.
func background(command *exec.Cmd) *gexec.Session {
	session := kit.Must(gexec.Start(command, GinkgoWriter, GinkgoWriter))
	DeferCleanup(func() { session.Kill() })
	return session
}

// create creates an object of any built-in kind.
func (s scope) create(object runtime.Object) {
	GinkgoHelper()
	kinds, _, err := scheme.Scheme.ObjectKinds(object)
	Expect(err).NotTo(HaveOccurred())
	object.GetObjectKind().SetGroupVersionKind(kinds[0])
	s.feed(string(kit.Must(json.Marshal(object))), "create --validate=false --filename -")
}

// describes waits until `kubectl describe` of the object shows every text.
func (s scope) describes(object string, texts ...string) {
	GinkgoHelper()
	for _, text := range texts {
		Eventually(s.polling("describe " + object)).WithPolling(slowPoll).Should(ContainSubstring(text))
	}
}
