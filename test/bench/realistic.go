package main

import (
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/kit"
)

// realistic labels 200 namespaces for the webhook, and gives each a ConfigMap, a Secret, a Deployment of three and a Job of two.
func (l *lab) realistic() {
	const namespaces, replicas, parallelism = 200, 3, 2
	const pods = namespaces * (replicas + parallelism)
	l.standIns()
	p, b := l.serve(), l.batch("team", "")
	team := func(i int) string { return fmt.Sprint("team-", i) }
	parallel(namespaces, func(i int) {
		namespace(l.home, team(i))
		kit.Must(l.home.CoreV1().Namespaces().Patch(ctx, team(i), types.MergePatchType,
			fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, v1alpha1.LabelOffload, v1alpha1.OffloadAlways), metav1.PatchOptions{}))
		content := map[string]string{"config": strings.Repeat(team(i)+"\n", 200)}
		create(l.home.CoreV1().ConfigMaps(team(i)), &corev1.ConfigMap{ObjectMeta: named("app"), Data: content})
		create(l.home.CoreV1().Secrets(team(i)), &corev1.Secret{ObjectMeta: named("app"), StringData: content})
	})
	before, used := l.settled(), p.cpu()
	go p.profile(l.name+".cpu", "profile?seconds=15")
	seconds := timed(func() {
		parallel(namespaces, func(i int) {
			web, work := application(b.id, "web", team(i)), application(b.id, "work", team(i))
			work.Spec.RestartPolicy = corev1.RestartPolicyNever
			create(l.home.AppsV1().Deployments(team(i)), &appsv1.Deployment{ObjectMeta: named("web"), Spec: appsv1.DeploymentSpec{
				Replicas: new(int32(replicas)), Selector: &metav1.LabelSelector{MatchLabels: web.Labels}, Template: web,
			}})
			create(l.home.BatchV1().Jobs(team(i)), &batchv1.Job{ObjectMeta: named("work"), Spec: batchv1.JobSpec{Parallelism: new(int32(parallelism)), Template: work}})
		})
		b.here.await(&b.here.ready, pods)
	})
	traffic := l.settled().since(before)
	l.report("1,000 pods in 200 new namespaces Ready", seconds, "s", target{}, "")
	l.report("pod writes for each pod", traffic.writes("pods")/pods, "", target{}, fmt.Sprintf("%.1f writes of any kind, the controllers' included", traffic.writes("")/pods))
	l.report("CPU for each pod", (p.cpu()-used)*1000/pods, "ms", target{}, "")
	l.report("memory at its peak", p.peak(), "MiB", target{}, "")
	p.profile(l.name+".heap", "heap?gc=1")
	p.profile(l.name+".txt", "heap?debug=1")
}

// application has three containers with 30 variables each, a ConfigMap, a Secret and a token.
func application(id, app, team string) corev1.PodTemplateSpec {
	reference := corev1.LocalObjectReference{Name: "app"}
	spec := kit.Pod("", "", "").Spec
	spec.Containers, spec.Volumes = nil, []corev1.Volume{{Name: "config", VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: reference}}}}
	for i, name := range []string{app, "proxy", "logs"} {
		c := corev1.Container{
			Name: name, Image: kit.Image, Args: []string{"--config=/etc/app/config", "--team=" + team},
			Ports:          []corev1.ContainerPort{{ContainerPort: int32(8080 + i)}},
			Resources:      corev1.ResourceRequirements{Requests: requests("50m", "64Mi"), Limits: requests("1", "256Mi")},
			ReadinessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/ready", Port: intstr.FromInt(8080 + i)}}},
			VolumeMounts:   []corev1.VolumeMount{{Name: "config", MountPath: "/etc/app"}},
			EnvFrom:        []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: reference}}},
			Env:            []corev1.EnvVar{{Name: "NAMESPACE", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.namespace"}}}},
		}
		for v := range 29 {
			c.Env = append(c.Env, corev1.EnvVar{Name: fmt.Sprintf("%s_SETTING_%d", strings.ToUpper(name), v), Value: fmt.Sprintf("https://%s.%s.example/%s/%d", name, team, app, v)})
		}
		spec.Containers = append(spec.Containers, c)
	}
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{labelRun: id, "app": app, "team": team}}, Spec: spec}
}
