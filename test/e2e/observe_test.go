package e2e

import (
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"peerlet.dev/peerlet/test/kit"
)

// freePort returns one from the first on. That must lie below those that the kernel hands to other specs' programs.
func freePort(first int) string {
	for port := first; port < first+100; port++ {
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			Expect(listener.Close()).To(Succeed())
			return strconv.Itoa(port)
		}
	}
	Fail(fmt.Sprint("no port is free near ", first))
	return ""
}

// page returns the status code and body of a page on loopback.
func page(port, path string) string {
	response, err := http.Get("http://127.0.0.1:" + port + path)
	Expect(err).NotTo(HaveOccurred())
	defer response.Body.Close()
	return fmt.Sprintf("%d %s", response.StatusCode, kit.Must(io.ReadAll(response.Body)))
}

var _ = Describe("The process", func() {
	It("serves health, metrics and profiles, and is quiet while all is well", func() {
		port, profiles, proxy := freePort(19000), freePort(19100), kit.NewProxy(kit.Connect(ctx, lentKubeconfig()))
		p := peer("--metrics-address", "127.0.0.1:"+port, "--pprof-port", profiles, "--remote", proxy.Kubeconfig)
		metric := func(name string) (sum float64) {
			for _, match := range regexp.MustCompile(`(?m)^peerlet_`+name+`\S* (\S+)$`).FindAllStringSubmatch(page(port, "/metrics"), -1) {
				sum += kit.Must(strconv.ParseFloat(match[1], 64))
			}
			return sum
		}
		Expect([]string{page(port, "/healthz"), page(port, "/readyz")}).To(HaveEach("200 ok\n"))
		Expect(page(profiles, "/debug/pprof/heap")).To(HavePrefix("200"))
		Expect(page(port, "/debug/pprof/heap")).To(HavePrefix("404"))
		host, _, _ := net.SplitHostPort(kubeletAddress(p.node)) // this machine's own
		Expect(net.Dial("tcp", net.JoinHostPort(host, profiles))).Error().To(HaveOccurred())

		Expect(metric("offload_duration_seconds_count")).To(BeZero())
		s, started := on(p.node), len(p.Err.Contents())
		s.run("p", "true")
		Expect(metric("offload_duration_seconds_count")).To(Equal(1.0))
		for _, name := range []string{"leader", "remote_up", "remote_round_trip_seconds_count", `capacity\S*"cpu"`} {
			Expect(metric(name)).To(BeNumerically(">", 0), name)
		}
		Expect(page(port, "/metrics")).To(ContainSubstring("peerlet_queue_depth{"))
		Expect(string(p.Err.Contents()[started:])).To(BeEmpty())
		Expect(string(p.Err.Contents())).NotTo(MatchRegexp("level=(WARN|ERROR)"))

		errors := metric("errors_total")
		s.submit("refused", spec("volumes: [{name: v, hostPath: {path: /tmp}}]"))
		Eventually(metric).WithArguments("errors_total").Should(BeNumerically(">", errors))
		proxy.Cut()
		DeferCleanup(proxy.Heal)
		Eventually(metric).WithArguments("remote_up").Should(BeZero())
		Expect(page(port, "/readyz")).To(Equal("200 ok\n"), "a dead peer must not hold up a rollout")
	})

	It("logs no credential at the highest verbosity", func() {
		const password = "correct-horse-battery"
		p := peer("--verbosity", "255", "--log-json")
		s := on(p.node)
		s.kubectl("create secret generic s --from-literal k=" + password)
		s.start("p", mount("secret: {secretName: s}"))
		token := kit.Must(s.sh("p", "cat /var/run/secrets/kubernetes.io/serviceaccount/token"))
		log := string(p.Err.Contents())
		Expect(log).To(ContainSubstring("/secrets"), "requests are logged")
		for _, secret := range []string{password, base64.StdEncoding.EncodeToString([]byte(password)), token, kit.Connect(ctx, lentKubeconfig()).Config.BearerToken, "PRIVATE KEY", "Bearer "} {
			Expect(strings.Contains(log, secret)).To(BeFalse(), "the log holds %.12s", secret)
		}
	})
})
