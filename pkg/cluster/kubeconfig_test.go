package cluster

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

var _ = Describe("a kubeconfig that is data", func() {
	text := func(cluster, user string) []byte {
		return fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}, {name: b, context: {cluster: a, user: b}}],
clusters: [{name: a, cluster: {server: "https://a.invalid", %s}}], users: [{name: a, user: {%s}}, {name: b, user: {token: other, tokenFile: /other}}]}`, cluster, user)
	}

	DescribeTable("is refused", func(cluster, user, cause string) {
		Expect(Parse(text(cluster, user), false)).Error().To(MatchError(ContainSubstring(cause)))
	},
		Entry("with a plugin", "", "exec: {command: id, apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never}", "credential plugin"),
		Entry("with an auth provider", "", "auth-provider: {name: oidc}", "credential plugin"),
		Entry("with a token file", "", "tokenFile: /token", "refers to files"),
		Entry("with a key file", "", "client-key: /key", "refers to files"),
		Entry("with a CA file", "certificate-authority: /ca", "token: t", "refers to files"),
	)

	It("is not quoted in an error", func() {
		Expect(Parse([]byte(`users: "s3cret"`), false)).Error().To(MatchError(Not(ContainSubstring("s3cret"))))
	})

	It("is stored without its other contexts, and granted without its user", func() {
		kubeconfig, err := Parse(text("", "token: mine"), false)
		Expect(err).NotTo(HaveOccurred())
		Expect(kubeconfig.Bytes()).To(And(ContainSubstring("mine"), Not(ContainSubstring("other"))))
		Expect(kubeconfig.WithToken("granted").At("https://b.invalid").Bytes()).
			To(And(ContainSubstring("granted"), ContainSubstring("b.invalid"), Not(ContainSubstring("mine"))))
	})
})
