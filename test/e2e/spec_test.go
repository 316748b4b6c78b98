package e2e

import (
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/test/kit"
)

// fieldEnv gives the container each field of the downward API, as $F0, $F1 and so on.
func fieldEnv(paths ...string) change {
	return func(p *corev1.Pod) {
		for i, path := range paths {
			from := &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}
			p.Spec.Containers[0].Env = append(p.Spec.Containers[0].Env, corev1.EnvVar{Name: fmt.Sprint("F", i), ValueFrom: from})
		}
	}
}

var _ = Describe("A container", func() {
	Prints("gets its arguments, variables and working directory", `echo "$0" "$B" "$PWD"`, "a-b a-b /tmp",
		container(`args: ["$(B)"], workingDir: /tmp, env: [{name: A, value: a}, {name: B, value: "$(A)-b"}]`))
	Prints("has its pod's name as hostname", "hostname", "p")
	Prints("takes a hostname and subdomain", "hostname; hostname -f", "h\nh.sub.NS.svc.cluster.local", spec("hostname: h, subdomain: sub"))
	Prints("takes its full name as hostname", "hostname", "p.s.NS.svc.cluster.local", spec("subdomain: s, setHostnameAsFQDN: true"))
	Prints("gets host aliases", "grep alias.test /etc/hosts", "192.0.2.7\talias.test", spec("hostAliases: [{ip: 192.0.2.7, hostnames: [alias.test]}]"))
	Prints("gets its own DNS settings", "sort /etc/resolv.conf", "nameserver 192.0.2.53\noptions ndots:2\nsearch a.test",
		spec(`dnsPolicy: None, dnsConfig: {nameservers: [192.0.2.53], searches: [a.test], options: [{name: ndots, value: "2"}]}`))
	Prints("searches its namespace in DNS", "awk '/^search/ {print $2, $3}' /etc/resolv.conf", "NS.svc.cluster.local svc.cluster.local")
	Prints("runs as its user and groups", "id -u; id -G; stat -c %g /v", "1000\n2000 3000 4000\n3000", mount("emptyDir: {}"),
		spec("securityContext: {runAsUser: 1000, runAsGroup: 2000, fsGroup: 3000, supplementalGroups: [4000]}"))
	Prints("is confined by its security context", "touch /f 2>&1; awk '/^(CapEff|NoNewPrivs|Seccomp):/ {print $2}' /proc/self/status",
		lines("touch: /f: Read-only file system", "0000000000000000", "1", "2"),
		container("securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}"))
	Prints("gets safe sysctls", "cat /proc/sys/kernel/shm_rmid_forced", "1", spec(`securityContext: {sysctls: [{name: kernel.shm_rmid_forced, value: "1"}]}`))
	Prints("is held to its memory limit", "cat /sys/fs/cgroup/memory.max 2>/dev/null || cat /sys/fs/cgroup/memory/memory.limit_in_bytes", "67108864",
		container("resources: {limits: {memory: 64Mi}}"))
	Prints("runs after its init containers, in order", "cat /v/f", "one\ntwo", mount("emptyDir: {}"),
		initContainer("one", "echo one >/v/f", ""), initContainer("two", "echo two >>/v/f", ""))
	Prints("reaches a sidecar, which ends with it", "wget -qO- http://127.0.0.1:8080", "p",
		initContainer("sidecar", serve, "restartPolicy: Always, startupProbe: {tcpSocket: {port: 8080}, periodSeconds: 1, failureThreshold: 60}"))
	Prints("shares a process namespace", "until pidof httpd >/dev/null; do sleep 0.2; done; echo seen", "seen",
		spec("shareProcessNamespace: true"), initContainer("sidecar", serve, "restartPolicy: Always"))
	Same("has its post-start hook run", "hook", func(s scope) string {
		s.start("p", container(`lifecycle: {postStart: {exec: {command: [sh, -c, "echo hook >/tmp/f"]}}}`))
		return s.next("p", "cat /tmp/f", "")
	})
	Prints("gets a volume in memory", "df -k /v | awk 'NR == 2 {print $1, $2}'", "tmpfs 8192", mount("emptyDir: {medium: Memory, sizeLimit: 8Mi}"))
	Prints("mounts a subpath by its pod's identity", "echo x >/sub/f; cd /v; ls */f", "NS/f", fieldEnv("metadata.namespace"), mount("emptyDir: {}"),
		container(`volumeMounts: [{name: v, mountPath: /v}, {name: v, mountPath: /sub, subPathExpr: "$(F0)"}]`))

	Describe("asking the downward API", func() {
		Prints("gets labels and annotations by key", "echo $F0 $F1 [$F2]", "p note []", meta("annotations: {a: note}"),
			fieldEnv("metadata.labels['app']", "metadata.annotations['a']", "metadata.labels['peerlet.dev/peering']"))
		Prints("gets all labels, and none of ours", "cat /v/labels", lines(`app="p"`, `tier="x"`), meta("labels: {tier: x}"),
			mount("downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}"))
		// A kubelet adds two annotations about where it learnt of the pod.
		Prints("gets all annotations, and none of ours", "grep -v ^kubernetes.io/config /v/all", `a="two\nlines"`, meta(`annotations: {a: "two\nlines"}`),
			mount("downwardAPI: {items: [{path: all, fieldRef: {fieldPath: metadata.annotations}}]}"))
		Prints("gets its resources", "echo $CPU; cat /v/memory", "20\n64", mount("downwardAPI: {items: [{path: memory, resourceFieldRef: {containerName: main, resource: limits.memory, divisor: 1Mi}}]}"),
			container("resources: {requests: {cpu: 20m}, limits: {memory: 64Mi}}, env: [{name: CPU, valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: 1m}}}]"))
		Prints("gets the address that it has", `ip -o -4 address | grep -c " $F0/"`, "1", fieldEnv("status.podIP"))

		Same("gets home's identity in a renamed namespace", "p NS NODE robot UID IP\nNS UID NS", func(s scope) string {
			s.takeName()
			s.kubectl("create serviceaccount robot")
			out := s.run("p", "echo $F0 $F1 $F2 $F3 $F4 $F5; echo $(cat /v/ns) $(cat /v/uid) $(cat "+account+"/namespace)", spec("serviceAccountName: robot"),
				fieldEnv("metadata.name", "metadata.namespace", "spec.nodeName", "spec.serviceAccountName", "metadata.uid", "status.hostIP"),
				mount("downwardAPI: {items: [{path: ns, fieldRef: {fieldPath: metadata.namespace}}, {path: uid, fieldRef: {fieldPath: metadata.uid}}]}"))
			pod := kit.Must(s.get("p"))
			return strings.NewReplacer(string(pod.UID), "UID", pod.Status.HostIP, "IP").Replace(out)
		})
	})

	Same("runs with scheduling fields that only home understands", "ran", func(s scope) string {
		home.kubectl("create priorityclass " + s.namespace + " --value 10 --preemption-policy Never")
		DeferCleanup(home.kubectl, "delete priorityclass "+s.namespace)
		Eventually(s.rehearse).WithArguments(spec("priorityClassName: " + s.namespace)).ShouldNot(BeNil())
		return s.run("p", "echo ran", spec("priorityClassName: "+s.namespace+`,
			affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [`+s.node+`]}]}]}}}`))
	})
	Same("runs when bound by a scheduler that only home has", "ran", func(s scope) string {
		return s.run("p", "echo ran", spec("schedulerName: only-at-home"), bound)
	})
	// A kubelet cannot run much longer ones: it names a folder after both.
	Same("runs under very long names", "63", func(s scope) string {
		long := home.newNamespace(metav1.ObjectMeta{Name: (s.namespace + strings.Repeat("x", 63))[:63]})
		long.node = s.node
		long.takeName()
		return long.run(strings.Repeat("n", 150), "echo ${#HOSTNAME}", meta("labels: {app: long}"))
	})
})
