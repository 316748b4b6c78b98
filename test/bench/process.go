package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"peerlet.dev/peerlet/test/kit"
)

// process is a child that runs until it is stopped.
type process struct {
	*exec.Cmd
	exited  chan struct{}
	stopped atomic.Bool
	pprof   string
}

func start(c *exec.Cmd) *process {
	p := &process{Cmd: c, exited: make(chan struct{})}
	check(c.Start())
	children.Go(func() {
		defer close(p.exited)
		if err := c.Wait(); !p.stopped.Load() && ctx.Err() == nil {
			go fail("%s ended unasked: %v", c.Path, err)
		}
	})
	return p
}

func (p *process) stop() {
	p.stopped.Store(true)
	check(p.Cancel())
	<-p.exited
}

func freePort() string {
	listener := kit.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

// peerlet starts the program, with default flags but for its addresses.
func (l *lab) peerlet(args ...string) *process {
	port := freePort()
	p := start(command(kit.Binary(), append([]string{"--home", l.home.Kubeconfig, "--node-ip", "198.18.0.1", "--kubelet-port", "0", "--pprof-port", port}, args...)...))
	p.pprof = "http://127.0.0.1:" + port + "/debug/pprof/"
	return p
}

// serve starts the program for the one remote, and returns once its node is Ready and names the new process's port.
func (l *lab) serve(args ...string) *process {
	port := freePort()
	p := l.peerlet(append([]string{"--remote", l.remote.Kubeconfig, "--node-name", virtualNode, "--kubelet-port", port}, args...)...)
	until("the virtual node", func() bool {
		node := l.nodes.Get("", virtualNode)
		return usable(node) && fmt.Sprint(node.Status.DaemonEndpoints.KubeletEndpoint.Port) == port
	})
	return p
}

func (p *process) proc(file string) string {
	return string(kit.Must(os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.Process.Pid, file))))
}

func number(text, pattern string) float64 {
	return kit.Must(strconv.ParseFloat(regexp.MustCompile(pattern).FindStringSubmatch(text)[1], 64))
}

// cpu returns the seconds used so far.
func (p *process) cpu() float64 {
	const ticks = 100
	fields := strings.Fields(p.proc("stat"))
	return float64(kit.Must(strconv.Atoi(fields[13]))+kit.Must(strconv.Atoi(fields[14]))) / ticks
}

// memory returns the resident MiB, the program's own pages included.
func (p *process) memory() float64 { return number(p.proc("status"), `VmRSS:\s*(\d+)`) / 1024 }

func (p *process) peak() float64 { return number(p.proc("status"), `VmHWM:\s*(\d+)`) / 1024 }

// idle returns when the process last used more than a twentieth of a core.
func (p *process) idle() (since time.Time) {
	last := -1.0
	poll("the program to rest", 200*time.Millisecond, func() bool {
		if now := p.cpu(); now-last > 0.015 {
			since = time.Now()
		}
		last = p.cpu()
		return time.Since(since) > time.Second
	})
	return since
}

// profile saves one of Go's profiles, if PROFILES names a folder for them.
func (p *process) profile(name, query string) {
	if folder := os.Getenv("PROFILES"); folder != "" && p.pprof != "" {
		if response, err := http.Get(p.pprof + query); err == nil { // the process may be stopped first
			defer response.Body.Close()
			check(os.WriteFile(filepath.Join(folder, name), kit.Must(io.ReadAll(response.Body)), 0o644))
		}
	}
}
