package peering

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/live"
)

var _ = It("an offer that went before its Secret was read gives an error, and no empty kubeconfig", func(ctx SpecContext) {
	h := &home.Cluster{Offers: func() *live.Cache[*v1alpha1.ResourceOffer] { return new(live.Cache[*v1alpha1.ResourceOffer]) }}
	Expect(fromSecret(h, "spare", false)(ctx)).Error().To(MatchError(ContainSubstring("no kubeconfig Secret")))
})
