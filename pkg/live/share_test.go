package live

import (
	"fmt"
	"sync"
	"unsafe"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/randfill"
)

var _ = Describe("sharing", func() {
	// decoded returns the pod as a watch would: with nothing in common with any other.
	decoded := func(pod *corev1.Pod) *corev1.Pod {
		data, err := pod.Marshal()
		Expect(err).NotTo(HaveOccurred())
		fresh := new(corev1.Pod)
		Expect(fresh.Unmarshal(data)).To(Succeed())
		return fresh
	}
	replica := func(name string) *corev1.Pod {
		size := resource.MustParse("64Mi")
		return decoded(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: "1", Annotations: map[string]string{"same": "value", "own": name}},
			Spec: corev1.PodSpec{
				Containers: []corev1.Container{{
					Env:          []corev1.EnvVar{{Name: "APP", Value: name[:3]}},
					Resources:    corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceMemory: size}},
					VolumeMounts: []corev1.VolumeMount{{Name: "token-" + name}},
				}},
				Volumes: []corev1.Volume{{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: &size}}}},
			},
		})
	}
	env := func(pod *corev1.Pod) *corev1.EnvVar { return &pod.Spec.Containers[0].Env[0] }
	var cache *Cache[*corev1.Pod]
	add := func(pod *corev1.Pod) *corev1.Pod {
		cache.compact(pod)
		cache.apply(cache.set, pod)
		return pod
	}
	BeforeEach(func() { cache = newCache[*corev1.Pod]() })

	It("changes neither pod, however little they differ", func() {
		// Few choices make many parts equal, or nearly so.
		filler := randfill.NewWithSeed(GinkgoRandomSeed()).NilChance(0.3).NumElements(0, 2).Funcs(
			func(text *string, c randfill.Continue) { *text = []string{"", "a", "b"}[c.Intn(3)] },
			func(number *int64, c randfill.Continue) { *number = c.Int63n(2) },
			func(q *resource.Quantity, c randfill.Continue) {
				*q = *resource.NewQuantity(c.Int63n(2), resource.DecimalSI)
			},
		)
		for i := range 600 {
			first := new(corev1.Pod)
			filler.Fill(first)
			second := first.DeepCopy()
			filler.Fill([]any{&second.Labels, &second.Spec.Containers, &second.Spec.Volumes, &second.Status, &second.DeletionTimestamp, second}[i%6])
			first.Namespace, first.Name, second.Namespace, second.Name = "", "first", "", "second"
			want := []*corev1.Pod{first.DeepCopy(), second.DeepCopy()}
			cache = newCache[*corev1.Pod]()
			Expect([]*corev1.Pod{add(first), add(second)}).To(Equal(want))
		}
	})

	It("keeps one copy of what replicas have in common", func() {
		web := add(replica("web-1"))
		add(replica("job-1"))
		other := add(replica("web-2"))
		Expect(env(other)).To(BeIdenticalTo(env(web)))
		Expect(fmt.Sprintf("%p", other.Spec.Containers[0].Resources.Requests)).To(Equal(fmt.Sprintf("%p", web.Spec.Containers[0].Resources.Requests)))
		Expect(unsafe.StringData(other.Annotations["same"])).To(BeIdenticalTo(unsafe.StringData(web.Annotations["same"])))
	})

	It("does so within the first list", func() {
		first, second := replica("web-1"), replica("web-2")
		cache.compact(first)
		cache.compact(second)
		Expect(env(second)).To(BeIdenticalTo(env(first)))
	})

	It("lets replicas be encoded at once", func() {
		pods := []*corev1.Pod{add(replica("web-1")), add(replica("web-2"))}
		Expect(pods[1].Spec.Volumes[0].EmptyDir.SizeLimit).NotTo(BeIdenticalTo(pods[0].Spec.Volumes[0].EmptyDir.SizeLimit))
		var encoding sync.WaitGroup
		for _, pod := range pods {
			encoding.Go(func() { _, _ = pod.Marshal() }) // for the race detector
		}
		encoding.Wait()
	})
})
