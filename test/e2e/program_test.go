package e2e

import (
	"os/exec"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/kit"
)

var program, output, succeeds, saved = kit.Program, kit.Output, kit.Succeeds, kit.Saved

// fails returns all the output of a command that exits 1.
func fails(command *exec.Cmd) string {
	GinkgoHelper()
	session := background(command)
	Eventually(session).Should(gexec.Exit(1))
	return string(session.Out.Contents()) + string(session.Err.Contents())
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
