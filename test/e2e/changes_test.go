package e2e

import (
	"fmt"
	"path"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"peerlet.dev/peerlet/test/kit"
)

var _ = Describe("A running pod", func() {
	Same("sees labels come and go", `tier="new"`, func(s scope) string {
		s.start("p", mount("downwardAPI: {items: [{path: f, fieldRef: {fieldPath: metadata.labels}}]}"))
		s.kubectl("label pod p app- tier=new")
		return s.next("p", "cat /v/f", `app="p"`)
	})
	Same("sees an annotation change", "new", func(s scope) string {
		s.start("p", meta("annotations: {a: old}"), mount(`downwardAPI: {items: [{path: f, fieldRef: {fieldPath: "metadata.annotations['a']"}}]}`))
		s.kubectl("annotate --overwrite pod p a=new")
		return s.next("p", "cat /v/f", "old")
	})
	Same("restarts only the container whose image changes", "busybox:1.37 1 0", func(s scope) string {
		s.start("p", secondContainer(idle))
		s.kubectl("set image pod/p main=busybox:1.37")
		c := s.await("p", `main:Running\+restarted`).Status.ContainerStatuses
		return fmt.Sprintf("%s %d %d", path.Base(c[0].Image), c[0].RestartCount, c[1].RestartCount)
	})
	Same("fails at a deadline that is set later", "Failed DeadlineExceeded", func(s scope) string {
		s.start("p")
		s.kubectl("patch pod p --patch", "spec: {activeDeadlineSeconds: 1}")
		status := s.await("p", "^Failed").Status
		return fmt.Sprint(status.Phase, " ", status.Reason)
	})
	Same("is resized in place", "134217728 Running"+up+"main:Running", func(s scope) string {
		s.start("p", container("resources: {requests: {cpu: 10m, memory: 32Mi}, limits: {memory: 64Mi}}"))
		s.kubectl("patch pod p --subresource resize --patch", "spec: {containers: [{name: main, resources: {requests: {cpu: 20m}, limits: {memory: 128Mi}}}]}")
		limit := s.next("p", "cat /sys/fs/cgroup/memory.max 2>/dev/null || cat /sys/fs/cgroup/memory/memory.limit_in_bytes", "67108864")
		Eventually(s.polling("get pod p --output", "jsonpath={.status.observedGeneration} {.status.containerStatuses[0].resources.requests.cpu}")).
			WithPolling(slowPoll).Should(Equal("2 20m"))
		return limit + " " + summary(s.await("p", "Containers=True PodScheduled"))
	})
	Same("says that a resize does not fit", "Infeasible", func(s scope) string {
		s.start("p", container("resources: {requests: {cpu: 10m}}"))
		s.kubectl("patch pod p --subresource resize --patch", "spec: {containers: [{name: main, resources: {requests: {cpu: 5000}}}]}")
		s.await("p", "PodResizePending=True")
		return s.kubectl("get pod p --output", `jsonpath={.status.conditions[?(@.type=="PodResizePending")].reason}`)
	})
	Same("takes two quick debug containers that see its processes", "one main\ntwo main", func(s scope) string {
		s.start("p", container("env: [{name: WHO, value: main}]"))
		for _, name := range []string{"one", "two"} {
			s.kubectl("debug p --target main --profile baseline --image "+kit.Image+" --container "+name+" -- sh -c",
				"echo "+name+` $(tr '\0' '\n' </proc/1/environ | sed -n s/^WHO=//p)`)
		}
		s.await("p", "one:Completed/0 two:Completed/0")
		return lines(s.log("p", "one"), s.log("p", "two"))
	})
	Same("is Ready only while its readiness gate is", "Running ContainersReady=True Initialized=True PodReadyToStartContainers=True PodScheduled=True "+
		"Ready=False peerlet.test/gate=False main:Running", func(s scope) string {
		gate := func(status string) {
			s.kubectl("patch pod p --subresource status --patch", `status: {conditions: [{type: peerlet.test/gate, status: "`+status+`"}]}`)
		}
		s.submit("p", spec("readinessGates: [{conditionType: peerlet.test/gate}]"))
		s.await("p", "ContainersReady=True.* Ready=False")
		gate("True")
		s.await("p", " Ready=True peerlet.test/gate=True")
		gate("False")
		return summary(s.await("p", " Ready=False"))
	})
	Same("is Ready again after the node controller has said otherwise", "Running"+up+"main:Running", func(s scope) string {
		s.start("p")
		s.kubectl("patch pod p --subresource status --patch", `status: {conditions: [{type: Ready, status: "False"}]}`)
		return summary(s.await("p", " Ready=True"))
	})
})
