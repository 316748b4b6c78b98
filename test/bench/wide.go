package main

import (
	"fmt"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/test/kit"
)

// crowd compares fresh processes before and after the clusters gain objects that are none of their business.
func (l *lab) crowd() {
	const objects = 20000
	l.standIns()
	// Secrets are watched only once a pod needs one.
	create(l.home.CoreV1().Secrets(metav1.NamespaceDefault), &corev1.Secret{ObjectMeta: named("used")})
	b := l.batch("crowd", virtualNode)
	b.change = func(pod *corev1.Pod) { pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "used"}} }
	measure := func(stage string) float64 {
		p := l.serve()
		defer p.stop()
		b.add(1)
		p.idle()
		defer p.profile(l.name+"-"+stage+".heap", "heap?gc=1")
		return p.memory()
	}
	empty := measure("empty")

	namespace(l.home, "others")
	parallel(objects, func(i int) {
		create(l.home.CoreV1().Secrets("others"), &corev1.Secret{ObjectMeta: named(fmt.Sprint("unrelated-secret-", i)), StringData: map[string]string{"key": strings.Repeat("x", 2048)}})
	})
	secrets := measure("secrets")
	l.report("memory for each of 20,000 unrelated Secrets", (secrets-empty)*1024/objects, "KiB", atMost(1), fmt.Sprintf("from %.0f to %.0f MiB", empty, secrets))

	namespace(l.remote, "others")
	parallel(objects, func(i int) {
		pod := b.pod(i)
		pod.ObjectMeta, pod.Spec.NodeName = named(fmt.Sprint("another-tenants-pod-", i)), lent(i%(lentNodes/2))
		create(l.remote.CoreV1().Pods("others"), pod)
	})
	both := measure("both")
	l.report("memory for each of 20,000 pods of other tenants", (both-secrets)*1024/objects, "KiB", atMost(1), fmt.Sprintf("from %.0f to %.0f MiB", secrets, both))
}

// peers has one process serve 50 offers, all of one remote cluster, and then gives one of them 200 nodes.
func (l *lab) peers() {
	const peers, nodes = 50, 200
	addNodes(l.remote, 0, lentNodes)
	check(kit.Must(home.New(ctx, l.home.Connection, home.DefaultNamespace)).Install(ctx))
	create(l.home.CoreV1().Secrets(home.DefaultNamespace), &corev1.Secret{ObjectMeta: named("remote"), Data: map[string][]byte{"kubeconfig": kit.Must(os.ReadFile(l.remote.Kubeconfig))}})
	offers := l.home.API().Offers
	offer := func(i int) {
		create(offers, &v1alpha1.ResourceOffer{ObjectMeta: named(fmt.Sprint("peer-", i)), Spec: v1alpha1.ResourceOfferSpec{KubeconfigSecret: &v1alpha1.SecretKey{Name: "remote"}}})
	}
	p := l.peerlet("--kubelet-port", "10250")
	offer(0)
	l.awaitNodes(1)
	p.idle()
	one := p.memory()
	seconds := timed(func() { parallel(peers-1, func(i int) { offer(i + 1) }); l.awaitNodes(peers) })
	l.settled()
	all := p.memory()
	l.report("memory for each of 50 idle peers", (all-one)/(peers-1), "MiB", atMost(2), fmt.Sprintf("%.0f MiB in all, Ready after %.1f s", all, seconds))
	p.profile(l.name+".heap", "heap?gc=1")
	p.stop()

	addNodes(l.remote, lentNodes, nodes)
	kit.Must(offers.Patch(ctx, "peer-0", types.MergePatchType, []byte(`{"spec":{"groupBy":["`+corev1.LabelHostname+`"]}}`), metav1.PatchOptions{}))
	seconds = timed(func() {
		p = l.peerlet("--remote", l.remote.Kubeconfig, "--node-name", "peer-0", "--kubelet-port", "10250")
		l.awaitNodes(peers - 1 + nodes)
	})
	l.settled()
	l.report("memory for each of 200 nodes of one peer", (p.memory()-one)/(nodes-1), "MiB", atMost(2), fmt.Sprintf("%.0f MiB in all, Ready after %.1f s", p.memory(), seconds))
	p.profile(l.name+"-nodes.heap", "heap?gc=1")
}
