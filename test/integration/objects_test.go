package integration

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/test/kit"
)

type client[T metav1.Object] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Create(context.Context, T, metav1.CreateOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
	Delete(context.Context, string, metav1.DeleteOptions) error
}

// handle names one object, which need not exist. Eventually takes its get.
type handle[T metav1.Object] struct {
	client client[T]
	name   string
}

func object[T metav1.Object](c client[T], name string) handle[T] { return handle[T]{c, name} }

func create[T metav1.Object](c client[T], o T) handle[T] {
	GinkgoHelper()
	return object(c, kit.Must(c.Create(ctx, o, metav1.CreateOptions{})).GetName())
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

func (h handle[T]) get() (T, error) {
	o, err := h.client.Get(ctx, h.name, metav1.GetOptions{})
	if err == nil {
		o.SetManagedFields(nil)
	}
	return o, err
}

// await returns the object once it exists and matches.
func (h handle[T]) await(matchers ...types.GomegaMatcher) (o T) {
	GinkgoHelper()
	Eventually(func() (_ T, err error) {
		o, err = h.get()
		return o, err
	}).Should(And(matchers...))
	return o
}

func (h handle[T]) exists() (bool, error) {
	_, err := h.get()
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return true, err
}

func (h handle[T]) awaitGone() {
	GinkgoHelper()
	Eventually(h.exists).Should(BeFalse(), "%s should go", h.name)
}

func (h handle[T]) change(edit func(T)) {
	GinkgoHelper()
	h.write(edit, h.client.Update)
}

func (h handle[T]) changeStatus(edit func(T)) {
	GinkgoHelper()
	h.write(edit, h.client.(interface {
		UpdateStatus(context.Context, T, metav1.UpdateOptions) (T, error)
	}).UpdateStatus)
}

func (h handle[T]) write(edit func(T), update func(context.Context, T, metav1.UpdateOptions) (T, error)) {
	GinkgoHelper()
	for {
		o := h.await()
		edit(o)
		if _, err := update(ctx, o, metav1.UpdateOptions{}); !apierrors.IsConflict(err) {
			Expect(err).NotTo(HaveOccurred())
			return
		}
	}
}

func (h handle[T]) delete() {
	GinkgoHelper()
	Expect(h.client.Delete(ctx, h.name, metav1.DeleteOptions{})).To(Succeed())
}

func (h handle[T]) forceDelete() {
	GinkgoHelper()
	Expect(h.client.Delete(ctx, h.name, *metav1.NewDeleteOptions(0))).To(Succeed())
}

// journal is a list that several goroutines add to.
type journal[T any] struct {
	mu      sync.Mutex
	entries []T
}

func (j *journal[T]) add(entry T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, entry)
}

func (j *journal[T]) all() []T {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.entries)
}

// history records every state that the objects have from now on, which polling would not see.
func history[T live.Resource, L runtime.Object](source live.Source[L], filter live.Filter) *journal[T] {
	GinkgoHelper()
	states, cache := new(journal[T]), live.Watch[T](ctx, source, filter)
	Eventually(cache.Wait).WithArguments(ctx).Should(Succeed())
	cache.Subscribe(ctx, func(old, current T) { states.add(live.Either(old, current)) })
	return states
}

// haveCondition matches a node, pod or offer. The optional details are the reason and a part of the message.
func haveCondition[K ~string](kind K, status string, details ...string) types.GomegaMatcher {
	matchers := []types.GomegaMatcher{HaveField("Type", BeEquivalentTo(kind)), HaveField("Status", BeEquivalentTo(status))}
	if len(details) > 0 {
		matchers = append(matchers, HaveField("Reason", details[0]))
	}
	if len(details) > 1 {
		matchers = append(matchers, HaveField("Message", ContainSubstring(details[1])))
	}
	return HaveField("Status.Conditions", ContainElement(And(matchers...)))
}

func beReady() types.GomegaMatcher { return haveCondition("Ready", "True") }

func bePhase(phase corev1.PodPhase) types.GomegaMatcher { return HaveField("Status.Phase", phase) }

func beDeleting() types.GomegaMatcher { return HaveField("DeletionTimestamp", Not(BeNil())) }

func beDisrupted() types.GomegaMatcher {
	return And(bePhase(corev1.PodFailed), haveCondition(corev1.DisruptionTarget, "True"))
}

func say(text string) types.GomegaMatcher { return HaveField("Status.Message", ContainSubstring(text)) }

func haveAllocatable(name corev1.ResourceName, amount string) types.GomegaMatcher {
	return WithTransform(func(node *corev1.Node) string { return new(node.Status.Allocatable[name]).String() }, Equal(amount))
}

func cpus(amount string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}
}

func requesting(cpu string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = cpus(cpu) }
}

// timed labels the specs that call within, so that they can be run alone for their figures.
var timed = Label("timed")

// within reports how long the steps take against the promised bound, and fails only well beyond it: the machine may be busy.
func within(bound time.Duration, what string, steps func()) {
	GinkgoHelper()
	start := time.Now()
	steps()
	took := time.Since(start)
	AddReportEntry(fmt.Sprintf("%s: %s of %s", what, took.Round(10*time.Millisecond), bound))
	Expect(took).To(BeNumerically("<", bound+patience/3), what)
}
