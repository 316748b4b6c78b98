package tunnel

import (
	"flag"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"

	"peerlet.dev/peerlet/test/kit"
	"peerlet.dev/peerlet/test/probe"
)

// patience bounds every wait. It is far above what the tunnel needs, because the machine may be busy.
var patience time.Duration

func init() { flag.DurationVar(&patience, "patience", 2*time.Minute, "how long to wait for a state") }

var protocols = []probe.Kind{probe.TCP, probe.UDP}

// check is a call, and what its result must match.
type check struct {
	probe.Call
	want types.GomegaMatcher
}

func echoPort(host string) string    { return net.JoinHostPort(host, probe.EchoPort) }
func servicePort(host string) string { return net.JoinHostPort(host, "80") }

func answer(want string) types.GomegaMatcher {
	return And(HaveField("Error", ""), HaveField("Answer", want))
}

// leads checks that an address leads to a pod by both protocols. If sources are given, the pod must see one of them.
func leads(address string, server *pod, sources ...string) (checks []check) {
	want := answer(server.Name)
	if len(sources) > 0 {
		want = And(want, WithTransform(func(r probe.Result) string { return strings.Split(r.Source, ":")[0] }, BeElementOf(sources)))
	}
	for _, kind := range protocols {
		checks = append(checks, check{probe.Call{Kind: kind, Address: address, Timeout: 3 * time.Second}, want})
	}
	return checks
}

// byEachName checks that the short and qualified names of a Service lead to a pod.
func byEachName(name, namespace, port string, server *pod) (checks []check) {
	for _, suffix := range []string{"", "." + namespace, "." + namespace + ".svc", "." + namespace + ".svc.cluster.local"} {
		checks = append(checks, leads(net.JoinHostPort(name+suffix, port), server)...)
	}
	return checks
}

func resolves(kind probe.Kind, name string, records ...string) check {
	return check{probe.Call{Kind: kind, Address: name}, answer(strings.Join(slices.Sorted(slices.Values(records)), " "))}
}

// unknown checks that SERVICE.NAMESPACE has no address. The short form is also tried as an outside name, and the lab has no answer for those.
func unknown(name string) []check {
	return []check{
		{probe.Call{Kind: probe.A, Address: name + ".svc.cluster.local."}, HaveField("Error", probe.NotFound)},
		{probe.Call{Kind: probe.A, Address: name}, HaveField("Error", Not(BeEmpty()))},
	}
}

// failures makes the calls, and describes those that went wrong.
func (p *pod) failures(checks ...check) (failures []string) {
	var calls []probe.Call
	for _, c := range checks {
		calls = append(calls, c.Call)
	}
	for i, result := range kit.Must(p.try(calls...)) {
		if !kit.Must(checks[i].want.Match(result)) {
			failures = append(failures, fmt.Sprintf("%s: %s %s gave %+v: %s", p.Name, calls[i].Kind, calls[i].Address, result,
				strings.Join(strings.Fields(checks[i].want.FailureMessage(result)), " ")))
		}
	}
	return failures
}

// passes waits for a round in which every check holds.
func (p *pod) passes(checks ...check) {
	GinkgoHelper()
	Eventually(func() []string { return p.failures(checks...) }).Should(BeEmpty())
}

// spreads waits until many calls to an address, by each protocol, are all answered, and by just these pods.
func (p *pod) spreads(address string, servers ...*pod) {
	GinkgoHelper()
	var want []string
	for _, server := range servers {
		want = append(want, server.Name)
	}
	for _, kind := range protocols {
		calls := slices.Repeat([]probe.Call{{Kind: kind, Address: address, Timeout: 3 * time.Second}}, 15*len(servers))
		Eventually(func() (answers []string) {
			for _, result := range kit.Must(p.try(calls...)) {
				answers = append(answers, result.Answer+result.Error)
			}
			return slices.Compact(slices.Sorted(slices.Values(answers)))
		}).Should(ConsistOf(want), "%s from %s to %s", kind, p.Name, address)
	}
}

// flows waits until every shared pod reaches those of the other side, by address and by name.
func flows() {
	GinkgoHelper()
	for client, servers := range map[*pod][]*pod{homePods[0]: awayPods, homePods[1]: awayPods, awayPods[0]: homePods, awayPods[1]: homePods} {
		var checks []check
		for _, server := range servers {
			checks = slices.Concat(checks, leads(echoPort(server.from(client)), server), leads(servicePort(server.Name), server))
		}
		// A short limit keeps a lost packet from adding much to the measured times.
		for i := range checks {
			checks[i].Timeout = 700 * time.Millisecond
		}
		client.passes(checks...)
	}
}

// timed reports how long a step took.
func timed(what string, step func()) {
	GinkgoHelper()
	start := time.Now()
	step()
	AddReportEntry(what, time.Since(start).Round(100*time.Millisecond).String(), ReportEntryVisibilityAlways)
}

// heals waits for traffic after a repair.
func heals() {
	GinkgoHelper()
	timed("Traffic was back after (the goal is 10s)", flows)
}

// holdOpen opens a connection each way, and returns what checks that the same two still work.
func holdOpen() (stillOpen func()) {
	GinkgoHelper()
	flows()
	var checks []func()
	for client, server := range map[*pod]*pod{homePods[0]: awayPods[1], awayPods[0]: homePods[1]} {
		call := probe.Call{Kind: probe.Held, Address: echoPort(server.from(client)), Name: CurrentSpecReport().FullText(), Bytes: 4000, Timeout: patience}
		first := client.call(call)
		Expect(first).To(answer(server.Name))
		checks = append(checks, func() { Expect(client.call(call)).To(Equal(first), "the connection from %s", client.Name) })
	}
	return func() {
		for _, check := range checks {
			check()
		}
	}
}
