package tunnel

import (
	"crypto/ecdh"
	"crypto/rand"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"text/tabwriter"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/kit"
	"peerlet.dev/peerlet/test/probe"
)

// bareWireGuard joins two new network namespaces with wireguard-go's own program at its defaults, and starts a probe in
// each. All of it is inside a node, and ends with the lab. It returns how to ask the first probe, and the second's address.
func bareWireGuard() (call func(probe.Call) probe.Result, server string) {
	node, bin := home.workers[0], filepath.Dir(kit.Binary())
	in := func(i int) []string { return []string{"on", node, "ip", "netns", "exec", fmt.Sprint("bare", i)} }
	lab("on", node, "sh", "-ec", "ip netns add bare0; ip netns add bare1; ip -n bare0 link add eth0 type veth peer eth0 netns bare1")
	keys := []*ecdh.PrivateKey{kit.Must(ecdh.X25519().GenerateKey(rand.Reader)), kit.Must(ecdh.X25519().GenerateKey(rand.Reader))}
	for i, key := range keys {
		settings := fmt.Sprintf("set=1\nprivate_key=%x\nlisten_port=51820\npublic_key=%x\nendpoint=198.19.0.%d:51820\nallowed_ip=198.19.1.0/24\n", key.Bytes(), keys[1-i].PublicKey().Bytes(), 2-i)
		Expect(lab(append(in(i), "sh", "-ec", fmt.Sprintf(`%[1]s/wireguard-go wg%[2]d >/dev/null 2>&1
			echo '%[4]s' | socat - UNIX-CONNECT:/var/run/wireguard/wg%[2]d.sock
			ip address add 198.19.0.%[3]d/24 dev eth0; ip address add 198.19.1.%[3]d/24 dev wg%[2]d
			for link in lo eth0 wg%[2]d; do ip link set $link up; done
			POD_NAME=bare %[1]s/probe serve >/dev/null 2>&1 &`, bin, i, i+1, settings))...)).To(Equal("errno=0"))
	}
	server = "198.19.1.2"
	Eventually(ask).WithArguments(in(0), "127.0.0.1", []probe.Call{{Kind: probe.TCP, Address: echoPort(server)}}).Should(ConsistOf(answer("bare")))
	return func(c probe.Call) probe.Result { return kit.Must(ask(in(0), "127.0.0.1", []probe.Call{c}))[0] }, server
}

// path is a client and a server, and what has been measured between them.
type path struct {
	name      string
	transport v1alpha1.Transport
	call      func(probe.Call) probe.Result
	server    string

	rates, trips []float64
}

func (p *path) measure() {
	value := func(kind probe.Kind, port string, length time.Duration) float64 {
		result := p.call(probe.Call{Kind: kind, Address: net.JoinHostPort(p.server, port), Duration: length, Timeout: patience})
		Expect(result.Error).To(BeEmpty(), p.name)
		return result.Value
	}
	p.trips = append(p.trips, value(probe.Ping, probe.EchoPort, 200*time.Millisecond))
	p.rates = append(p.rates, value(probe.Stream, probe.SinkPort, 1500*time.Millisecond))
}

// beside returns the pod that is on the node of its side's gateway, and the other.
func beside(pods []*pod) (near, far *pod) {
	if pods[0].Spec.NodeName == spare.parts(pods[0].side, "gateway")[0].Spec.NodeName {
		return pods[0], pods[1]
	}
	return pods[1], pods[0]
}

var _ = It("One TCP stream, pod to pod, beside bare wireguard-go", Label("benchmark"), func() {
	const rounds = 5
	flows()
	bare := &path{name: "Bare wireguard-go"}
	bare.call, bare.server = bareWireGuard()
	nearClient, client := beside(homePods)
	nearServer, server := beside(awayPods)
	local := &path{name: "Two nodes of one cluster", call: client.call, server: nearClient.podIP}
	paths := []*path{
		bare,
		{name: "UDP", transport: v1alpha1.TransportUDP, call: client.call, server: server.podIP},
		{name: "UDP, on the gateways' nodes", transport: v1alpha1.TransportUDP, call: nearClient.call, server: nearServer.podIP},
		local,
		{name: "PortForward", transport: v1alpha1.TransportPortForward, call: client.call, server: server.podIP},
	}
	// Taking turns spreads the machine's changing load over all the paths.
	for range rounds {
		for _, p := range paths {
			if p.transport != "" {
				spare.over(p.transport)
			}
			p.measure()
		}
		lab("udp", "all")
	}

	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nPath\tGbit/s\tOf bare\tRound trip, ms\tAdded, ms\tEach round, Gbit/s")
	for _, p := range paths {
		var ratios, each []float64
		for i, rate := range p.rates {
			ratios, each = append(ratios, rate/bare.rates[i]), append(each, rate/1e9)
		}
		trip := probe.Median(p.trips)
		fmt.Fprintf(table, "%s\t%.2f\t%.2f\t%.3f\t%+.3f\t%.2f\n", p.name, probe.Median(each), probe.Median(ratios), 1e3*trip, 1e3*(trip-probe.Median(local.trips)), each)
	}
	Expect(table.Flush()).To(Succeed())
	fmt.Printf("\nMedians of %d rounds. Added is over two nodes of one cluster.%s", rounds, &text)
})
