package e2e

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"
	"k8s.io/client-go/tools/remotecommand"

	"peerlet.dev/peerlet/test/kit"
)

// over returns the scope with kubectl's streams on one protocol.
func (s scope) over(webSocket bool) scope {
	s.env = []string{fmt.Sprint("KUBECTL_REMOTE_COMMAND_WEBSOCKETS=", webSocket), fmt.Sprint("KUBECTL_PORT_FORWARD_WEBSOCKETS=", webSocket)}
	return s
}

// outcome waits for a command, and returns "STDOUT|STDERR|EXIT CODE".
func outcome(session *gexec.Session) string {
	GinkgoHelper()
	Eventually(session).Should(gexec.Exit())
	return fmt.Sprintf("%s|%s|%d", session.Out.Contents(), session.Err.Contents(), session.ExitCode())
}

type sizes chan *remotecommand.TerminalSize

func (s sizes) Next() *remotecommand.TerminalSize { return <-s }

var _ = Describe("kubectl logs", func() {
	written := func(s scope) {
		s.start("p", script("seq 3; "+idle))
		s.awaitLog("3")
	}

	Same("takes --tail, also of zero, and --limit-bytes", "2\n3||1\n2\n3|1", func(s scope) string {
		written(s)
		return strings.Join([]string{s.kubectl("logs p --tail 2"), s.kubectl("logs p --tail 0"), s.kubectl("logs p --tail -1"), s.kubectl("logs p --limit-bytes 2")}, "|")
	})
	Same("takes --timestamps, --since and --since-time", "TIME 3|1\n2\n3||1\n2\n3|", func(s scope) string {
		written(s)
		since := func(offset time.Duration) string {
			return s.kubectl("logs p --since-time " + time.Now().Add(offset).Format(time.RFC3339))
		}
		stamped := regexp.MustCompile(`^\d{4}-\S+`).ReplaceAllString(s.kubectl("logs p --timestamps --tail 1"), "TIME")
		Eventually(s.polling("logs p --since 1s")).Should(BeEmpty())
		return strings.Join([]string{stamped, s.kubectl("logs p --since 1h"), s.kubectl("logs p --since 1s"), since(-time.Hour), since(time.Hour)}, "|")
	})
	Same("takes --previous", "first second", func(s scope) string {
		s.submit("p", mount("emptyDir: {}"), script("mkdir /v/ran 2>/dev/null && echo first && exit 1; echo second; "+idle))
		s.await("p", `main:Running\+restarted`)
		return s.kubectl("logs p --previous") + " " + s.awaitLog("second")
	})
	Same("takes --container, --all-containers and --prefix", "a\n[pod/p/init] a\n[pod/p/main] b", func(s scope) string {
		s.run("p", "echo b >&2", initContainer("init", "echo a", ""))
		all := strings.Split(s.kubectl("logs p --all-containers --prefix"), "\n")
		slices.Sort(all) // kubectl takes the containers in no order
		return lines(s.kubectl("logs p --container init"), lines(all...))
	})
	Same("says why there is no log", `Error from server (BadRequest): previous terminated container "main" in pod "p" not found`+"\n|1", func(s scope) string {
		s.start("p")
		return strings.TrimPrefix(outcome(background(s.command("logs p --previous"))), "|")
	})
})

var _ = DescribeTableSubtree("A stream over", func(webSocket bool) {
	Same("keeps exec's output, errors and exit code apart", "out\n|err\ncommand terminated with exit code 42\n|42", func(s scope) string {
		s.start("p")
		return outcome(background(s.over(webSocket).command("exec p -- sh -c", "echo out; echo err >&2; exit 42")))
	})
	Same("tells exec that its input has ended", "1000000", func(s scope) string {
		s.start("p")
		return s.over(webSocket).feed(strings.Repeat("x", 1e6), "exec --stdin p -- wc -c")
	})
	Same("resizes a terminal", "24 80 50 132", func(s scope) string {
		s.start("p")
		// These executors do not fall back to another protocol, as kubectl would.
		url := s.execURL("p", `for old in "0 0" "24 80"; do while size=$(stty size 2>/dev/null); [ "${size:-0 0}" = "$old" ]; do sleep 0.1; done; echo $size; done`, true)
		executor := kit.Must(remotecommand.NewSPDYExecutor(s.Config, http.MethodPost, url))
		if webSocket {
			executor = kit.Must(remotecommand.NewWebSocketExecutor(s.Config, http.MethodGet, url.String()))
		}
		keys, keyboard := io.Pipe()
		screen, queue, done := gbytes.NewBuffer(), make(sizes, 2), make(chan error, 1)
		defer keyboard.Close()
		defer close(queue)
		go func() {
			done <- executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: keys, Stdout: screen, Tty: true, TerminalSizeQueue: queue})
		}()
		queue <- &remotecommand.TerminalSize{Width: 80, Height: 24}
		Eventually(screen).Should(gbytes.Say("24 80"))
		queue <- &remotecommand.TerminalSize{Width: 132, Height: 50}
		Eventually(done).Should(Receive(BeNil()))
		return strings.Join(strings.Fields(string(screen.Contents())), " ")
	})
	Same("attaches to a container's input and output", "got hello", func(s scope) string {
		s.start("p", kit.Once, container("stdin: true, stdinOnce: true"), script("read line; echo got $line; cat"))
		command := s.over(webSocket).command("attach --stdin --quiet p")
		stdin := kit.Must(command.StdinPipe())
		session := background(command)
		kit.Must(io.WriteString(stdin, "hello\n"))
		Eventually(session).Should(gbytes.Say("\n"))
		Expect(stdin.Close()).To(Succeed())
		s.await("p", "^Succeeded")
		return strings.TrimSpace(string(session.Out.Contents()))
	})
	Same("copies a file in and out", "true true", func(s scope) string {
		s.start("p")
		dir, data := GinkgoT().TempDir(), make([]byte, 2<<20)
		kit.Must(rand.Read(data))
		Expect(os.WriteFile(filepath.Join(dir, "in"), data, 0o600)).To(Succeed())
		s.over(webSocket).kubectl("cp", filepath.Join(dir, "in"), "p:/tmp/f")
		s.over(webSocket).kubectl("cp p:/tmp/f", filepath.Join(dir, "out"))
		sum := sha256.Sum256(data)
		return fmt.Sprint(kit.Must(s.sh("p", "sha256sum </tmp/f")) == fmt.Sprintf("%x  -", sum), sha256.Sum256(kit.Must(os.ReadFile(filepath.Join(dir, "out")))) == sum)
	})
	Same("forwards a port, for several connections", "p\np\np", func(s scope) string {
		s.start("p", script(serve), container("readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}"))
		session := background(s.over(webSocket).command("port-forward --address 127.0.0.1 p :8080"))
		Eventually(session).Should(gbytes.Say("-> 8080"))
		url := "http://" + regexp.MustCompile(`127\S+`).FindString(string(session.Out.Contents()))
		page := func() string {
			response, err := http.Get(url)
			Expect(err).NotTo(HaveOccurred())
			defer response.Body.Close()
			return strings.TrimSpace(string(kit.Must(io.ReadAll(response.Body))))
		}
		return lines(page(), page(), page())
	})
},
	Entry("WebSocket", true),
	Entry("SPDY", false),
)

// The priority starts this first, so that the other specs run during its silence.
var _ = It("Followed logs and execs stay open through two silent minutes", SpecPriority(1), Label("differential"), func() {
	const silence = "echo before; sleep 125; echo after"
	compare(thrice("before\nafter\n||0"), func(s scope) string {
		s.start("p", kit.Once, script("until [ -e /tmp/go ]; do sleep 0.5; done; "+silence+"; until [ -e /tmp/end ]; do sleep 0.5; done"))
		logs := background(s.command("logs --follow p"))
		webSocket, spdy := background(s.over(true).command("exec p -- sh -c", "touch /tmp/go; "+silence)), background(s.over(false).command("exec p -- sh -c", silence))
		Eventually(logs).WithTimeout(4 * time.Minute).Should(gbytes.Say("after"))
		execs := lines(outcome(webSocket), outcome(spdy))
		s.end("p")
		return lines(outcome(logs), execs)
	})
})
