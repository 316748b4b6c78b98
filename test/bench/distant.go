package main

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"peerlet.dev/peerlet/test/kit"
)

// distant times bursts through a relay to the remote API server, with and without a delay in it.
func (l *lab) distant() {
	const pods, namespaces = 1000, 50
	l.standIns()
	var delay atomic.Int64
	config := kit.Must(clientcmd.LoadFromFile(l.remote.Kubeconfig))
	for _, c := range config.Clusters {
		c.Server = "https://" + relay(strings.TrimPrefix(c.Server, "https://"), &delay)
	}
	folder := kit.Must(os.MkdirTemp("", "peerlet-bench"))
	defer os.RemoveAll(folder)
	check(clientcmd.WriteToFile(*config, filepath.Join(folder, "kubeconfig")))
	l.serve("--remote", filepath.Join(folder, "kubeconfig"))
	warm := l.batch("warm-up", virtualNode)
	warm.tokens = true
	warm.add(200)

	for i, c := range []struct {
		measure      string
		pods, spread int
		tokens       bool
		target       target
	}{
		{"1,000 pods", pods, 0, false, atMost(1.5)},
		{"500 with tokens in 50 new namespaces", pods / 2, namespaces, true, atMost(1.5)},
		{"one pod", 1, 0, false, target{}},
		{"one with a token in a new namespace", 1, 1, true, target{}},
	} {
		var seconds [2]float64
		for far, oneWay := range []time.Duration{0, 50 * time.Millisecond} {
			b := l.batch(fmt.Sprint("distant-", i, "-", far), virtualNode)
			b.spread, b.tokens = c.spread, c.tokens
			parallel(c.spread, func(i int) { name, _ := b.key(i); namespace(l.home, name) })
			delay.Store(int64(oneWay))
			before := l.settled()
			seconds[far] = b.add(c.pods)
			l.traffic().since(before)
		}
		if note := fmt.Sprintf("%.2f s, from %.2f", seconds[1], seconds[0]); c.pods > 1 {
			l.report("100 ms away: "+c.measure, seconds[1]/seconds[0], "x nearby", c.target, note)
		} else {
			l.report("100 ms away: "+c.measure, (seconds[1]-seconds[0])*10, "round trips", c.target, note)
		}
	}
}

// relay returns a loopback address that leads to the other, with each byte late by the delay. The lab has no netem.
func relay(to string, delay *atomic.Int64) string {
	listener := kit.Must(net.Listen("tcp", "127.0.0.1:0"))
	go func() {
		for {
			near, far := kit.Must(listener.Accept()), kit.Must(net.Dial("tcp", to))
			go carry(near, far, delay)
			go carry(far, near, delay)
		}
	}()
	return listener.Addr().String()
}

func carry(from, to net.Conn, delay *atomic.Int64) {
	type packet struct {
		due  time.Time
		data []byte
	}
	line := make(chan packet, 4096)
	defer close(line)
	go func() {
		defer to.Close()
		for p := range line {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data) // the other direction notices
		}
	}()
	buffer := make([]byte, 64<<10)
	for n, err := from.Read(buffer); err == nil; n, err = from.Read(buffer) {
		line <- packet{time.Now().Add(time.Duration(delay.Load())), bytes.Clone(buffer[:n])}
	}
}
