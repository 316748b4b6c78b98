package placement

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

var _ = Describe("the ledger", func() {
	list := func(cpu, gpu string) corev1.ResourceList {
		resources := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}
		if gpu != "" {
			resources["example.com/gpu"] = resource.MustParse(gpu)
		}
		return resources
	}

	DescribeTable("finds a pod too large", func(requests corev1.ResourceList, want bool, sizes ...corev1.ResourceList) {
		var ledger Ledger
		ledger.SetSizes(map[string][]corev1.ResourceList{"n": sizes})
		tooLarge := ledger.TooLarge("n", requests) != ""
		Expect(tooLarge).To(Equal(want))
	},
		Entry("for every node, though not for their sum", list("6", ""), true, list("4", ""), list("4", "")),
		Entry("not if one node holds it exactly", list("6", ""), false, list("4", ""), list("6", "")),
		Entry("if no one node has both resources", list("6", "1"), true, list("8", ""), list("4", "1")),
		Entry("not while a device plugin restarts", list("1", "1"), false, list("4", "0")),
		Entry("not when no size is known", list("1000", ""), false),
	)

	It("makes one owner wait ever longer, but not the pods of one round, nor another owner, nor for ever", func() {
		var ledger Ledger
		now, waits := time.Unix(1e9, 0), []time.Duration{}
		for range 9 {
			due := ledger.Plan("n", "owner", now, now)
			Expect(ledger.Plan("n", "owner", now, now.Add(time.Second))).To(Equal(due))
			Expect(ledger.Squeezed("n", due.Add(time.Minute))).To(BeTrue())
			waits, now = append(waits, due.Sub(now)), due.Add(time.Second)
		}
		Expect(waits).To(Equal([]time.Duration{settle, 10 * time.Second, 20 * time.Second, 40 * time.Second, 80 * time.Second, 160 * time.Second, 320 * time.Second, maxDelay, maxDelay}))
		Expect(ledger.Plan("n", "other", now, now)).To(Equal(now.Add(settle)))
		now = now.Add(2 * time.Hour)
		Expect(ledger.Squeezed("n", now)).To(BeFalse())
		Expect(ledger.Plan("n", "owner", now, now)).To(Equal(now.Add(settle)))
	})
})
