package live

import (
	"maps"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
)

// compact has a newly decoded object share what it has in common with a relative. Replicas differ in little, and each
// would otherwise have its own copy of every string, map and list.
func (c *Cache[T]) compact(object T) {
	var none T
	if relative := c.relative(object); relative != none {
		share(reflect.ValueOf(object).Elem(), reflect.ValueOf(relative).Elem())
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.synced {
		c.listed = object
	}
}

// relative returns the object whose name starts most like this one's, out of a few, or nil if this state is no news.
func (c *Cache[T]) relative(object T) T {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var none T
	name, others := object.GetName(), c.objects[object.GetNamespace()]
	if old := others[name]; old != none && !Newer(object.GetResourceVersion(), old.GetResourceVersion()) {
		return none
	}
	best, longest, tries := c.listed, -1, 16
	for other, candidate := range others {
		same := 0
		for same < min(len(name), len(other)) && name[same] == other[same] {
			same++
		}
		if same > longest && (other != name || len(others) == 1) {
			best, longest = candidate, same
		}
		if tries--; tries == 0 {
			break
		}
	}
	return best
}

// share points each part of into that equals the same part of from at that, and reports whether all of it does.
// It changes no value. Nothing else may know of into yet, and from is only read.
func share(into, from reflect.Value) (equal bool) {
	switch into.Kind() {
	case reflect.Struct:
		return shareFields(into, from)
	case reflect.Pointer, reflect.Slice, reflect.Map:
		if into.IsNil() || from.IsNil() {
			return into.IsNil() == from.IsNil()
		}
		equal = shareContent(into, from)
	case reflect.String:
		equal = into.String() == from.String()
	default:
		return into.Kind() != reflect.Interface && into.Equal(from)
	}
	if equal {
		into.Set(from)
	}
	return equal
}

func shareFields(into, from reflect.Value) bool {
	switch into.Type() {
	case reflect.TypeFor[time.Time]():
		return into.Equal(from)
	case reflect.TypeFor[resource.Quantity]():
		return false // it writes to itself when encoded, which is harmless only for a map's, since those are copied first
	}
	equal := true
	for i := range into.NumField() {
		field := into.Field(i)
		equal = field.CanSet() && share(field, from.Field(i)) && equal
	}
	return equal
}

func shareContent(into, from reflect.Value) bool {
	switch into.Kind() {
	case reflect.Pointer:
		return share(into.Elem(), from.Elem())
	case reflect.Slice:
		equal := into.Len() == from.Len()
		for i := range min(into.Len(), from.Len()) {
			equal = share(into.Index(i), from.Index(i)) && equal
		}
		return equal
	}
	if texts, ok := reflect.TypeAssert[map[string]string](into); ok {
		others, _ := reflect.TypeAssert[map[string]string](from)
		for key, other := range others {
			if text, found := texts[key]; found && text == other {
				texts[key] = other // which also replaces the key
			} else if found {
				texts[key] = text
			}
		}
		return maps.Equal(texts, others)
	}
	return reflect.DeepEqual(into.Interface(), from.Interface())
}
