package live

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	framework "k8s.io/client-go/tools/cache/testing"
)

var _ = It("a cache on an informer forgets an object whose namesake does not match", func(ctx SpecContext) {
	source, ours, theirs := framework.NewFakeControllerSource(), numbered(1, 1), numbered(1, 2)
	defer source.Shutdown()
	ours.Spec.NodeName = "ours"
	source.Add(ours)
	informer := cache.NewSharedIndexInformer(source, &corev1.Pod{}, 0, nil)
	pods, err := FromInformer(ctx, informer, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "ours" })
	Expect(err).NotTo(HaveOccurred())
	go informer.RunWithContext(ctx)
	Eventually(pods.All).WithTimeout(time.Minute).Should(HaveLen(1))
	source.Modify(theirs)
	Eventually(pods.Empty).WithTimeout(time.Minute).Should(BeTrue())
})
