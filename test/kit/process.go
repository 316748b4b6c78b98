package kit

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	. "github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega/gexec"
)

// Binary returns the path of the program under test, which `make build` writes.
func Binary() string {
	_, file, _, _ := runtime.Caller(0)
	return cmp.Or(os.Getenv("PEERLET_BIN"), filepath.Join(filepath.Dir(file), "..", "..", "bin", "virtual-kubelet"))
}

// Start runs the program, with its output in the spec's log, and kills it when the spec or container ends.
func Start(args ...string) *gexec.Session {
	output := gexec.NewPrefixedWriter("[peerlet] ", GinkgoWriter)
	session := Must(gexec.Start(exec.Command(Binary(), args...), output, output))
	DeferCleanup(func() { <-session.Kill().Exited })
	return session
}
