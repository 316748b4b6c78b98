package chaos

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"peerlet.dev/peerlet/test/kit"
)

var (
	isReady = And(HaveField("Type", BeEquivalentTo("Ready")), HaveField("Status", corev1.ConditionTrue))
	cascade = metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
)

func template(name, node string, changes ...func(*corev1.Pod)) corev1.PodTemplateSpec {
	pod := kit.Pod("", name, node, changes...)
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels, Annotations: pod.Annotations}, Spec: pod.Spec}
}

func works(length time.Duration) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, annotationWork, length.String()) }
}

func job(name, node string, size int32, changes ...func(*corev1.Pod)) *batchv1.Job {
	made := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: batchv1.JobSpec{
		Completions: &size, Parallelism: &size, CompletionMode: new(batchv1.IndexedCompletion), BackoffLimit: new(int32(1000)),
		Template: template(name, node, append([]func(*corev1.Pod){kit.Once}, changes...)...),
	}}
	// The Job controller doubles its pause with each failed pod, up to ten minutes, and one fault can fail many at once.
	if made.Spec.Template.Spec.RestartPolicy == corev1.RestartPolicyNever {
		made.Spec.BackoffLimitPerIndex = new(int32(100))
	} else {
		made.Spec.Parallelism = new(min(size, 2))
	}
	return made
}

func deployment(name, node string, size int32, changes ...func(*corev1.Pod)) *appsv1.Deployment {
	pods := template(name, node, changes...)
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.DeploymentSpec{
		Replicas: &size, Selector: &metav1.LabelSelector{MatchLabels: pods.Labels}, Template: pods, RevisionHistoryLimit: new(int32(1)),
	}}
}

// statefulSet replaces a pod as soon as it has gone, and with the newest template.
func statefulSet(name, node string, size int32) *appsv1.StatefulSet {
	pods := template(name, node)
	return &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.StatefulSetSpec{
		Replicas: &size, Selector: &metav1.LabelSelector{MatchLabels: pods.Labels}, Template: pods,
		PodManagementPolicy: appsv1.ParallelPodManagement, UpdateStrategy: appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType},
	}}
}

// create outlasts a restart of the API server, and the loss of its reply.
func create[T any](ctx context.Context, send func(context.Context, T, metav1.CreateOptions) (T, error), object T) {
	GinkgoHelper()
	Eventually(func() error {
		_, err := send(context.WithoutCancel(ctx), object, metav1.CreateOptions{})
		return err
	}).Should(Or(Succeed(), MatchError(apierrors.IsAlreadyExists, "AlreadyExists")))
}

func patch[T any](ctx context.Context, send func(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error), name, format string, values ...any) {
	GinkgoHelper()
	Eventually(func() (T, error) {
		return send(context.WithoutCancel(ctx), name, types.MergePatchType, fmt.Appendf(nil, format, values...), metav1.PatchOptions{})
	}).ShouldNot(BeNil())
}

func createNamespace(ctx context.Context, name string) {
	create(ctx, home.CoreV1().Namespaces().Create, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
	create(ctx, home.CoreV1().ServiceAccounts(name).Create, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}})
}

// podsIn returns a namespace's pods as watched, or only those of the named workload.
func podsIn(s *side, namespace string, workload ...string) []*corev1.Pod {
	selector := labels.Set{}
	for _, name := range workload {
		selector["app"] = name
	}
	return kit.Must(s.watches.Core().V1().Pods().Lister().Pods(namespace).List(selector.AsSelector()))
}

// awaitPod returns the one pod of a workload once it is Ready on the node.
func awaitPod(namespace, workload, node string) (pod *corev1.Pod) {
	GinkgoHelper()
	Eventually(func(g Gomega) {
		pods := podsIn(home, namespace, workload)
		g.Expect(pods).To(HaveLen(1))
		pod = pods[0]
		g.Expect(pod.Spec.NodeName).To(Equal(node))
		g.Expect(pod.Status.Conditions).To(ContainElement(isReady))
	}).Should(Succeed())
	return pod
}

// awaitStep waits until home shows so many pods that have not ended, all Ready, and just those run.
func awaitStep(namespace string, count int) {
	GinkgoHelper()
	Eventually(func(g Gomega) {
		var shown []podID
		for _, pod := range podsIn(home, namespace) {
			if g.Expect(pod.DeletionTimestamp).To(BeNil(), pod.Name); !ended(pod) {
				g.Expect(pod.Status.Conditions).To(ContainElement(isReady), "%s: %s", pod.Name, pod.Status.Message)
				shown = append(shown, idOf(pod))
			}
		}
		g.Expect(shown).To(And(HaveLen(count), ConsistOf(observed.running(namespace))))
	}).Should(Succeed())
}

// tidy deletes a namespace's workloads, and expects nothing to be left of them.
func tidy(ctx context.Context, namespace string) {
	GinkgoHelper()
	Expect(home.BatchV1().Jobs(namespace).DeleteCollection(ctx, cascade, metav1.ListOptions{})).To(Succeed())
	Expect(home.AppsV1().Deployments(namespace).DeleteCollection(ctx, cascade, metav1.ListOptions{})).To(Succeed())
	Expect(home.AppsV1().StatefulSets(namespace).DeleteCollection(ctx, cascade, metav1.ListOptions{})).To(Succeed())
	Eventually(observed.leftovers).WithArguments(ctx, namespace).Should(BeEmpty())
}
