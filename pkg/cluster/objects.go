package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"
)

// Object is an API object. One that is not built in must have its kind set.
type Object interface {
	metav1.Object
	runtime.Object
}

// Export writes objects as YAML documents.
func Export(w io.Writer, objects ...Object) error {
	for _, object := range objects {
		if err := setKind(object); err != nil {
			return err
		}
		document, err := yaml.Marshal(object)
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintf(w, "---\n%s", document); err != nil {
			return err
		}
	}
	return nil
}

// Apply creates or changes the objects, in order.
func (c *Connection) Apply(ctx context.Context, objects ...Object) error {
	for _, object := range objects {
		err := setKind(object)
		var body []byte
		if err == nil {
			body, err = json.Marshal(object)
		}
		if err == nil {
			err = at(c.CoreV1().RESTClient().Patch(types.ApplyPatchType), object).Param("fieldManager", "peerlet").Param("force", "true").Body(body).Do(ctx).Error()
		}
		if err != nil {
			return fmt.Errorf("writing %s %s: %w", object.GetObjectKind().GroupVersionKind().Kind, object.GetName(), err)
		}
	}
	return nil
}

// Remove deletes those of the objects that exist, the last first.
func (c *Connection) Remove(ctx context.Context, objects ...Object) error {
	for _, object := range slices.Backward(objects) {
		err := setKind(object)
		if err == nil {
			err = IgnoreNotFound(at(c.CoreV1().RESTClient().Delete(), object).Do(ctx).Error())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func setKind(object Object) error {
	if !object.GetObjectKind().GroupVersionKind().Empty() {
		return nil
	}
	kinds, _, err := scheme.Scheme.ObjectKinds(object)
	if err == nil {
		object.GetObjectKind().SetGroupVersionKind(kinds[0])
	}
	return err
}

// at points a request at an object.
func at(request *rest.Request, object Object) *rest.Request {
	resource, _ := meta.UnsafeGuessKindToResource(object.GetObjectKind().GroupVersionKind()) // right for the kinds that we write
	prefix := "/apis/" + resource.Group
	if resource.Group == "" {
		prefix = "/api"
	}
	return request.AbsPath(prefix, resource.Version).NamespaceIfScoped(object.GetNamespace(), object.GetNamespace() != "").Resource(resource.Resource).Name(object.GetName())
}
