package podreflector

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/remote"
)

// These hold digests of the home images and resources that a remote pod last took. The remote's webhooks and limit
// ranges may have changed its own, so comparing with those would never come out equal.
const (
	annotationImages    = v1alpha1.Prefix + "images"
	annotationResources = v1alpha1.Prefix + "resources"
)

// change returns the twin with one kind of change from home, or nil if there is none.
type change func(twin, home *corev1.Pod, to destination) *corev1.Pod

// update sends later changes to the twin. Each kind is a write of its own, so that one refusal holds up no other.
func (j *job) update(ctx context.Context) error {
	offer := j.Home.Offer(j.peering())
	if offer == nil {
		return nil
	}
	to := j.destination(&offer.Spec)
	apply := func(next change, subresource ...string) error {
		changed := next(j.twin, j.home, to)
		if changed == nil {
			return nil
		}
		twin, err := patch(ctx, j.Remote.CoreV1().Pods(j.n.Name), j.twin, changed, subresource...)
		if err == nil {
			j.n.Pods.Put(twin)
			j.twin = twin
		}
		return cluster.IgnoreNotFound(err)
	}
	metadataErr := apply(withMetadata)
	if apierrors.IsConflict(metadataErr) {
		return metadataErr
	}
	resizeErr := apply(withResources, "resize")
	if resizeErr == nil {
		resizeErr = apply(withResourcesRecorded)
	}
	// Debug containers rely on the annotations for the downward API, and on what they refer to.
	debugErr := metadataErr
	if debugErr == nil && withDebugContainers(j.twin, j.home, to) != nil {
		if _, debugErr = j.Dependencies.Prepare(ctx, j.home); debugErr == nil {
			debugErr = apply(withDebugContainers, "ephemeralcontainers")
		}
	}
	return errors.Join(debugErr, resizeErr, apply(withImages), apply(withGates, "status"))
}

func withMetadata(twin, home *corev1.Pod, to destination) *corev1.Pod {
	changed := *twin
	applyMetadata(&changed, home, to)
	// A deadline can only be shortened, and the remote may have set a shorter one.
	if deadline := home.Spec.ActiveDeadlineSeconds; deadline != nil && *deadline < ptr.Deref(twin.Spec.ActiveDeadlineSeconds, *deadline+1) {
		changed.Spec.ActiveDeadlineSeconds = deadline
	} else if maps.Equal(changed.Labels, twin.Labels) && maps.Equal(changed.Annotations, twin.Annotations) {
		return nil
	}
	return &changed
}

func standing(pod *corev1.Pod) []corev1.Container {
	return slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
}

// named returns the pod's init or regular container of that name. A missing one is a blank that changes nothing.
func named(pod *corev1.Pod, name string) *corev1.Container {
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		if i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == name }); i >= 0 {
			return &containers[i]
		}
	}
	return &corev1.Container{}
}

func imagesOf(home *corev1.Pod) string {
	var digests []string
	for _, c := range standing(home) {
		digests = append(digests, remote.Digest(c.Name, c.Image))
	}
	return strings.Join(digests, " ")
}

func withImages(twin, home *corev1.Pod, _ destination) *corev1.Pod {
	had, images := twin.Annotations[annotationImages], imagesOf(home)
	if had == images {
		return nil
	}
	changed := twin.DeepCopy()
	changed.Annotations[annotationImages] = images
	for _, c := range standing(home) {
		if !strings.Contains(had, remote.Digest(c.Name, c.Image)) {
			named(changed, c.Name).Image = c.Image
		}
	}
	return changed
}

func resourcesOf(home *corev1.Pod) string {
	var parts []string
	describe := func(resources *corev1.ResourceRequirements) {
		for _, list := range []corev1.ResourceList{resources.Requests, resources.Limits} {
			parts = append(parts, list.Cpu().String(), list.Memory().String()) // all that can be resized
		}
	}
	for _, c := range standing(home) {
		describe(&c.Resources)
	}
	if home.Spec.Resources != nil {
		describe(home.Spec.Resources)
	}
	return remote.Digest(parts...)
}

func withResources(twin, home *corev1.Pod, _ destination) *corev1.Pod {
	if twin.Annotations[annotationResources] == resourcesOf(home) {
		return nil
	}
	resize := func(into, from *corev1.ResourceRequirements) {
		for _, lists := range [][2]*corev1.ResourceList{{&into.Requests, &from.Requests}, {&into.Limits, &from.Limits}} {
			if *lists[0] == nil {
				*lists[0] = corev1.ResourceList{}
			}
			maps.Copy(*lists[0], *lists[1])
		}
	}
	changed := twin.DeepCopy()
	for _, c := range standing(home) {
		container := named(changed, c.Name)
		resize(&container.Resources, &c.Resources)
		container.ResizePolicy = c.ResizePolicy
	}
	if home.Spec.Resources != nil && changed.Spec.Resources != nil {
		resize(changed.Spec.Resources, home.Spec.Resources)
	}
	return changed
}

// withResourcesRecorded is a write of its own because the resize subresource ignores annotations.
func withResourcesRecorded(twin, home *corev1.Pod, _ destination) *corev1.Pod {
	digest := resourcesOf(home)
	if twin.Annotations[annotationResources] == digest {
		return nil
	}
	changed := twin.DeepCopy()
	changed.Annotations[annotationResources] = digest
	return changed
}

func withDebugContainers(twin, home *corev1.Pod, to destination) *corev1.Pod {
	var added corev1.PodSpec
	for _, c := range home.Spec.EphemeralContainers {
		if !slices.ContainsFunc(twin.Spec.EphemeralContainers, func(have corev1.EphemeralContainer) bool { return have.Name == c.Name }) {
			added.EphemeralContainers = append(added.EphemeralContainers, *c.DeepCopy())
		}
	}
	if added.EphemeralContainers == nil {
		return nil
	}
	translateReferences(&added, home, twin, to)
	changed := twin.DeepCopy()
	changed.Spec.EphemeralContainers = append(changed.Spec.EphemeralContainers, added.EphemeralContainers...)
	return changed
}

// withGates copies the conditions of readiness gates, which home's controllers set.
func withGates(twin, home *corev1.Pod, _ destination) *corev1.Pod {
	if len(home.Spec.ReadinessGates) == 0 {
		return nil
	}
	changed := twin.DeepCopy()
	for _, gate := range home.Spec.ReadinessGates {
		if holds(home, gate.ConditionType) != holds(twin, gate.ConditionType) && !slices.Contains(kubeletConditions, gate.ConditionType) {
			state := ptr.Deref(condition(home, gate.ConditionType), corev1.PodCondition{Type: gate.ConditionType, Status: corev1.ConditionFalse})
			state.ObservedGeneration = 0
			setCondition(&changed.Status, state, state.LastTransitionTime)
		}
	}
	if equality.Semantic.DeepEqual(changed.Status.Conditions, twin.Status.Conditions) {
		return nil
	}
	return changed
}
