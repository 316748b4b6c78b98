package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/remotecommand"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/kit"
)

const (
	// idle keeps a container running. As PID 1 a shell would ignore SIGTERM without the trap.
	idle = "trap 'exit 0' TERM; sleep 3600 & wait"
	// serve answers HTTP on port 8080 with the pod's hostname.
	serve = "hostname >/tmp/index.html; httpd -p 8080 -h /tmp; " + idle
	// slowPoll is for waits that start a process each time.
	slowPoll = 1500 * time.Millisecond
)

type change = func(*corev1.Pod)

func meta(fields string) change { return func(p *corev1.Pod) { kit.Set(&p.ObjectMeta, fields) } }
func spec(fields string) change { return func(p *corev1.Pod) { kit.Set(&p.Spec, fields) } }
func container(fields string) change {
	return func(p *corev1.Pod) { kit.Set(&p.Spec.Containers[0], fields) }
}

func script(text string) change {
	return func(p *corev1.Pod) { p.Spec.Containers[0].Command = []string{"sh", "-c", text} }
}

// mount adds a volume at /v in the first container.
func mount(source string) change {
	return func(p *corev1.Pod) {
		spec("volumes: [{name: v, " + source + "}]")(p)
		container("volumeMounts: [{name: v, mountPath: /v}]")(p)
	}
}

// sibling returns a container with the first one's mounts.
func sibling(p *corev1.Pod, name, text, fields string) corev1.Container {
	return *kit.Set(&corev1.Container{Name: name, Image: kit.Image, Command: []string{"sh", "-c", text}, VolumeMounts: p.Spec.Containers[0].VolumeMounts}, fields)
}

func initContainer(name, text, fields string) change {
	return func(p *corev1.Pod) {
		p.Spec.InitContainers = append(p.Spec.InitContainers, sibling(p, name, text, fields))
	}
}

func secondContainer(text string) change {
	return func(p *corev1.Pod) { p.Spec.Containers = append(p.Spec.Containers, sibling(p, "second", text, "")) }
}

// trapping runs a script that says "up" once its handler of SIGTERM is in place.
func trapping(handler string) change {
	return script("trap '" + handler + "' TERM; echo up; while :; do sleep 3600 & wait; done")
}

var (
	blanket = spec(`tolerations: [{key: "", operator: Exists}]`)
	// isPlaced matches a pod that the webhook has changed. The API server lets a pod pass as it is if that is slow.
	isPlaced = HaveField("Spec.Affinity", Not(BeNil()))
)

// bound passes the home scheduler by.
func bound(p *corev1.Pod) { p.Spec.NodeName = p.Spec.NodeSelector[corev1.LabelHostname] }

// pod returns an idle pod that the scheduler will put on the scope's node.
func (s scope) pod(name string, changes ...change) *corev1.Pod {
	return kit.Pod(s.namespace, name, "", append([]change{func(p *corev1.Pod) {
		p.Spec.NodeSelector = map[string]string{corev1.LabelHostname: s.node}
	}}, changes...)...)
}

// workload returns the selector and template of a controller of such pods.
func (s scope) workload(name string, changes ...change) (*metav1.LabelSelector, corev1.PodTemplateSpec) {
	pod := s.pod(name, changes...)
	return &metav1.LabelSelector{MatchLabels: pod.Labels}, corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec}
}

// deploy creates a Deployment and waits for its pods.
func (s scope) deploy(name string, replicas int32, changes ...change) {
	GinkgoHelper()
	selector, template := s.workload(name, changes...)
	s.create(&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.DeploymentSpec{Replicas: &replicas, Selector: selector, Template: template}})
	s.kubectl("rollout status --timeout 2m deployment " + name)
}

// job creates a Job named work.
func (s scope) job(fields string, changes ...change) {
	const name = "work"
	GinkgoHelper()
	_, template := s.workload(name, append(changes, kit.Once)...)
	s.create(&batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: *kit.Set(&batchv1.JobSpec{Template: template}, fields)})
}

func (s scope) pods() typedcorev1.PodInterface { return s.CoreV1().Pods(s.namespace) }

func (s scope) get(name string) (*corev1.Pod, error) {
	return s.pods().Get(ctx, name, metav1.GetOptions{})
}

// list returns the pods that match a label selector.
func (s scope) list(selector string) []corev1.Pod {
	return kit.Must(s.pods().List(ctx, metav1.ListOptions{LabelSelector: selector})).Items
}

func (s scope) submit(name string, changes ...change) {
	GinkgoHelper()
	Expect(s.pods().Create(ctx, s.pod(name, changes...), metav1.CreateOptions{})).Error().NotTo(HaveOccurred())
}

// rehearse shows what admission makes of a pod. That goes by caches, so it may not know yet of what a spec has just made.
func (s scope) rehearse(changes ...change) (*corev1.Pod, error) {
	return s.pods().Create(ctx, kit.Pod(s.namespace, "p", "", append([]change{spec("tolerations: null")}, changes...)...), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
}

// start returns a new pod once it is Ready.
func (s scope) start(name string, changes ...change) *corev1.Pod {
	GinkgoHelper()
	s.submit(name, changes...)
	return s.await(name, " Ready=True")
}

// run returns the log of a new pod once it has succeeded.
func (s scope) run(name, text string, changes ...change) string {
	GinkgoHelper()
	s.submit(name, append([]change{kit.Once, script(text)}, changes...)...)
	pod := s.await(name, "^(Succeeded|Failed)")
	log := s.log(name, "main")
	Expect(pod.Status.Phase).To(Equal(corev1.PodSucceeded), "%s: %s", s.node, log)
	return log
}

func (s scope) log(name, container string) string {
	return strings.TrimSpace(string(kit.Must(s.pods().GetLogs(name, &corev1.PodLogOptions{Container: container}).DoRaw(ctx))))
}

// awaitLog returns the log of pod p's main container once it ends so. A container is Ready before its script has done anything.
func (s scope) awaitLog(ending string) string {
	GinkgoHelper()
	var log string
	Eventually(func() (string, error) {
		raw, err := s.pods().GetLogs("p", &corev1.PodLogOptions{Container: "main"}).DoRaw(ctx)
		log = strings.TrimSpace(string(raw))
		return log, err
	}).Should(HaveSuffix(ending), "pod %s/p", s.namespace)
	return log
}

// await returns the pod once its summary matches the pattern.
func (s scope) await(name, pattern string) (pod *corev1.Pod) {
	GinkgoHelper()
	Eventually(func() (_ string, err error) {
		pod, err = s.get(name)
		return summary(pod), err
	}).Should(MatchRegexp(pattern), "pod %s/%s", s.namespace, name)
	return pod
}

func (s scope) awaitGone(name string) {
	GinkgoHelper()
	Eventually(func() error { _, err := s.get(name); return err }).Should(Satisfy(apierrors.IsNotFound), "pod %s/%s", s.namespace, name)
}

// summary is a pod's status without times and addresses: "PHASE[/REASON] CONDITION=STATUS... CONTAINER:STATE...".
func summary(pod *corev1.Pod) string {
	status := pod.Status
	var words []string
	for _, c := range status.Conditions {
		if c.Type != v1alpha1.PodOffloaded {
			words = append(words, fmt.Sprint(c.Type, "=", c.Status))
		}
	}
	slices.Sort(words)
	for _, c := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses) {
		state := "Running"
		if waiting := c.State.Waiting; waiting != nil {
			state = waiting.Reason
		} else if end := c.State.Terminated; end != nil {
			state = fmt.Sprint(end.Reason, "/", end.ExitCode, end.Message)
		}
		if c.RestartCount > 0 {
			state += "+restarted"
		}
		words = append(words, c.Name+":"+state)
	}
	return strings.TrimSuffix(string(status.Phase)+"/"+status.Reason, "/") + " " + strings.Join(words, " ")
}

func (s scope) execURL(name, text string, tty bool) *url.URL {
	options := &corev1.PodExecOptions{Container: "main", Command: []string{"sh", "-c", text}, Stdout: true, Stderr: !tty, Stdin: tty, TTY: tty}
	return s.CoreV1().RESTClient().Post().Namespace(s.namespace).Resource("pods").Name(name).SubResource("exec").VersionedParams(options, scheme.ParameterCodec).URL()
}

// sh runs a script in a pod, far more cheaply than kubectl would.
func (s scope) sh(name, text string) (string, error) {
	var stdout, stderr bytes.Buffer
	executor := kit.Must(remotecommand.NewSPDYExecutor(s.Config, http.MethodPost, s.execURL(name, text, false)))
	if err := executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: &stdout, Stderr: &stderr}); err != nil {
		return "", fmt.Errorf("%w: %s", err, &stderr)
	}
	return strings.TrimSpace(stdout.String()), nil
}

// end lets a script finish that waits for /tmp/end. The exec may die with the container, so only that end tells.
func (s scope) end(name string) {
	_, err := s.sh(name, "touch /tmp/end")
	GinkgoWriter.Println("Told to end:", name, err)
}

// next returns a script's output once it succeeds and prints any but the old one.
func (s scope) next(name, text, old string) (out string) {
	GinkgoHelper()
	Eventually(func() (_ string, err error) {
		out, err = s.sh(name, text)
		return out, err
	}).WithPolling(slowPoll).ShouldNot(BeElementOf(old, ""), "%s in %s/%s", text, s.namespace, name)
	return out
}

// fetch returns the page that a pod gets from a host, once it gets one.
func (s scope) fetch(name, host string) string {
	GinkgoHelper()
	return s.next(name, "timeout 3 wget -qO- http://"+host+":8080", "")
}
