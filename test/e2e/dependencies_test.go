package e2e

import (
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
)

var _ = DescribeTableSubtree("A pod that refers to", func(kind, creation, volume, field string) {
	put := func(s scope, value string) { s.kubectl("create " + creation + " data --from-literal k=" + value) }
	keyEnv := func(more string) change {
		return container("env: [{name: K, valueFrom: {" + field + "KeyRef: {name: data, key: k" + more + "}}}]")
	}
	mounted := mount(field + ": {" + volume + ": data}")

	Same("gets it as variables and files", "one one one 440", func(s scope) string {
		put(s, "one")
		return s.run("p", "echo $K $ALL_k $(cat /v/a/b) $(stat -Lc %a /v/a/b)", keyEnv(""), container("envFrom: [{prefix: ALL_, "+field+"Ref: {name: data}}]"),
			mount(field+": {"+volume+": data, items: [{key: k, path: a/b, mode: 0440}]}"))
	})
	Same("takes KUBERNETES_SERVICE_HOST from it", "own", func(s scope) string {
		s.kubectl("create " + creation + " data --from-literal SERVICE_HOST=own")
		return s.run("p", "echo $KUBERNETES_SERVICE_HOST", container("envFrom: [{prefix: KUBERNETES_, "+field+"Ref: {name: data}}]"))
	})
	Same("follows its replacement and its changes", "two three", func(s scope) string {
		put(s, "one")
		s.start("p", mounted)
		s.kubectl("delete " + kind + " data")
		put(s, "two")
		second := s.next("p", "cat /v/k", "one")
		s.feed(s.kubectl("create "+creation+" data --from-literal k=three --dry-run=client --output json"), "replace --validate=false --filename -")
		return second + " " + s.next("p", "cat /v/k", second)
	})
	Same("starts without an optional one, and sees it come and go", "[] none late none", func(s scope) string {
		const read = "cat /v/k 2>/dev/null || echo none"
		s.start("p", keyEnv(", optional: true"), mount(field+": {"+volume+": data, optional: true}"))
		before := s.next("p", "echo [$K] $("+read+")", "")
		put(s, "late")
		during := s.next("p", read, "none")
		s.kubectl("delete " + kind + " data")
		return strings.Join([]string{before, during, s.next("p", read, during)}, " ")
	})
	Same("waits for a late one, and says so", "late", func(s scope) string {
		s.submit("p", keyEnv(""))
		// A kubelet's first complaint may be that its own cache is not filled.
		Eventually(s.get).WithArguments("p").Should(HaveField("Status.ContainerStatuses", ConsistOf(
			HaveField("State.Waiting", Equal(&corev1.ContainerStateWaiting{Reason: "CreateContainerConfigError", Message: kind + ` "data" not found`})))))
		put(s, "late")
		return s.next("p", "echo $K", "")
	})
	// A kubelet serves the old one until it has cleaned up after the first pod. Only deleting a running pod waits for that.
	It("gets an immutable one that was created again", func() {
		s := on(virtualNode)
		for _, value := range []string{"one", "two"} {
			put(s, value)
			s.kubectl("patch "+kind+" data --patch", "immutable: true")
			s.start(value, mounted)
			Expect(s.next(value, "cat /v/k", "")).To(Equal(value))
			s.kubectl("delete pod/" + value + " " + kind + "/data")
		}
	})

	It("has a copy that is repaired, and goes with the last such pod", func() {
		s := on(virtualNode)
		put(s, "one")
		s.kubectl("create " + creation + " unused")
		s.start("first", mounted)
		s.start("last", mounted)
		there, want := s.there(), s.kubectl("get "+kind+" data --output jsonpath={.data}")
		content := there.polling("get " + kind + " data --ignore-not-found --output jsonpath={.data}")
		Expect(there.try("get " + kind + " unused")).Error().To(MatchError(ContainSubstring("NotFound")))

		there.kubectl("patch "+kind+" data --patch", "data: {k: ZWRpdA==, extra: ZWRpdA==}")
		Eventually(content).Should(Equal(want))
		there.kubectl("delete --wait=false " + kind + " data")
		Eventually(content).Should(Equal(want))

		s.kubectl("delete pod first")
		Consistently(content).WithPolling(slowPoll).Should(Equal(want))
		s.kubectl("delete pod last")
		Eventually(content).Should(BeEmpty())
	})
},
	Entry("a ConfigMap", "configmap", "configmap", "name", "configMap"),
	Entry("a Secret", "secret", "secret generic", "secretName", "secret"),
)

var _ = Describe("A pod", func() {
	Same("gets several sources in one projected volume, binary data too", "ff00 secret p", func(s scope) string {
		s.feed("\xff\x00", "create configmap a --from-file c=/dev/stdin")
		s.kubectl("create secret generic b --from-literal s=secret")
		return s.run("p", "echo $(xxd -p /v/c) $(cat /v/s) $(cat /v/name)",
			mount("projected: {sources: [{configMap: {name: a}}, {secret: {name: b}}, {downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}]}}]}"))
	})

	It("takes its pull secret along", func() {
		s := on(virtualNode)
		s.kubectl("create secret docker-registry pull --docker-server registry.invalid --docker-username a --docker-password b")
		s.start("p", spec("imagePullSecrets: [{name: pull}]"))
		const read = "get secret pull --output jsonpath={.type}{.data}"
		Expect(s.there().kubectl(read)).To(And(HavePrefix("kubernetes.io/dockerconfigjson"), Equal(s.kubectl(read))))
	})
})
