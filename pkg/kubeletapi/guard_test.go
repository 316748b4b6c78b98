package kubeletapi

import (
	"fmt"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
)

var _ = It("The guard asks once about a good token, and only so often about strangers'", func(ctx SpecContext) {
	client := fake.NewSimpleClientset()
	client.PrependReactor("create", "tokenreviews", func(action clienttesting.Action) (bool, runtime.Object, error) {
		review := action.(clienttesting.CreateAction).GetObject().(*authenticationv1.TokenReview)
		review.Status.Authenticated, review.Status.User.Username = review.Spec.Token == "good", "scraper"
		return true, review, nil
	})
	g := newGuard(Config{Home: &home.Cluster{Connection: &cluster.Connection{Interface: client}}})
	Expect(g.bearer(ctx, "good")).To(HaveField("Username", "scraper"))
	var flood sync.WaitGroup
	for i := range 1000 {
		flood.Go(func() { _, _ = g.bearer(ctx, fmt.Sprint(i)) })
	}
	flood.Wait()
	asked := len(client.Actions())
	Expect(asked).To(BeNumerically("<", 200))
	Expect(g.bearer(ctx, "good")).To(HaveField("Username", "scraper"))
	Expect(client.Actions()).To(HaveLen(asked))
})
