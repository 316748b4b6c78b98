package podreflector

import (
	"cmp"
	"errors"
	"iter"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
)

// This file models one pod name in two API servers, and a process between them. The decisions are the real ones; the
// requests around them follow job.run.

var (
	errRefused = errors.New("refused")
	errSilent  = errors.New("no answer")
)

type revision struct {
	pod     *corev1.Pod
	removed bool
}

// server numbers its revisions from 1, and cannot replay the first `compacted` of them.
type server struct {
	pod       *corev1.Pod
	log       []revision
	compacted int
}

func revisionOf(pod *corev1.Pod) int {
	number, _ := strconv.Atoi(pod.ResourceVersion)
	return number
}

func (s *server) store(pod *corev1.Pod, changes ...func(*corev1.Pod)) *corev1.Pod {
	pod = pod.DeepCopy()
	for _, change := range changes {
		change(pod)
	}
	pod.ResourceVersion = strconv.Itoa(len(s.log) + 1)
	removed := pod.DeletionTimestamp != nil && *pod.DeletionGracePeriodSeconds == 0 && len(pod.Finalizers) == 0
	if s.pod, s.log = pod, append(s.log, revision{pod, removed}); removed {
		s.pod = nil
	}
	return pod
}

func (s *server) delete(seconds int64) *corev1.Pod {
	if remote.Ended(s.pod) {
		seconds = 0
	}
	if s.pod.DeletionTimestamp != nil && *s.pod.DeletionGracePeriodSeconds <= seconds {
		return s.pod
	}
	return s.store(s.pod, func(pod *corev1.Pod) {
		pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.Now()), &seconds
	})
}

func (s *server) has(uid types.UID) bool { return s.pod != nil && s.pod.UID == uid }

// lagging is a cache of a server, which takes replies ahead of its watch as live.Cache does.
type lagging struct {
	of      *server
	pod     *corev1.Pod
	reached int
	changed func(old, current *corev1.Pod)
}

func (c *lagging) commit(pod *corev1.Pod) {
	if pod != nil && pod.Labels[v1alpha1.LabelOrigin] == stranger.ID() {
		pod = nil // the watch has a selector
	}
	if old := c.pod; old != pod {
		c.pod = pod
		c.changed(old, pod)
	}
}

func (c *lagging) put(pod *corev1.Pod) {
	if revisionOf(pod) > c.reached && (c.pod == nil || revisionOf(pod) > revisionOf(c.pod)) {
		c.commit(pod)
	}
}

func (c *lagging) behind() bool { return c.reached < len(c.of.log) }

func (c *lagging) advance() {
	if c.reached < c.of.compacted {
		c.list()
		return
	}
	next := c.of.log[c.reached]
	c.put(next.pod)
	if c.reached++; next.removed && c.pod == next.pod {
		c.commit(nil)
	}
}

func (c *lagging) list() {
	c.reached = len(c.of.log)
	c.commit(c.of.pod)
}

// process is all that a crash loses.
type process struct {
	*world
	homes, twins lagging
	traces       map[types.UID]trace
	queued, busy bool
	// resume runs the reconciler up to its next request or reply, where it calls pause.
	resume func() (struct{}, bool)
	pause  func(struct{}) bool
	kill   func()
}

func (w *world) start() *process {
	p := &process{world: w, traces: map[types.UID]trace{}}
	p.homes = lagging{of: &w.home, changed: func(old, current *corev1.Pod) {
		if p.queued = true; old != nil && (current == nil || old.UID != current.UID) {
			delete(p.traces, old.UID)
		}
	}}
	p.twins = lagging{of: &w.remote, changed: func(old, current *corev1.Pod) {
		twin := live.Either(old, current)
		uid := remote.HomeUID(twin)
		if twin.Status.Phase == corev1.PodSucceeded && twin.DeletionTimestamp == nil && p.lives[uid].done && !p.busy {
			p.lives[uid].seenDone = true
		}
		p.queued = true
		p.note(uid, func(t trace) trace { return t.saw(twin, current == nil) })
	}}
	p.homes.list()
	p.twins.list()
	p.resume, p.kill = iter.Pull(func(pause func(struct{}) bool) {
		for p.pause = pause; pause(struct{}{}); p.busy = false {
			p.queued, p.busy = false, true
			if p.reconcile() != nil {
				p.queued = true
			}
		}
	})
	return p
}

func (p *process) note(uid types.UID, change func(trace) trace) {
	if p.homes.pod != nil && p.homes.pod.UID == uid {
		p.traces[uid] = change(p.traces[uid])
	}
}

// request lets the world move on before and after the server acts, and loses the request or its reply by chance.
func (p *process) request(act func() error) error {
	if !p.pause(struct{}{}) || p.unlucky() {
		return errSilent
	}
	if p.unlucky() {
		return errRefused
	}
	err := act()
	if !p.pause(struct{}{}) || p.unlucky() {
		return errSilent
	}
	return err
}

func (p *process) reconcile() (err error) {
	j := &job{Reflector: p.reflector, key: modelKey, facts: facts{home: p.homes.pod}}
	if j.setTwin(p.twins.pod); j.home != nil {
		j.trace = p.traces[j.home.UID]
	}
	for turn := 0; err == nil; turn++ {
		p.require(turn < 10, "a reconcile ends")
		next := decide(j.facts)
		p.decided[next]++
		p.story = append(p.story, "decided "+stepNames[next])
		switch next {
		case rest:
			return nil
		case checkHome:
			err = p.request(func() error {
				if j.homeChecked = true; p.home.has(remote.HomeUID(j.twin)) {
					j.home, j.twin = nil, nil
				}
				return nil
			})
		case checkRemote:
			err = p.checkRemote(j)
		case checkPast:
			err = p.checkPast(j)
		case collect:
			return p.deleteTwin(j, corev1.DefaultTerminationGracePeriodSeconds)
		case create:
			if err = p.create(j); err != nil {
				p.note(j.home.UID, func(t trace) trace { t.tries++; return t })
			}
			return err
		case mirror:
			return p.mirror(j)
		case stop:
			return p.deleteTwin(j, grace(j.home))
		case fail:
			return p.write(j, ended(j.home, j.last, view{}))
		case release:
			return p.release(j)
		}
	}
	return err
}

func (p *process) checkRemote(j *job) error {
	var found *corev1.Pod
	err := p.request(func() error { found = p.remote.pod; return nil })
	if j.remoteChecked = true; err == nil && found != nil {
		if j.setTwin(found); j.twin != nil {
			p.remember(found)
		}
	}
	return err
}

func (p *process) remember(twin *corev1.Pod) {
	p.twins.put(twin)
	p.note(remote.HomeUID(twin), func(t trace) trace { t.last = cmp.Or(t.last, twin); return t })
	p.queued = true
}

func (p *process) checkPast(j *job) error {
	return p.request(func() error {
		version, _ := attempt(j.home)
		since, _ := strconv.Atoi(version)
		if j.past = mayHaveLanded; since < p.remote.compacted {
			p.lives[j.home.UID].mayFail = true
			return nil
		}
		for _, r := range p.remote.log[since:] {
			if remote.HomeUID(r.pod) == j.home.UID {
				j.trace = j.saw(r.pod, r.removed)
			}
		}
		if j.last != nil {
			j.remoteChecked = false
		} else {
			j.past = notLanded
		}
		return nil
	})
}

func (p *process) create(j *job) error {
	if j.twin != nil {
		return errors.Join(errRefused, p.write(j, unmarked(waiting(j.home, reasonWaiting, "a namesake is stopping"))))
	}
	if j.home.Spec.RestartPolicy != corev1.RestartPolicyAlways {
		if err := p.update(j, marked(j.home, strconv.Itoa(p.twins.reached), nil)); err != nil {
			return err
		}
	}
	var twin *corev1.Pod
	taken := false
	err := p.request(func() error {
		if taken = p.remote.pod != nil; taken {
			return errRefused
		}
		p.judgeCreate(j.home)
		twin = p.remote.store(p.newPod(), func(pod *corev1.Pod) {
			pod.Spec, pod.Labels = j.home.Spec, modelOrigin.Labels(modelKey.Namespace)
			pod.Annotations = map[string]string{v1alpha1.AnnotationHomeUID: string(j.home.UID), v1alpha1.AnnotationNode: modelNode}
		})
		return nil
	})
	switch {
	case err == nil:
		p.remember(twin)
		return nil
	case errors.Is(err, errSilent):
		return err
	case taken:
		if err := p.checkRemote(j); err != nil {
			return err
		} else if j.own() != nil {
			return p.mirror(j)
		}
	}
	return errors.Join(err, p.write(j, unmarked(waiting(j.home, reasonWaiting, err.Error()))))
}

func (p *process) mirror(j *job) error {
	state := j.twin
	if j.last != nil && remote.Ended(j.last) {
		state = j.last
	}
	return p.write(j, mirrored(j.home, state, view{}))
}

func (p *process) deleteTwin(j *job, seconds int64) error {
	var twin *corev1.Pod
	err := p.request(func() error {
		if p.remote.has(j.twin.UID) {
			p.judgeStop(seconds)
			twin = p.remote.delete(seconds)
		}
		return nil
	})
	if err == nil && twin != nil {
		p.twins.put(twin)
	}
	return err
}

func (p *process) release(j *job) error {
	if len(j.home.Finalizers) > 0 && !remote.Ended(j.home) {
		if err := p.write(j, ended(j.home, j.last, view{})); err != nil {
			return err
		}
	}
	err := p.request(func() error {
		if p.home.has(j.home.UID) {
			p.judgeRelease()
			p.home.delete(0)
		}
		return nil
	})
	if err == nil {
		p.note(j.home.UID, func(t trace) trace { t.released = true; return t })
	}
	return err
}

func (p *process) write(j *job, pod *corev1.Pod) error {
	if equality.Semantic.DeepEqual(&pod.Status, &j.home.Status) && equality.Semantic.DeepEqual(pod.Annotations, j.home.Annotations) {
		return nil
	}
	return p.update(j, pod)
}

func (p *process) update(j *job, pod *corev1.Pod) error {
	err := p.request(func() error {
		if p.home.pod == nil || p.home.pod.ResourceVersion != pod.ResourceVersion {
			return errRefused
		}
		p.judgeStatus(pod)
		pod = p.home.store(pod)
		return nil
	})
	if err == nil {
		j.home = pod
		p.homes.put(pod)
	}
	return err
}
