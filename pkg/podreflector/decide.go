package podreflector

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/remote"
)

// step is the next thing to do about one pod name.
type step int

const (
	rest        step = iota
	checkHome        // read the home pod live
	checkRemote      // read the remote pod live
	checkPast        // ask the remote's history whether a create landed
	collect          // delete a copy whose home pod is gone
	create
	mirror  // send changes to the copy, and bring its status home
	stop    // delete the copy
	fail    // the copy is lost
	release // remove the home pod
)

// past is what the remote's history says of a marked create.
type past int

const (
	unasked past = iota
	notLanded
	mayHaveLanded
)

// trace is what this process has seen of a home pod's copy.
type trace struct {
	// last is its newest state, or the state in which it ended by itself.
	last *corev1.Pod
	// gone is whether the watch saw it deleted.
	gone bool
	// released is whether the home pod has been let go.
	released bool
	// tries counts the failed attempts to create or change it, and the next is not due before retry.
	tries int
	retry time.Time
	// arrived is when the home pod was first seen.
	arrived  time.Time
	handBack handBack
}

// saw returns the trace after a change of the copy, whose state is its last if removed.
func (t trace) saw(state *corev1.Pod, removed bool) trace {
	if t.last == nil || !remote.Ended(t.last) || disrupted(t.last, nil) {
		t.last = state
	}
	// A pod also leaves the watch when it loses our labels.
	t.gone = removed && state.DeletionTimestamp != nil
	return t
}

// facts is all that decides the next step. Until checked, home and twin come from caches, and either may be nil.
type facts struct {
	home *corev1.Pod
	// twin is the remote pod of that name that belongs to this node. It may be the copy of an earlier home pod.
	twin *corev1.Pod
	trace
	homeChecked, remoteChecked bool
	past                       past
}

// own returns the twin if it is the copy of this very home pod.
func (f facts) own() *corev1.Pod {
	if f.twin != nil && f.home != nil && remote.HomeUID(f.twin) == f.home.UID {
		return f.twin
	}
	return nil
}

// decide keeps the promises that a pod runs at most once and goes from home only after its copy has.
func decide(f facts) step {
	home, own := f.home, f.own()
	switch {
	case f.twin != nil && own == nil && f.twin.DeletionTimestamp == nil:
		if !f.homeChecked {
			return checkHome
		}
		return collect
	case home == nil:
		return rest
	case own != nil:
		return decideWithCopy(home, own)
	}

	deleting, known := home.DeletionTimestamp != nil, accepted(home) || f.last != nil
	_, marked := attempt(home)
	switch {
	case remote.Ended(home) && !deleting, f.released:
		return rest
	case !deleting && !known && !marked:
		return create
	case !f.remoteChecked && (!f.gone || f.tries > 0): // a create with no answer may have made a later copy
		return checkRemote
	case deleting:
		return release
	case known, f.past == mayHaveLanded:
		return fail
	case f.past == unasked:
		return checkPast
	}
	return create
}

func decideWithCopy(home, own *corev1.Pod) step {
	// A home pod that something else has failed must not go on running.
	unwanted := home.DeletionTimestamp != nil || remote.Ended(home) && !remote.Ended(own)
	switch {
	case unwanted && (own.DeletionTimestamp == nil || ptr.Deref(own.DeletionGracePeriodSeconds, 0) > grace(home)):
		return stop
	case remote.Ended(home):
		return rest
	}
	return mirror
}

// grace is never zero, which would remove the copy before its containers have stopped.
func grace(home *corev1.Pod) int64 {
	usual := ptr.Deref(home.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	return max(1, ptr.Deref(home.DeletionGracePeriodSeconds, usual))
}

// accepted reports whether the home pod records that it has had a copy.
func accepted(home *corev1.Pod) bool {
	return home.Status.StartTime != nil || holds(home, v1alpha1.PodOffloaded)
}

// attempt returns where the pod's mark points in the remote's history, as resourceVersion/namespace. A mark that came with a copied manifest does not count.
func attempt(home *corev1.Pod) (place string, marked bool) {
	return strings.CutPrefix(home.Annotations[v1alpha1.AnnotationAttempt], string(home.UID)+"/")
}

// disrupted reports whether the remote side has stopped, or is stopping, a copy. The home pod may be nil.
func disrupted(twin, home *corev1.Pod) bool {
	return holds(twin, corev1.DisruptionTarget) || twin.DeletionTimestamp != nil && (home == nil || home.DeletionTimestamp == nil)
}
