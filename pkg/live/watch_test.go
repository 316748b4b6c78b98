package live

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// threePods is a server that has the pods 1 to 3, and deletes the first as soon as it is watched. It lists them by the
// page, or streams them, which an API server on an old etcd cannot.
type threePods struct{ streams bool }

func numbered(name, version int) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: strconv.Itoa(name), ResourceVersion: strconv.Itoa(version)}}
}

func (s threePods) List(_ context.Context, options metav1.ListOptions) (*corev1.PodList, error) {
	Expect(s.streams).To(BeFalse())
	if options.Continue == "" {
		return &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "3", Continue: "more"}, Items: []corev1.Pod{*numbered(1, 1), *numbered(2, 2)}}, nil
	}
	return &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "3"}, Items: []corev1.Pod{*numbered(3, 3)}}, nil
}

func (s threePods) Watch(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
	events := watch.NewRaceFreeFake()
	if options.SendInitialEvents != nil {
		if !s.streams {
			return nil, apierrors.NewBadRequest("no streaming lists")
		}
		for i := 1; i <= 3; i++ {
			events.Add(numbered(i, i))
		}
		events.Action(watch.Bookmark, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "3", Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"}}})
	}
	events.Delete(numbered(1, 4))
	events.Action(watch.Bookmark, numbered(0, 9))
	return events, nil
}

var _ = DescribeTable("a watch fills its cache and follows on", func(ctx SpecContext, server threePods) {
	cache := Summarise(ctx, server, Filter{}, func(pod *corev1.Pod) *Stamp { return new(StampOf(pod)) })
	Expect(cache.Wait(ctx)).To(Succeed())
	Eventually(cache.Version).WithTimeout(time.Minute).Should(Equal("9"))
	Expect(cache.All()).To(ConsistOf(&Stamp{"ns", "2", "2"}, &Stamp{"ns", "3", "3"}))
},
	Entry("from pages", threePods{}),
	Entry("from a stream", threePods{streams: true}),
)

// overloaded is a server that has too many requests for any.
type overloaded struct{ asked *atomic.Int32 }

func (s overloaded) List(context.Context, metav1.ListOptions) (*corev1.PodList, error) {
	s.asked.Add(1)
	return nil, apierrors.NewTooManyRequests("", 1)
}

func (s overloaded) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	_, err := s.List(ctx, options)
	return nil, err
}

// This is no Ginkgo spec because the fake clock needs a test of its own.
func TestOverloadedServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, g := overloaded{new(atomic.Int32)}, NewWithT(t)
		ctx, stop := context.WithCancel(t.Context())
		defer time.Sleep(time.Minute) // the reflector finishes its own pause
		defer stop()
		cache := Watch[*corev1.Pod](ctx, server, Filter{})
		g.Expect(cache.Wait(t.Context())).To(MatchError(apierrors.IsTooManyRequests, "a 429"))
		time.Sleep(time.Minute)
		g.Expect(server.asked.Load()).To(BeNumerically("~", 8, 2))
	})
}
