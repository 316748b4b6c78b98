package podreflector

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/test/kit"
)

const modelNode = "peer"

var (
	modelKey    = types.NamespacedName{Namespace: "team", Name: "web-0"}
	modelOrigin = remote.Origin{HomeID: "home", Peering: modelNode}
	stranger    = remote.Origin{HomeID: "another", Peering: "other"}
	stepNames   = map[step]string{
		rest: "rest", checkHome: "checkHome", checkRemote: "checkRemote", checkPast: "checkPast", collect: "collect",
		create: "create", mirror: "mirror", stop: "stop", fail: "fail", release: "release",
	}
)

var _ = DescribeTable("Decisions keep rules 1 to 4 in random histories, and converge once the faults stop",
	func(policy corev1.RestartPolicy, unused ...step) {
		decided := map[step]int{}
		for seed := range kit.Must(strconv.ParseUint(cmp.Or(os.Getenv("HISTORIES"), "1000"), 10, 64)) {
			w := &world{
				seed: seed, random: rand.New(rand.NewPCG(seed, 0)), policy: policy, lives: map[types.UID]*life{}, decided: decided,
				reflector: &Reflector{Config: Config{Node: modelNode, Remote: &remote.Cluster{Origin: modelOrigin}}},
			}
			w.play(300)
		}
		for _, step := range unused {
			Expect(decided).NotTo(HaveKey(step))
		}
		Expect(decided).To(HaveLen(len(stepNames)-len(unused)), "the histories should reach every other step")
	},
	Entry("for pods that run to completion", corev1.RestartPolicyNever),
	Entry("for pods that restart", corev1.RestartPolicyAlways, checkPast),
)

// Random histories take some 20,000 tries to come here.
var _ = DescribeTable("A deleted pod whose copy the watch saw go",
	func(tries int, want step) {
		home := kit.Pod(modelKey.Namespace, modelKey.Name, modelNode, func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) })
		Expect(decide(facts{home: home, trace: trace{last: &corev1.Pod{}, gone: true, tries: tries}})).To(Equal(want))
	},
	Entry("is let go without a read", 0, release),
	Entry("waits for a read if a create has failed, since that may have made another copy", 1, checkRemote),
)

// life is the truth about a home pod, which the process cannot see.
type life struct {
	copies int
	// done is whether a copy finished its work, and spoiled whether a copy was taken away or its exit code was not 0.
	done, spoiled bool
	// mayFail is whether the remote had forgotten, when asked, if a create landed.
	mayFail bool
	// seenDone is whether the present process has watched the work finish, between two reconciles.
	seenDone bool
}

type world struct {
	seed         uint64
	random       *rand.Rand
	policy       corev1.RestartPolicy
	reflector    *Reflector
	home, remote server
	process      *process
	faultRate    float64
	lives        map[types.UID]*life
	decided      map[step]int
	story        []string
}

// move is something that can happen next. The calm ones go on after the faults have stopped.
type move struct {
	name   string
	weight int
	calm   bool
	can    func() bool
	do     func()
}

func (w *world) moves() []move {
	home, far := &w.home, &w.remote
	always := func() bool { return true }
	atHome := func() bool { return home.pod != nil }
	copied := func() bool { return far.pod != nil && remote.NodeOf(far.pod) == modelNode }
	alive := func() bool { return copied() && !remote.Ended(far.pod) }
	undisturbed := func() bool { return alive() && far.pod.DeletionTimestamp == nil }
	working := func() bool {
		return undisturbed() && far.pod.Status.Phase == corev1.PodRunning && w.policy != corev1.RestartPolicyAlways
	}
	copyLife := func() *life { return w.lives[remote.HomeUID(far.pod)] }
	exit := func(code int32) { far.store(far.pod, func(pod *corev1.Pod) { kit.Exit(pod, code) }) }
	return []move{
		{"the reconciler goes on", 60, true, func() bool { return w.process.queued || w.process.busy }, func() { w.process.resume() }},
		{"the home cache advances", 12, true, func() bool { return w.process.homes.behind() }, func() { w.process.homes.advance() }},
		{"the remote cache advances", 12, true, func() bool { return w.process.twins.behind() }, func() { w.process.twins.advance() }},
		{"the copy starts", 8, true, func() bool { return undisturbed() && far.pod.Status.Phase == corev1.PodPending }, func() { far.store(far.pod, kit.Run) }},
		{"the copy exits 0 on SIGTERM", 6, true, func() bool { return alive() && !undisturbed() }, func() { exit(0) }},
		{"the kubelet removes the copy", 6, true, func() bool { return copied() && !alive() && far.pod.DeletionTimestamp != nil }, func() { far.delete(0) }},
		{"the stranger leaves", 2, true, func() bool { return far.pod != nil && !copied() }, func() { far.delete(0) }},
		{"the finalizer goes", 3, true, func() bool { return atHome() && remote.Ended(home.pod) && len(home.pod.Finalizers) > 0 }, func() {
			home.store(home.pod, func(pod *corev1.Pod) { pod.Finalizers = nil })
		}},

		{"the user creates a pod", 10, false, func() bool { return !atHome() }, w.createAtHome},
		{"the user deletes it", 1, false, atHome, func() { home.delete([]int64{30, 30, 5, 0}[w.random.IntN(4)]) }},
		{"something else fails it", 1, false, func() bool { return atHome() && !remote.Ended(home.pod) && w.random.IntN(4) == 0 }, func() {
			home.store(home.pod, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed })
		}},
		{"the node controller unreadies it", 1, false, func() bool { return atHome() && holds(home.pod, corev1.PodReady) }, func() {
			home.store(home.pod, func(pod *corev1.Pod) { condition(pod, corev1.PodReady).Status = corev1.ConditionFalse })
		}},
		{"the work is done", 3, false, working, func() { copyLife().done = true; exit(0) }},
		{"the work fails", 1, false, working, func() { copyLife().spoiled = true; exit(1) }},
		{"the lender deletes the copy", 2, false, copied, func() { copyLife().spoiled = true; far.delete(30 * w.random.Int64N(2)) }},
		{"the lender's kubelet evicts the copy", 1, false, undisturbed, func() {
			copyLife().spoiled = true
			far.store(far.pod, func(pod *corev1.Pod) {
				kit.Exit(pod, 0)
				pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue})
			})
		}},
		{"a stranger takes the name", 1, false, func() bool { return far.pod == nil }, func() {
			far.store(w.newPod(), kit.Run, func(pod *corev1.Pod) {
				pod.Labels = stranger.Labels(modelKey.Namespace)
				pod.Annotations = map[string]string{v1alpha1.AnnotationHomeUID: "theirs", v1alpha1.AnnotationNode: "other"}
			})
		}},
		{"home forgets its history", 1, false, always, func() { home.compacted = len(home.log) }},
		{"the remote forgets its history", 1, false, always, func() { far.compacted = len(far.log) }},
		{"the process crashes", 1, false, always, func() {
			w.process.kill()
			for _, l := range w.lives {
				l.seenDone = false
			}
			w.process = w.start()
		}},
	}
}

// play makes that many moves, and then calm ones until none is left.
func (w *world) play(length int) {
	w.process, w.faultRate = w.start(), w.random.Float64()/3
	defer func() { w.process.kill() }()
	moves := w.moves()
	// Each history has its own habits: rare faults need, say, a cache that is far behind and no crash for a while.
	for i := range moves[1:] {
		moves[i+1].weight *= []int{0, 1, 1, 4}[w.random.IntN(4)]
	}
	for range length {
		w.pick(moves)
	}
	w.story, w.faultRate, moves = append(w.story, "the faults stop"), 0, nil
	for _, m := range w.moves() {
		if m.calm {
			moves = append(moves, m)
		}
	}
	for turn := 0; w.pick(moves); turn++ {
		w.require(turn < 5000, "the writes come to an end")
	}
	w.judgeOutcome()
}

func (w *world) pick(moves []move) bool {
	var chosen *move
	total := 0
	for i := range moves {
		if m := &moves[i]; m.weight > 0 && m.can() {
			if total += m.weight; w.random.IntN(total) < m.weight {
				chosen = m
			}
		}
	}
	if chosen != nil {
		w.story = append(w.story, chosen.name)
		chosen.do()
	}
	return chosen != nil
}

func (w *world) unlucky() bool {
	unlucky := w.random.Float64() < w.faultRate
	if unlucky {
		w.story = append(w.story, "a request or its reply fails")
	}
	return unlucky
}

func (w *world) newPod() *corev1.Pod {
	return kit.Pod(modelKey.Namespace, modelKey.Name, "", func(pod *corev1.Pod) {
		pod.UID, pod.Spec.RestartPolicy, pod.Status.Phase = types.UID(strconv.Itoa(len(w.story))), w.policy, corev1.PodPending
	})
}

func (w *world) createAtHome() {
	pod := w.newPod()
	if w.random.IntN(2) == 0 {
		pod.Finalizers = []string{"example.com/accounting"}
	}
	if len(w.home.log) > 0 && w.random.IntN(2) == 0 {
		pod.Annotations = w.home.log[len(w.home.log)-1].pod.Annotations // a copied manifest
	}
	w.lives[pod.UID] = &life{}
	w.home.store(pod)
}

func (w *world) require(kept bool, rule string) {
	if !kept {
		Fail(fmt.Sprintf("Seed %d breaks %q:\n%s", w.seed, rule, strings.Join(w.story, "\n")), 1)
	}
}

func (w *world) hasCopy() bool {
	return w.remote.pod != nil && w.home.has(remote.HomeUID(w.remote.pod))
}

// The judges are called just before a write of the process lands.

func (w *world) judgeCreate(of *corev1.Pod) {
	l := w.lives[of.UID]
	l.copies++
	w.require(l.copies == 1 || w.policy == corev1.RestartPolicyAlways, "1: a pod runs at most once")
	w.require(!w.home.has(of.UID) || w.home.pod.Status.StartTime == nil, "1: an accepted pod is not created again")
	w.require(of.DeletionTimestamp == nil && !remote.Ended(of), "1: a pod that is known to be over does not start")
}

func (w *world) judgeStatus(next *corev1.Pod) {
	old, l := w.home.pod, w.lives[next.UID]
	deleting := old.DeletionTimestamp != nil
	w.require(next.Status.StartTime == nil || l.copies > 0, "4: a status comes from the pod's own copy")
	w.require(next.Status.Reason != reasonWaiting || next.Status.Message == old.Status.Message || !strings.HasPrefix(next.Annotations[v1alpha1.AnnotationAttempt], string(next.UID)+"/"),
		"3: a refused pod keeps no mark, which could outlast the history that clears it")
	switch {
	case remote.Ended(old):
		w.require(next.Status.Phase == old.Status.Phase, "1: a terminal phase is final")
	case next.Status.Phase == corev1.PodSucceeded:
		w.require(l.done || deleting, "1: unfinished work does not succeed")
	case next.Status.Phase == corev1.PodFailed:
		w.require(l.spoiled || l.mayFail || deleting, "3: a passing error fails no pod")
		w.require(l.copies > 1 || !w.hasCopy() || remote.Ended(w.remote.pod), "2: a pod does not fail while its copy runs")
		w.require(deleting || holds(next, corev1.DisruptionTarget) || slices.ContainsFunc(next.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
			return c.State.Terminated.ExitCode == 1
		}), "1: a lost pod fails with DisruptionTarget")
		w.require(!l.seenDone, "1: work that was seen to finish does not fail")
	}
}

func (w *world) judgeStop(seconds int64) {
	w.require(remote.NodeOf(w.remote.pod) == modelNode, "4: only ours is touched")
	w.require(!w.hasCopy() || w.home.pod.DeletionTimestamp != nil || remote.Ended(w.home.pod), "2: a wanted copy is not deleted")
	w.require(seconds > 0, "2: a copy goes only once it has stopped")
}

func (w *world) judgeRelease() {
	w.require(w.home.pod.DeletionTimestamp != nil, "2: only a deleted pod is let go")
	w.require(!w.hasCopy(), "2: a home pod goes only after its copy")
	w.require(len(w.home.pod.Finalizers) == 0 || remote.Ended(w.home.pod), "2: a finalizer sees a terminal phase")
}

func (w *world) judgeOutcome() {
	home, twin := w.home.pod, w.remote.pod
	w.require(twin == nil || w.hasCopy(), "no copy is left behind")
	if home == nil {
		return
	}
	running := twin != nil && twin.Status.Phase == corev1.PodRunning
	w.require(home.DeletionTimestamp == nil, "a deleted pod goes")
	w.require(remote.Ended(home) != running, "a pod has ended, or else its copy runs")
	w.require(!running || home.Status.Phase == corev1.PodRunning && holds(home, corev1.PodReady), "a running copy shows at home")
}
