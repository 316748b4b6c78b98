package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// maxKubeconfig is far more than thousands of contexts take.
const maxKubeconfig = 64 << 20

// Kubeconfig is one context of a kubeconfig, with the certificates that it refers to read in.
type Kubeconfig struct {
	Context string
	Config  *rest.Config

	content *clientcmdapi.Config
}

// Equal reports whether two kubeconfigs give the same server and credentials.
func (k Kubeconfig) Equal(other Kubeconfig) bool { return reflect.DeepEqual(k.content, other.content) }

// Bytes returns the context as a kubeconfig of its own.
func (k Kubeconfig) Bytes() ([]byte, error) { return clientcmd.Write(*k.content) }

// At returns the kubeconfig, for Bytes, with another URL for the server if one is given.
func (k Kubeconfig) At(server string) Kubeconfig {
	content := k.content.DeepCopy()
	for _, cluster := range content.Clusters {
		cluster.Server = cmp.Or(server, cluster.Server)
	}
	return Kubeconfig{Context: k.Context, content: content}
}

// WithToken returns the kubeconfig, for Bytes, with nothing of its user's and a token in their place.
func (k Kubeconfig) WithToken(token string) Kubeconfig {
	const user = "peerlet"
	content, cluster := clientcmdapi.NewConfig(), k.content.Contexts[k.Context].Cluster
	content.CurrentContext, content.Contexts[k.Context] = k.Context, &clientcmdapi.Context{Cluster: cluster, AuthInfo: user}
	content.Clusters[cluster], content.AuthInfos[user] = k.content.Clusters[cluster], &clientcmdapi.AuthInfo{Token: token}
	return Kubeconfig{Context: k.Context, content: content}
}

// Load reads a context of the file, or its current one. Without a path it looks where kubectl does, and then takes
// the credentials of the pod that it runs in.
func Load(path, context string) (Kubeconfig, error) {
	if info, err := os.Stat(path); err == nil && info.Size() > maxKubeconfig {
		return Kubeconfig{}, fmt.Errorf("%s is over the limit of %d MiB; give the path of a kubeconfig", path, maxKubeconfig>>20)
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.WarnIfAllMissing, rules.MigrationRules = path, false, nil
	content, err := rules.Load()
	if err != nil {
		return Kubeconfig{}, fmt.Errorf("%s; give the path of a valid kubeconfig", OneLine(err))
	}
	if path == "" && context == "" && clientcmdapi.IsConfigEmpty(content) {
		config, err := rest.InClusterConfig()
		if errors.Is(err, rest.ErrNotInCluster) {
			err = errors.New("there is none in $KUBECONFIG or ~/.kube/config, and this is not a pod; give its path")
		}
		return Kubeconfig{Config: config}, err
	}
	if err := narrow(content, context); err != nil {
		return Kubeconfig{}, err
	}
	return build(content)
}

// Parse reads the current context of a kubeconfig that is data, such as a Secret's. Unless trusted, it may not run
// programs or read files, which would hand this process's own rights to whoever wrote it.
func Parse(data []byte, trusted bool) (Kubeconfig, error) {
	content, err := clientcmd.Load(data)
	if err != nil {
		// The decoder's message can quote the input, which holds credentials.
		return Kubeconfig{}, errors.New("it is not a kubeconfig in YAML or JSON")
	}
	if err := narrow(content, ""); err != nil {
		return Kubeconfig{}, err
	}
	if !trusted {
		runs := func(user *clientcmdapi.AuthInfo) bool { return user.Exec != nil || user.AuthProvider != nil }
		if slices.ContainsFunc(slices.Collect(maps.Values(content.AuthInfos)), runs) {
			return Kubeconfig{}, errors.New("it runs a credential plugin; use a token or certificate, or allow plugins with --trust-kubeconfig-secrets")
		}
		if slices.ContainsFunc(clientcmd.GetConfigFileReferences(content), func(path *string) bool { return *path != "" }) {
			return Kubeconfig{}, errors.New("it refers to files; embed them with `kubectl config view --minify --flatten`, or allow files with --trust-kubeconfig-secrets")
		}
	}
	return build(content)
}

// narrow drops all but one context.
func narrow(content *clientcmdapi.Config, context string) error {
	names := slices.Sorted(maps.Keys(content.Contexts))
	content.CurrentContext = cmp.Or(context, content.CurrentContext)
	switch {
	case len(names) == 0:
		return errors.New("it has no contexts; give a complete kubeconfig")
	case content.CurrentContext == "" && len(names) == 1:
		content.CurrentContext = names[0]
	case content.CurrentContext == "":
		return fmt.Errorf("it has no current context; choose one of: %s", strings.Join(names, ", "))
	case content.Contexts[content.CurrentContext] == nil:
		return fmt.Errorf("it has no context %q; choose one of: %s", content.CurrentContext, strings.Join(names, ", "))
	}
	if err := clientcmdapi.MinifyConfig(content); err != nil {
		return fmt.Errorf("context %q is incomplete (%w); add what it refers to", content.CurrentContext, err)
	}
	return nil
}

func build(content *clientcmdapi.Config) (Kubeconfig, error) {
	k := Kubeconfig{Context: content.CurrentContext, content: content}
	err := clientcmdapi.FlattenConfig(content)
	if err == nil {
		k.Config, err = clientcmd.NewNonInteractiveClientConfig(*content, k.Context, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	}
	if err == nil {
		_, err = rest.TLSConfigFor(k.Config)
	}
	if err != nil {
		return Kubeconfig{}, fmt.Errorf("context %q is unusable (%s); mend it or get a new kubeconfig", k.Context, OneLine(err))
	}
	return k, nil
}
