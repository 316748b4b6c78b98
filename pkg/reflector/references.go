package reflector

import (
	"iter"

	corev1 "k8s.io/api/core/v1"
)

// Containers yields a pod's init, regular and ephemeral containers.
func Containers(spec *corev1.PodSpec) iter.Seq[*corev1.Container] {
	return func(yield func(*corev1.Container) bool) {
		for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
			for i := range containers {
				if !yield(&containers[i]) {
					return
				}
			}
		}
		for i := range spec.EphemeralContainers {
			if !yield((*corev1.Container)(&spec.EphemeralContainers[i].EphemeralContainerCommon)) {
				return
			}
		}
	}
}

// Visitor is told of each reference in a pod's spec, and may change it if the spec is its own. Any field may be nil.
type Visitor struct {
	ConfigMap, Secret func(name *string)
	Token             func(projection *corev1.VolumeProjection)
	Field             func(selector *corev1.ObjectFieldSelector)
}

func tell[T any](visit func(*T), reference *T) {
	if visit != nil && reference != nil {
		visit(reference)
	}
}

// Visit walks the spec.
func (v Visitor) Visit(spec *corev1.PodSpec) {
	for i := range spec.ImagePullSecrets {
		tell(v.Secret, &spec.ImagePullSecrets[i].Name)
	}
	for c := range Containers(spec) {
		for _, from := range c.EnvFrom {
			if from.ConfigMapRef != nil {
				tell(v.ConfigMap, &from.ConfigMapRef.Name)
			}
			if from.SecretRef != nil {
				tell(v.Secret, &from.SecretRef.Name)
			}
		}
		for _, env := range c.Env {
			switch from := env.ValueFrom; {
			case from == nil:
			case from.ConfigMapKeyRef != nil:
				tell(v.ConfigMap, &from.ConfigMapKeyRef.Name)
			case from.SecretKeyRef != nil:
				tell(v.Secret, &from.SecretKeyRef.Name)
			default:
				tell(v.Field, from.FieldRef)
			}
		}
	}
	for i := range spec.Volumes {
		switch volume := &spec.Volumes[i]; {
		case volume.ConfigMap != nil:
			tell(v.ConfigMap, &volume.ConfigMap.Name)
		case volume.Secret != nil:
			tell(v.Secret, &volume.Secret.SecretName)
		case volume.DownwardAPI != nil:
			v.files(volume.DownwardAPI.Items)
		case volume.Projected != nil:
			for j := range volume.Projected.Sources {
				v.projection(&volume.Projected.Sources[j])
			}
		}
	}
}

func (v Visitor) projection(source *corev1.VolumeProjection) {
	switch {
	case source.ConfigMap != nil:
		tell(v.ConfigMap, &source.ConfigMap.Name)
	case source.Secret != nil:
		tell(v.Secret, &source.Secret.Name)
	case source.DownwardAPI != nil:
		v.files(source.DownwardAPI.Items)
	case source.ServiceAccountToken != nil:
		tell(v.Token, source)
	}
}

func (v Visitor) files(files []corev1.DownwardAPIVolumeFile) {
	for _, file := range files {
		tell(v.Field, file.FieldRef)
	}
}
