package tunnel

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/tunnel/part"
)

// pod is what the operator needs of a part's pod.
type pod struct {
	*part.Pod
	program Program
	// trouble says why it will not become ready by itself.
	trouble string
	report  *part.Report
}

func (s *site) summarise(p *corev1.Pod) *pod {
	summary := &pod{Pod: part.Summarise(p, s.namespace, s.origin.ID()), trouble: trouble(&p.Status)}
	for _, c := range p.Spec.Containers {
		if c.Name == summary.Part {
			summary.program = Program{c.Image, p.Annotations[annotationVersion]}
		}
	}
	if report := new(part.Report); json.Unmarshal([]byte(p.Annotations[part.AnnotationReport]), report) == nil {
		summary.report = report
	}
	return summary
}

func trouble(status *corev1.PodStatus) string {
	for _, c := range status.ContainerStatuses {
		switch last, waiting := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated), c.State.Waiting; {
		case !c.Ready && last != nil && last.Message != "":
			lines := strings.Split(strings.TrimSpace(last.Message), "\n")
			return fmt.Sprintf("%.300s", lines[len(lines)-1])
		case waiting != nil && strings.Contains(waiting.Reason, "Image"):
			return "its image " + c.Image + " cannot be pulled there; give one that both clusters can pull with --image"
		case waiting != nil && waiting.Message != "":
			return waiting.Message
		}
	}
	for _, c := range status.Conditions {
		if c.Reason == corev1.PodReasonUnschedulable {
			return c.Message
		}
	}
	return ""
}

// podsOf returns the pods of a part that are not on their way out, in the order of their claims to the role.
func (s *site) podsOf(name string) []*pod {
	pods := slices.DeleteFunc(s.pods.All(), func(p *pod) bool { return p.Part != name || p.Ending })
	slices.SortFunc(pods, func(a, b *pod) int { return a.Compare(b.Pod) })
	return pods
}

// gateway returns the gateway's pod and its report, if it is ready and has made one.
func (s *site) gateway() (name string, report part.Report) {
	if pods := s.podsOf(v1alpha1.PartGateway); len(pods) > 0 && pods[0].Ready && pods[0].report != nil {
		return pods[0].GetName(), *pods[0].report
	}
	return "", report
}

// problems says which parts have no ready pod, and why a pod is stuck. One cause usually holds up several.
func (s *site) problems() (missing []string, stuck string) {
	for _, name := range []string{v1alpha1.PartGateway, v1alpha1.PartAgent, v1alpha1.PartDNS} {
		pods := s.podsOf(name)
		if !slices.ContainsFunc(pods, func(p *pod) bool { return p.Ready }) && (name != v1alpha1.PartDNS || !s.atHome) {
			missing = append(missing, fmt.Sprintf("the %s %s is not running in namespace %s", s, name, s.namespace))
		}
		if i := slices.IndexFunc(pods, func(p *pod) bool { return p.trouble != "" }); i >= 0 {
			stuck = cmp.Or(stuck, fmt.Sprintf("%s pod %s/%s: %s", s, s.namespace, pods[i].GetName(), pods[i].trouble))
		}
	}
	return missing, stuck
}
