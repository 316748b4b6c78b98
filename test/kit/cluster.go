// Package kit is what the suites share: clients, the program under test, a faulty network and stand-in kubelets.
package kit

import (
	"context"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
)

// Image is on the lab's nodes, and kind's can pull it.
const Image = "busybox:1.36"

// Cluster is a test's own view of a cluster, with an administrator's rights.
type Cluster struct {
	*cluster.Connection
	Kubeconfig string
}

// Connect opens a kubeconfig for as long as ctx lasts.
func Connect(ctx context.Context, kubeconfig string) *Cluster {
	loaded := Must(cluster.Load(kubeconfig, ""))
	return &Cluster{Must(cluster.Connect(ctx, loaded.Config)), kubeconfig}
}

// API returns the client of the offers and tunnels in the default namespace for them.
func (c *Cluster) API() v1alpha1.Client {
	return Must(v1alpha1.NewClient(c.Config, c.HTTP, home.DefaultNamespace))
}

// Must fails the spec on an error.
func Must[T any](value T, err error) T {
	ExpectWithOffset(1, err).NotTo(HaveOccurred())
	return value
}

// Pod returns a pod that asks to be offloaded and is bound to the node. It stops at once when told to.
func Pod(namespace, name, node string, changes ...func(*corev1.Pod)) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"app": name}},
		Spec: corev1.PodSpec{
			NodeName:    node,
			Tolerations: []corev1.Toleration{{Key: v1alpha1.TaintKey, Operator: corev1.TolerationOpExists}},
			Containers:  []corev1.Container{{Name: "main", Image: Image, Command: []string{"sh", "-c", "trap 'exit 0' TERM; sleep 3600 & wait"}}},
		},
	}
	for _, change := range changes {
		change(pod)
	}
	return pod
}

// Once is the change that makes a pod run to completion.
func Once(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyNever }
