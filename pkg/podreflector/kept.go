package podreflector

import (
	"reflect"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
)

// field is one field of one API type.
type field struct {
	of    reflect.Type
	index int
}

// keptFields remembers which fields the remote cluster has been seen to store. An API server drops without a word
// those that it does not know or has a feature gate off for, such as hostUsers.
type keptFields struct {
	mu   sync.RWMutex
	kept map[field]bool
}

// untried returns the fields that the spec sets and the remote has not been seen to keep.
func (k *keptFields) untried(spec *corev1.PodSpec) (fields []field) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	eachSet(reflect.ValueOf(spec), func(f field) {
		if !k.kept[f] && !slices.Contains(fields, f) {
			fields = append(fields, f)
		}
	})
	return fields
}

// learn takes the remote's version of a spec, and names the sent fields that it lacks.
func (k *keptFields) learn(sent []field, stored *corev1.PodSpec) string {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.kept == nil {
		k.kept = map[field]bool{}
	}
	eachSet(reflect.ValueOf(stored), func(f field) { k.kept[f] = true })
	var dropped []string
	for _, f := range sent {
		if !k.kept[f] {
			dropped = append(dropped, f.of.Name()+"."+jsonName(f.of.Field(f.index)))
		}
	}
	return strings.Join(dropped, ", ")
}

var core = reflect.TypeFor[corev1.PodSpec]().PkgPath()

func eachSet(value reflect.Value, visit func(field)) {
	switch value.Kind() {
	case reflect.Pointer:
		eachSet(value.Elem(), visit)
	case reflect.Slice:
		for i := range value.Len() {
			eachSet(value.Index(i), visit)
		}
	case reflect.Struct:
		if value.Type().PkgPath() != core {
			return
		}
		for i := range value.NumField() {
			member := value.Field(i)
			if kind := member.Kind(); member.IsZero() || (kind == reflect.Slice || kind == reflect.Map) && member.Len() == 0 {
				continue
			}
			if member.Kind() != reflect.Struct { // a struct is only as much as its members
				visit(field{value.Type(), i})
			}
			eachSet(member, visit)
		}
	default:
	}
}
