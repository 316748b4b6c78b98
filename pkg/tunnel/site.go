package tunnel

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/tunnel/part"
)

// maxAddresses is how many of its node's addresses a gateway can have the other one try.
const maxAddresses = 8

// site is one side of a tunnel.
type site struct {
	*cluster.Connection
	atHome    bool
	namespace string
	origin    remote.Origin

	pods     *live.Cache[*pod]
	secrets  *live.Cache[*corev1.Secret]
	services *live.Cache[*corev1.Service]
	// deployed is when the objects were last written, in Unix seconds. It is cleared when one may have to be made again.
	deployed atomic.Int64
	// agents is what they were last told to run. Only the loop that deploys uses it.
	agents Program
	// refusal says why the parts cannot be deployed.
	refusal live.Value[string]
}

// pod is what matters of a part's pod.
type pod struct {
	live.Stamp
	part               string
	ready, terminating bool
	created            int64
	program            Program
	// trouble says why it will not become ready by itself.
	trouble string
	report  *part.Report
}

func summarise(p *corev1.Pod) *pod {
	summary := &pod{Stamp: live.StampOf(p), part: p.Labels[v1alpha1.LabelTunnelPart], terminating: p.DeletionTimestamp != nil, created: p.CreationTimestamp.Unix()}
	for _, c := range p.Spec.Containers {
		if c.Name == summary.part {
			summary.program = Program{c.Image, p.Annotations[annotationVersion]}
		}
	}
	if report := new(part.Report); json.Unmarshal([]byte(p.Annotations[part.AnnotationReport]), report) == nil {
		summary.report = report
	}
	for _, c := range p.Status.Conditions {
		summary.ready = summary.ready || c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		if c.Reason == corev1.PodReasonUnschedulable {
			summary.trouble = c.Message
		}
	}
	for _, c := range p.Status.ContainerStatuses {
		if last := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated); !c.Ready && last != nil && last.Message != "" {
			lines := strings.Split(strings.TrimSpace(last.Message), "\n")
			summary.trouble = fmt.Sprintf("%.300s", lines[len(lines)-1])
		} else if waiting := c.State.Waiting; waiting != nil && strings.Contains(waiting.Reason, "Image") {
			summary.trouble = "its image " + c.Image + " cannot be pulled there; give one that both clusters can pull with --image"
		} else if waiting != nil && waiting.Message != "" {
			summary.trouble = waiting.Message
		}
	}
	return summary
}

func (s *site) String() string {
	if s.atHome {
		return "home"
	}
	return "remote"
}

// watch starts the caches, and calls changed whenever one changes.
func (s *site) watch(ctx context.Context, changed func()) {
	core, ours := s.CoreV1(), live.Filter{Labels: v1alpha1.LabelOrigin + "=" + s.origin.ID()}
	s.pods = live.Summarise(ctx, core.Pods(s.namespace), ours, summarise)
	s.secrets = live.Watch[*corev1.Secret](ctx, core.Secrets(s.namespace), ours)
	s.services = live.Watch[*corev1.Service](ctx, core.Services(s.namespace), ours)
	follow(ctx, s, s.pods, changed)
	follow(ctx, s, s.secrets, changed)
	follow(ctx, s, s.services, changed)
}

func follow[T live.Object](ctx context.Context, s *site, cache *live.Cache[T], changed func()) {
	var none T
	cache.Subscribe(ctx, func(_, current T) {
		if current == none {
			s.deployed.Store(0)
		}
		changed()
	})
}

func (s *site) synced() bool { return s.pods.Synced() && s.secrets.Synced() && s.services.Synced() }

// podsOf returns the pods of a part that are not on their way out, the newest first.
func (s *site) podsOf(name string) []*pod {
	pods := slices.DeleteFunc(s.pods.All(), func(p *pod) bool { return p.part != name || p.terminating })
	slices.SortFunc(pods, func(a, b *pod) int {
		return cmp.Or(cmp.Compare(b.created, a.created), strings.Compare(b.GetName(), a.GetName()))
	})
	return pods
}

// gateway returns the gateway's pod and its report, if it is running and has made one.
func (s *site) gateway() (name string, report part.Report) {
	for _, p := range s.podsOf(part.Gateway) {
		if p.ready && p.report != nil {
			return p.GetName(), *p.report
		}
	}
	return "", report
}

func (s *site) serviceOf(name string) *corev1.ServiceSpec {
	return &cmp.Or(s.services.Get(s.namespace, s.meta(name).Name), &corev1.Service{}).Spec
}

// endpoints returns where the gateway may be reached, or nil if that is not known now.
func (s *site) endpoints() (endpoints []string) {
	_, report := s.gateway()
	for _, port := range s.serviceOf(part.Gateway).Ports {
		for _, address := range report.Addresses[:min(len(report.Addresses), maxAddresses)] {
			endpoints = append(endpoints, netip.AddrPortFrom(address, uint16(port.NodePort)).String())
		}
	}
	return endpoints
}

// problems says which parts have no ready pod, and why a pod is stuck. One cause usually holds up several.
func (s *site) problems() (missing []string, stuck string) {
	for _, name := range []string{part.Gateway, part.Agent, part.DNS} {
		pods := s.podsOf(name)
		if !slices.ContainsFunc(pods, func(p *pod) bool { return p.ready }) && (name != part.DNS || !s.atHome) {
			missing = append(missing, fmt.Sprintf("the %s %s is not running in namespace %s", s, name, s.namespace))
		}
		if i := slices.IndexFunc(pods, func(p *pod) bool { return p.trouble != "" }); i >= 0 {
			stuck = cmp.Or(stuck, fmt.Sprintf("%s pod %s/%s: %s", s, s.namespace, pods[i].GetName(), pods[i].trouble))
		}
	}
	return missing, stuck
}
