package tunnel

import (
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/tunnel/part"
)

// PartCommand is the program's command that runs a part.
const PartCommand = "tunnel-part"

// localImage is the one that `make image` writes. It is never pulled, since a registry's image of that name is not ours.
const localImage = "peerlet:dev"

const annotationVersion = v1alpha1.Prefix + "version"

// Program is what the parts run. An empty Image keeps the tunnel's. A new Version restarts them even if the image's name stays.
type Program struct{ Image, Version string }

// workloads is what the parts on one side depend on.
type workloads struct {
	*site
	Program
	// tolerations are those that the lender wants on our pods.
	tolerations []corev1.Toleration
}

func (s *site) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: s.namespace, Name: part.Name(name, s.origin.ID()), Labels: map[string]string{
		v1alpha1.LabelOrigin: s.origin.ID(), v1alpha1.LabelPeering: s.origin.Peering, v1alpha1.LabelTunnelPart: name,
	}}
}

// gateway returns the gateway and the way to it. A new pod replaces the old only once it runs, so a bad image does no harm.
func (w workloads) gateway() []cluster.Object {
	door := w.service(v1alpha1.PartGateway, corev1.ServicePort{Protocol: corev1.ProtocolUDP, Port: part.GatewayPort, TargetPort: intstr.FromInt32(part.GatewayPort)})
	door.Spec.Type = corev1.ServiceTypeNodePort
	// It is privileged for /dev/net/tun and its sysctls.
	gateway := w.deployment(v1alpha1.PartGateway, 1, &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0))})
	container := &gateway.Spec.Template.Spec.Containers[0]
	container.StartupProbe = startedAt(part.StartedPort)
	container.Resources.Requests[corev1.ResourceCPU] = resource.MustParse("250m") // its share of a busy node
	return []cluster.Object{door, gateway}
}

func (w workloads) agents() cluster.Object {
	agents := &appsv1.DaemonSet{ObjectMeta: w.meta(v1alpha1.PartAgent), Spec: appsv1.DaemonSetSpec{
		Template:       w.pod(v1alpha1.PartAgent, &corev1.SecurityContext{RunAsUser: new(int64(0)), Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"NET_ADMIN"}, Drop: []corev1.Capability{"ALL"}}}),
		UpdateStrategy: appsv1.DaemonSetUpdateStrategy{RollingUpdate: &appsv1.RollingUpdateDaemonSet{MaxUnavailable: new(intstr.FromString("25%"))}},
	}}
	agents.Spec.Selector = &metav1.LabelSelector{MatchLabels: agents.Labels}
	agents.Spec.Template.Spec.HostNetwork, agents.Spec.Template.Spec.Tolerations = true, []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	return agents
}

// nameServer returns what offloaded pods resolve names with, at the address or at any. It is apart from the gateway, so
// as to outlive that.
func (w workloads) nameServer(address string) []cluster.Object {
	port := intstr.FromInt32(v1alpha1.TunnelDNSPort)
	servers := w.deployment(v1alpha1.PartDNS, 2, &corev1.SecurityContext{RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}})
	spec := &servers.Spec.Template.Spec
	spec.Containers[0].StartupProbe = startedAt(v1alpha1.TunnelDNSPort)
	spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.ScheduleAnyway, LabelSelector: servers.Spec.Selector}}
	service := w.service(v1alpha1.PartDNS,
		corev1.ServicePort{Name: "udp", Protocol: corev1.ProtocolUDP, Port: 53, TargetPort: port},
		corev1.ServicePort{Name: "tcp", Protocol: corev1.ProtocolTCP, Port: 53, TargetPort: port})
	service.Spec.ClusterIP = address
	return []cluster.Object{service, servers}
}

func startedAt(port int32) *corev1.Probe {
	return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(port)}}, PeriodSeconds: 1, FailureThreshold: 300}
}

func (w workloads) service(name string, ports ...corev1.ServicePort) *corev1.Service {
	meta := w.meta(name)
	return &corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{Selector: meta.Labels, Ports: ports, IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol}}}
}

func (w workloads) deployment(name string, replicas int32, security *corev1.SecurityContext) *appsv1.Deployment {
	meta, template := w.meta(name), w.pod(name, security)
	template.Spec.Tolerations = slices.Clone(w.tolerations)
	for _, dead := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		template.Spec.Tolerations = append(template.Spec.Tolerations, corev1.Toleration{Key: dead, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(5))})
	}
	return &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: meta.Labels}, Template: template}}
}

func (w workloads) pod(name string, security *corev1.SecurityContext) corev1.PodTemplateSpec {
	security.ReadOnlyRootFilesystem = new(true)
	container := corev1.Container{
		Name: name, Image: w.Image, ImagePullPolicy: corev1.PullIfNotPresent, Args: []string{PartCommand, name, w.origin.ID()},
		SecurityContext: security, TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("32Mi")}},
	}
	if w.Image == localImage {
		container.ImagePullPolicy = corev1.PullNever
	}
	fields := part.Environment()
	for _, variable := range slices.Sorted(maps.Keys(fields)) {
		container.Env = append(container.Env, corev1.EnvVar{Name: variable, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: fields[variable]}}})
	}
	onReal := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "type", Operator: corev1.NodeSelectorOpNotIn, Values: []string{"virtual-kubelet", "virtual-node"}}}}
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: w.meta(name).Labels, Annotations: map[string]string{annotationVersion: w.Version}},
		Spec: corev1.PodSpec{
			Containers: []corev1.Container{container}, ServiceAccountName: account, EnableServiceLinks: new(false), TerminationGracePeriodSeconds: new(int64(10)),
			PriorityClassName: w.namespace, NodeSelector: map[string]string{corev1.LabelOSStable: "linux"},
			Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{onReal}}}},
		},
	}
}
