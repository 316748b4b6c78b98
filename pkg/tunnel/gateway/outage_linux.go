package gateway

import (
	"context"
	"encoding/json"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/tunnel/part"
	"peerlet.dev/peerlet/pkg/work"
)

// annotationShelved holds the endpoints of a slice during an outage.
const annotationShelved = v1alpha1.Prefix + "shelved"

// followOutages takes home's pods out of the remote Services in each outage, and puts them back after it, until ctx ends.
// Peerlet does that too, but it may be down, or cut off from this cluster by the same fault.
func followOutages(ctx context.Context, p *part.Part, traffic *live.Value[part.Traffic]) {
	flowing := func(t part.Traffic) bool { return t.Transport != "" }
	update := func(outage bool) {
		work.Retry(ctx, "home endpoints", func(ctx context.Context) error { return shelve(ctx, p, outage) })
	}
	for ctx.Err() == nil {
		patience, cancel := context.WithTimeout(ctx, part.Grace)
		healed := traffic.Await(patience, flowing)
		if cancel(); !healed {
			update(true)
			traffic.Await(ctx, flowing)
		}
		update(false) // an earlier gateway may have shelved them
		traffic.Await(ctx, func(t part.Traffic) bool { return !flowing(t) })
	}
}

func shelve(ctx context.Context, p *part.Part, outage bool) error {
	joined, err := p.DiscoveryV1().EndpointSlices("").List(ctx, metav1.ListOptions{
		LabelSelector: part.Ours(p.Origin).Labels + "," + v1alpha1.LabelJoined + "," + discoveryv1.LabelManagedBy + "=" + remote.SliceManager,
	})
	for _, slice := range joined.Items {
		shelved, empty := slice.Annotations[annotationShelved], len(slice.Endpoints) == 0
		switch {
		case err != nil || p.Config.Get().Namespaces[slice.Namespace] == "":
			continue
		case outage && !empty:
			text, _ := json.Marshal(slice.Endpoints) // they have just been decoded
			metav1.SetMetaDataAnnotation(&slice.ObjectMeta, annotationShelved, string(text))
			slice.Endpoints = nil
		case !outage && empty && json.Unmarshal([]byte(shelved), &slice.Endpoints) == nil:
			delete(slice.Annotations, annotationShelved)
		default:
			continue
		}
		_, err = p.DiscoveryV1().EndpointSlices(slice.Namespace).Update(ctx, &slice, metav1.UpdateOptions{})
		err = cluster.IgnoreNotFound(err)
	}
	return err
}
