package integration

import (
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/home"
)

// dryRun submits a manifest, since the Go types cannot hold all that a user may write.
func dryRun(kind, name, rest string, into runtime.Object) error {
	manifest := fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s}, %s}", v1alpha1.GroupVersion, kind, name, rest)
	stored, err := homeCluster.CoreV1().RESTClient().Post().AbsPath("/apis", v1alpha1.GroupVersion.String()).Namespace(home.DefaultNamespace).
		Resource(strings.ToLower(kind)+"s").Param("dryRun", "All").SetHeader("Content-Type", "application/yaml").SetHeader("Accept", "application/json").
		Body([]byte(manifest)).Do(ctx).Raw()
	if err != nil {
		return fmt.Errorf("%w: %s", err, stored)
	}
	return yaml.Unmarshal(stored, into)
}

var _ = Describe("The schema", func() {
	It("gives an offer its defaults", func() {
		var offer v1alpha1.ResourceOffer
		Expect(dryRun("ResourceOffer", "bare", "", &offer)).To(Succeed())
		Expect(offer.Spec).To(Equal(v1alpha1.ResourceOfferSpec{SharePercentage: new(int32(90)), PodSecurity: "baseline", HandBackAfter: &metav1.Duration{Duration: 2 * time.Minute}}))
		Expect(dryRun("ResourceOffer", "some", "spec: {sharePercentage: 0, kubeconfigSecret: {name: spare}}", &offer)).To(Succeed())
		Expect(offer.Spec).To(And(HaveField("SharePercentage", HaveValue(BeZero())), HaveField("KubeconfigSecret.Key", "kubeconfig")))
	})

	It("takes the forms that users write", func() {
		Expect(dryRun("ResourceOffer", "a.b", `spec: {resourceQuota: {hard: {cpu: 4, requests.memory: 1.5Gi}}, outageTolerance: 1h30m,
			withdrawalTimestamp: "2030-01-01T00:00:00+02:00", labels: {example.com/tier: ""}, taints: [{key: a, effect: NoExecute}]}`, new(v1alpha1.ResourceOffer))).To(Succeed())
	})

	// An offer that is stored but cannot be decoded would stop every peering in its namespace.
	DescribeTable("refuses an offer with", func(spec, field string) {
		Expect(dryRun("ResourceOffer", "bad", "spec: {"+spec+"}", new(v1alpha1.ResourceOffer))).To(And(Satisfy(apierrors.IsInvalid), MatchError(ContainSubstring(field))))
	},
		func(spec, _ string) string { return spec },
		Entry(nil, "sharePercentage: 101", "sharePercentage"),
		Entry(nil, "sharePercentage: -1", "sharePercentage"),
		Entry(nil, "resourceQuota: {hard: {cpu: -1}}", "negative"),
		Entry(nil, "resourceQuota: {hard: {cpu: -1m}}", "negative"),
		Entry(nil, "resourceQuota: {hard: {memory: 4GB}}", "memory"),
		Entry(nil, "labels: {a b: c}", "label names"),
		Entry(nil, "nodeSelector: {a: b c}", "nodeSelector"),
		Entry(nil, "taints: [{key: a, effect: Never}]", "effect"),
		Entry(nil, "taints: [{key: a, effect: NoSchedule}, {key: a, effect: NoSchedule}]", "Duplicate"),
		Entry(nil, "namespaceMap: {A: b}", "namespace names"),
		Entry(nil, "namespaceMap: {a: b.c}", "namespaceMap"),
		Entry(nil, "podSecurity: lax", "podSecurity"),
		Entry(nil, "outageTolerance: 2d", "outageTolerance"),
		Entry(nil, "outageTolerance: -5m", "outageTolerance"),
		Entry(nil, "withdrawalTimestamp: tomorrow", "withdrawalTimestamp"),
		Entry(nil, `withdrawalTimestamp: "2030-02-30T00:00:00Z"`, "withdrawalTimestamp"),
		Entry(nil, "kubeconfigSecret: {key: config}", "name"),
	)

	It("refuses a name that cannot be a label's value", func() {
		Expect(dryRun("ResourceOffer", strings.Repeat("a", 64), "", new(v1alpha1.ResourceOffer))).To(MatchError(ContainSubstring("at most 63")))
	})

	It("takes a tunnel with every field", func() {
		Expect(dryRun("TunnelEndpoint", "full", `spec: {backend: WireGuard, addressPool: 10.128.0.0/12, unmapped: [10.244.0.0/20], mtu: 1420, keyLifetime: 24h,
			homeEndpoint: "gateway.example.com:51820", remoteEndpoint: "192.0.2.7:65535"}`, new(v1alpha1.TunnelEndpoint))).To(Succeed())
	})

	DescribeTable("refuses a tunnel with", func(spec, cause string) {
		Expect(dryRun("TunnelEndpoint", "bad", "spec: {backend: WireGuard, "+spec+"}", new(v1alpha1.TunnelEndpoint))).To(MatchError(ContainSubstring(cause)))
	},
		func(spec, _ string) string { return spec },
		Entry(nil, `addressPool: "fd00::/8"`, "IPv6"),
		Entry(nil, "addressPool: 10.1.0.0/16", "/14"),
		Entry(nil, "unmapped: [10.244.0.1/16]", "IPv4 range"),
		Entry(nil, "unmapped: [0.0.0.0/0]", "IPv4 range"),
		Entry(nil, "homeEndpoint: gateway.example.com", "HOST:PORT"),
		Entry(nil, `remoteEndpoint: "192.0.2.7:65536"`, "HOST:PORT"),
		Entry(nil, `remoteEndpoint: "[fd00::1]:51820"`, "IPv4"),
		Entry(nil, "mtu: 100", "mtu"),
		Entry(nil, "keyLifetime: 30d", "keyLifetime"),
	)

	It("refuses a tunnel without a known backend", func() {
		for _, rest := range []string{"", "spec: {}", "spec: {backend: Carrier}"} {
			Expect(dryRun("TunnelEndpoint", "bad", rest, new(v1alpha1.TunnelEndpoint))).To(Satisfy(apierrors.IsInvalid), rest)
		}
	})
})
