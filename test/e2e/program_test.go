package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/kit"
)

// program returns a command of the program. The line is split at spaces; the other arguments are not.
func program(line string, more ...string) *exec.Cmd {
	return exec.Command(kit.Binary(), append(strings.Fields(line), more...)...)
}

// succeeds returns the standard output of a command that exits 0.
func succeeds(command *exec.Cmd) string {
	GinkgoHelper()
	out, err := output(command)
	Expect(err).NotTo(HaveOccurred(), out)
	return out
}

// fails returns all the output of a command that exits 1.
func fails(command *exec.Cmd) string {
	GinkgoHelper()
	session := background(command)
	Eventually(session).Should(gexec.Exit(1))
	return string(session.Out.Contents()) + string(session.Err.Contents())
}

// saved returns the path of a file that lasts as long as the spec.
func saved(text string) string {
	path := filepath.Join(GinkgoT().TempDir(), "file")
	Expect(os.WriteFile(path, []byte(text), 0o600)).To(Succeed())
	return path
}

// installation is a home namespace for offers that name a Secret, and the name of its peer.
type installation struct {
	scope
	peer string
}

func newInstallation(labels map[string]string) installation {
	i := installation{home.newNamespace(metav1.ObjectMeta{GenerateName: "peerlet-", Labels: labels}), "stored-" + rand.String(5)}
	DeferCleanup(func() {
		remote.kubectl("delete namespaces --wait=false --selector " + v1alpha1.LabelPeering + "=" + i.peer)
	})
	return i
}

func (i installation) program(line string, more ...string) *exec.Cmd {
	return program(line, append(more, "--home", home.Kubeconfig, "--namespace", i.namespace)...)
}

// leftovers lists what home holds of the peer.
func (i installation) leftovers() (string, error) {
	return i.try("get nodes,resourceoffers,tunnelendpoints,leases --ignore-not-found --output name " + i.peer)
}
