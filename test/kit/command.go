package kit

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"
)

// Program returns a command of the program under test. The line is split at spaces; the other arguments are not.
func Program(line string, more ...string) *exec.Cmd {
	return exec.Command(Binary(), append(strings.Fields(line), more...)...)
}

// Kubectl returns a kubectl command, whose arguments are as Program's.
func (c *Cluster) Kubectl(namespace, line string, more ...string) *exec.Cmd {
	args := append([]string{"--kubeconfig", c.Kubeconfig, "--namespace", cmp.Or(namespace, "default")}, strings.Fields(line)...)
	return exec.Command("kubectl", append(args, more...)...)
}

// Output returns a command's trimmed standard output. Its error has the rest.
func Output(command *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	command.Stderr = &stderr
	stdout, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", command, err, &stderr)
	}
	return strings.TrimSpace(string(stdout)), err
}

// Succeeds returns the standard output of a command that exits 0.
func Succeeds(command *exec.Cmd) string {
	GinkgoHelper()
	out, err := Output(command)
	Expect(err).NotTo(HaveOccurred(), out)
	return out
}

// Saved returns the path of a file that lasts as long as the spec.
func Saved(text string) string {
	path := filepath.Join(GinkgoT().TempDir(), "file")
	Expect(os.WriteFile(path, []byte(text), 0o600)).To(Succeed())
	return path
}

// Set overlays an object with fields in YAML's flow style, less the outer braces.
func Set[T any](object *T, fields string) *T {
	GinkgoHelper()
	Expect(yaml.UnmarshalStrict([]byte("{"+fields+"}"), object)).To(Succeed())
	return object
}
