package tunnel

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/kit"
	"peerlet.dev/peerlet/test/probe"
)

// pod is a running probe.
type pod struct {
	// Pod is the object in the cluster that runs it.
	*corev1.Pod
	side *side
	// podIP is as in the cluster that it was made in.
	podIP string
}

type change = func(*corev1.Pod)

func labelled(labels string) change { return func(p *corev1.Pod) { kit.Set(&p.Labels, labels) } }
func spec(fields string) change     { return func(p *corev1.Pod) { kit.Set(&p.Spec, fields) } }
func container(fields string) change {
	return func(p *corev1.Pod) { kit.Set(&p.Spec.Containers[0], fields) }
}

func probePod(namespace, name, node string, changes ...change) *corev1.Pod {
	return kit.Pod(namespace, name, node, append([]change{
		container("image: 'peerlet-probe:dev', command: null, args: [serve], env: [{name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]"),
	}, changes...)...)
}

// submit creates a probe, and returns what waits for it. Submitting several before waiting lets them start together.
func (s *side) submit(namespace, name, node string, changes ...change) func() *pod {
	GinkgoHelper()
	s.namespace(namespace)
	kit.Must(s.CoreV1().Pods(namespace).Create(ctx, probePod(namespace, name, node, changes...), metav1.CreateOptions{}))
	return func() *pod { return s.running(namespace, name) }
}

// running returns a probe once it answers.
func (s *side) running(namespace, name string) *pod {
	GinkgoHelper()
	p := &pod{side: s}
	Eventually(func() (_ corev1.PodStatus, err error) {
		p.Pod, err = s.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
		return p.Status, err
	}).Should(And(HaveField("Phase", corev1.PodRunning), HaveField("PodIP", Not(BeEmpty()))), "pod %s/%s", namespace, name)
	p.podIP = p.Status.PodIP
	if twin := p.Annotations[v1alpha1.AnnotationRemoteNamespace]; twin != "" {
		p.side, p.Pod = remote, kit.Must(remote.CoreV1().Pods(twin).Get(ctx, name, metav1.GetOptions{}))
	}
	Eventually(p.try).WithArguments(probe.Call{Kind: probe.Heard}).Should(HaveLen(1))
	return p
}

// webPods starts a pod on each node of each side, with a Service of its name. The Service web selects them all.
// Their port named own has another number on each side.
func webPods() (here, away []*pod) {
	var pending []func() *pod
	submit := func(name, node, place, port string, changes ...change) {
		home.expose(shop, name, "app: "+name, "")
		pending = append(pending, home.submit(shop, name, node, append(changes, labelled("tier: web, place: "+place),
			container("args: [serve, '"+port+"'], ports: [{name: own, containerPort: "+port+"}]"))...))
	}
	home.expose(shop, "web", "tier: web", "")
	for i, node := range home.workers {
		submit(fmt.Sprint("home-", i), node, "home", "9001")
	}
	for i := range remote.workers {
		submit(fmt.Sprint("away-", i), spare.name, "away", "9002", spec(`affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [
			{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {place: away}}}]}}`))
	}
	here, away = []*pod{pending[0](), pending[1]()}, []*pod{pending[2](), pending[3]()}
	Expect(away[0].Spec.NodeName).NotTo(Equal(away[1].Spec.NodeName))
	return here, away
}

func isReady(p corev1.Pod) bool {
	return p.DeletionTimestamp == nil && slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// from returns the pod's address for another pod.
func (p *pod) from(client *pod) string {
	GinkgoHelper()
	if client.side == p.side {
		return p.Status.PodIP
	}
	return spare.seen(p.side, p.Status.PodIP)
}

// try has the pod make the calls, all at once. It is asked from its own node, which works whatever else is down.
func (p *pod) try(calls ...probe.Call) ([]probe.Result, error) {
	return ask([]string{"on", p.Spec.NodeName}, p.Status.PodIP, calls)
}

// ask reaches the probe at an address with the lab command that begins so.
func ask(where []string, address string, calls []probe.Call) (results []probe.Result, err error) {
	command := labCommand(append(where, "bash", "-c", "exec 3<>/dev/tcp/"+address+"/"+probe.ControlPort+" && cat >&3 && cat <&3")...)
	command.Stdin = strings.NewReader(string(kit.Must(json.Marshal(calls))) + "\n")
	out, err := kit.Output(command)
	if err == nil {
		err = json.Unmarshal([]byte(out), &results)
	}
	return results, err
}

func (p *pod) call(call probe.Call) probe.Result {
	GinkgoHelper()
	return kit.Must(p.try(call))[0]
}
