package v1alpha1

import (
	"net/http"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"
)

// Client reads and writes the two resources in one namespace.
// +kubebuilder:object:generate=false
type Client struct {
	Offers  *gentype.ClientWithList[*ResourceOffer, *ResourceOfferList]
	Tunnels *gentype.ClientWithList[*TunnelEndpoint, *TunnelEndpointList]
}

// NewClient returns a client for the namespace.
func NewClient(config *rest.Config, transport *http.Client, namespace string) (Client, error) {
	scheme := runtime.NewScheme()
	if err := AddToScheme(scheme); err != nil {
		return Client{}, err
	}
	config = rest.CopyConfig(config)
	config.GroupVersion, config.APIPath = &GroupVersion, "/apis"
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientForConfigAndClient(config, transport)
	if err != nil {
		return Client{}, err
	}
	codec := runtime.NewParameterCodec(scheme)
	return Client{
		Offers:  gentype.NewClientWithList("resourceoffers", client, codec, namespace, empty[ResourceOffer], empty[ResourceOfferList]),
		Tunnels: gentype.NewClientWithList("tunnelendpoints", client, codec, namespace, empty[TunnelEndpoint], empty[TunnelEndpointList]),
	}, nil
}

func empty[T any]() *T { return new(T) }
