package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/kit"
	"peerlet.dev/peerlet/test/probe"
)

// way is how kubectl gets to the pod.
type way []string

func (w way) kubectl(args ...string) *exec.Cmd { return command("kubectl", append(w, args...)...) }

// listening starts a command that opens the port.
func listening(c *exec.Cmd, port string) *process {
	p := start(c)
	poll("port "+port, 20*time.Millisecond, func() bool {
		conn, err := net.Dial("tcp", "127.0.0.1:"+port)
		return err == nil && conn.Close() == nil
	})
	return p
}

// streams reads from one real pod in three ways: through home and the program, through its own API server, and
// through that and `kubectl proxy`. The proxy stands for the home API server, whose code for streams it shares, so the
// last way has the two hops that a virtual node cannot avoid.
func (l *lab) streams() {
	const size, logSize = 200 << 20, 8 << 20
	l.serve()
	b := l.batch("streams", virtualNode)
	b.change = func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Command = []string{"sh", "-c", fmt.Sprintf(
			"mkdir -p /srv; head -c %d /dev/urandom >/srv/file; yes $(seq -s '' 400) | head -c %d; exec httpd -f -p 8080 -h /srv", size, logSize)}
		pod.Spec.Containers[0].ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"pidof", "httpd"}}}}
	}
	b.add(1)
	namespace, pod := b.key(0)
	there := "--namespace=" + kit.Must(l.home.CoreV1().Pods(namespace).Get(ctx, pod, metav1.GetOptions{})).Annotations[v1alpha1.AnnotationRemoteNamespace]
	direct, port := way{"--kubeconfig=" + l.remote.Kubeconfig, there}, freePort()
	listening(direct.kubectl("proxy", "--port", port, "--reject-paths=^$"), port)
	ways := []way{{"--kubeconfig=" + l.home.Kubeconfig}, {"--kubeconfig=" + os.DevNull, "--server=http://127.0.0.1:" + port, there}, direct}
	folder := kit.Must(os.MkdirTemp("", "peerlet-bench"))
	defer os.RemoveAll(folder)

	output := func(args ...string) func(way) (float64, int64) {
		return func(w way) (seconds float64, bytes int64) {
			c := w.kubectl(args...)
			out := kit.Must(c.StdoutPipe())
			seconds = timed(func() { check(c.Start()); bytes = kit.Must(io.Copy(io.Discard, out)); check(c.Wait()) })
			return seconds, bytes
		}
	}
	var short [3]float64
	for _, c := range []struct {
		measure string
		size    int64
		run     func(way) (seconds float64, bytes int64)
	}{
		{"exec of true", 0, output("exec", pod, "--", "true")},
		{"logs, 8 MiB", logSize - 2<<10, output("logs", pod)}, // a line is held back until it ends
		{"exec of cat, 200 MiB", size, output("exec", pod, "--", "cat", "/srv/file")},
		{"cp, 200 MiB", size, func(w way) (float64, int64) {
			file := filepath.Join(folder, "file")
			defer os.Remove(file)
			return timed(func() { check(w.kubectl("cp", pod+":srv/file", file).Run()) }), kit.Must(os.Stat(file)).Size()
		}},
		{"port-forward, 200 MiB", size, func(w way) (seconds float64, bytes int64) {
			port := freePort()
			defer listening(w.kubectl("port-forward", pod, port+":8080"), port).stop()
			seconds = timed(func() {
				response, err := http.Get("http://127.0.0.1:" + port + "/file")
				check(err)
				defer response.Body.Close()
				bytes = kit.Must(io.Copy(io.Discard, response.Body))
			})
			return seconds, bytes
		}},
	} {
		var times, twoHops, oneHop []float64
		for range rounds(3) {
			var seconds []float64
			for i, w := range ways {
				took, bytes := c.run(w)
				if seconds = append(seconds, took); bytes < c.size {
					log.Printf("%s: %d bytes are missing with %v", c.measure, c.size-bytes, w)
					short[i]++
				}
			}
			times, twoHops, oneHop = append(times, seconds[0]), append(twoHops, seconds[1]/seconds[0]), append(oneHop, seconds[2]/seconds[0])
		}
		l.report("speed of "+c.measure, probe.Median(twoHops), "x two hops", atLeast(0.8), fmt.Sprintf("%.2f s; %.2f x one hop", probe.Median(times), probe.Median(oneHop)))
	}
	l.report("streams that ended short", short[0], "", atMost(0), fmt.Sprintf("%.0f with two hops, %.0f with one", short[1], short[2]))
}
