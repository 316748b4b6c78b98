package e2e

import (
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/test/kit"
)

const (
	up      = " ContainersReady=True Initialized=True PodReadyToStartContainers=True PodScheduled=True Ready=True "
	unready = " ContainersReady=False Initialized=True PodReadyToStartContainers=True PodScheduled=True Ready=False "
	over    = " ContainersReady=False Initialized=True PodReadyToStartContainers=False PodScheduled=True Ready=False "
)

var _ = Describe("A pod's status", func() {
	DescribeTable("settles", Label("differential"), func(want string, changes ...change) {
		compare(want, func(s scope) string {
			s.submit("p", changes...)
			return summary(s.await("p", `^\Q`+want+`\E$`))
		})
	},
		Entry("while it runs", "Running"+up+"main:Running second:Running", secondContainer(idle)),
		Entry("on success", "Succeeded"+over+"main:Completed/0", kit.Once, script("true")),
		Entry("on failure, with the termination message", "Failed"+over+"main:Error/7why", kit.Once, script("printf why >/dev/termination-log; exit 7")),
		Entry("with the log as message", "Failed"+over+"main:Error/1last words\n", kit.Once, script("echo last words; exit 1"),
			container("terminationMessagePolicy: FallbackToLogsOnError")),
		Entry("after a retry on failure", "Succeeded"+over+"main:Completed/0+restarted", spec("restartPolicy: OnFailure"), mount("emptyDir: {}"), script("! mkdir /v/tried")),
		Entry("in a crash loop", "Running"+unready+"main:CrashLoopBackOff+restarted", script("exit 1")),
		Entry("when an init container fails",
			"Failed ContainersReady=False Initialized=False PodReadyToStartContainers=False PodScheduled=True Ready=False init:Error/3 main:PodInitializing",
			kit.Once, initContainer("init", "exit 3", "")),
		Entry("when the image is missing", "Pending"+unready+"main:ErrImageNeverPull", container("image: absent.invalid/image, imagePullPolicy: Never")),
		Entry("when root is forbidden", "Pending"+unready+"main:CreateContainerConfigError", spec("securityContext: {runAsNonRoot: true}")),
		Entry("after a failed liveness probe", "Running"+up+"main:Running+restarted", mount("emptyDir: {}"), script("mkdir /v/first || touch /v/alive; "+idle),
			container("livenessProbe: {exec: {command: [cat, /v/alive]}, periodSeconds: 1, timeoutSeconds: 30}")),
	)

	Same("follows a readiness probe", lines("Running"+up+"main:Running", "Running"+unready+"main:Running"), func(s scope) string {
		ready := s.start("p", script(serve), container("ports: [{name: web, containerPort: 8080}], readinessProbe: {httpGet: {port: web, path: /index.html}, periodSeconds: 1}"))
		kit.Must(s.sh("p", "rm /tmp/index.html"))
		return lines(summary(ready), summary(s.await("p", " Ready=False")))
	})
	Same("has the class, times and IDs that tools read", "Guaranteed true true true 1", func(s scope) string {
		status := s.start("p", container("resources: {limits: {cpu: 200m, memory: 64Mi}}")).Status
		c := status.ContainerStatuses[0]
		return fmt.Sprint(status.QOSClass, " ", status.StartTime != nil, c.ContainerID != "" && c.ImageID != "", *c.Started, status.ObservedGeneration)
	})
	Same("completes an indexed Job", "0-2 3", func(s scope) string {
		s.job("completions: 3, parallelism: 3, completionMode: Indexed, backoffLimit: 0", script(`[ $HOSTNAME = work-$JOB_COMPLETION_INDEX ]`))
		s.kubectl("wait job/work --for condition=Complete --timeout 2m")
		return s.kubectl("get job work --output", "jsonpath={.status.completedIndexes} {.status.succeeded}")
	})
	Same("fails a Job by its exit code", "PodFailurePolicy 1", func(s scope) string {
		s.job("podFailurePolicy: {rules: [{action: FailJob, onExitCodes: {operator: In, values: [42]}}]}", script("exit 42"))
		s.kubectl("wait job/work --for condition=Failed --timeout 2m")
		return s.kubectl("get job work --output", "jsonpath={.status.conditions[0].reason} {.status.failed}")
	})
})

var _ = Describe("Deleting a pod", func() {
	remove := func(s scope, seconds int64) {
		s.awaitLog("up")
		Expect(s.pods().Delete(ctx, "p", metav1.DeleteOptions{GracePeriodSeconds: &seconds})).To(Succeed())
	}

	Same("runs the pre-stop hook, then signals, and waits for the container", "up\nhook\nTERM", func(s scope) string {
		s.start("p", trapping("echo TERM; until [ -e /tmp/end ]; do sleep 1; done; exit"),
			container(`lifecycle: {preStop: {exec: {command: [sh, -c, "echo hook >/proc/1/fd/1"]}}}`))
		remove(s, 3600)
		log := s.awaitLog("TERM")
		s.end("p")
		s.awaitGone("p")
		return log
	})
	Same("waits for the request's grace period, not the spec's", "true", func(s scope) string {
		s.start("p", trapping("echo TERM"), spec("terminationGracePeriodSeconds: 1"))
		s.awaitLog("up")
		asked := time.Now()
		remove(s, 10)
		s.awaitGone("p")
		return fmt.Sprint(time.Since(asked) > 9*time.Second)
	})
	Same("leaves the exit code for a finalizer to read", "Failed"+over+"main:Error/5", func(s scope) string {
		s.start("p", trapping("exit 5"), meta("finalizers: [peerlet.test/hold]"))
		DeferCleanup(s.kubectl, "patch pod p --patch", "metadata: {finalizers: null}")
		remove(s, 3600)
		return summary(s.await("p", "^Failed.*Containers=False"))
	})
	Same("by force lets a namesake start afresh", "new", func(s scope) string {
		s.start("p", trapping("echo TERM"), spec("terminationGracePeriodSeconds: 3600"))
		remove(s, 0)
		return s.run("p", "echo new")
	})
})
