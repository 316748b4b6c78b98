package reflector

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/remote"
)

// nowhere is an address for documentation, which no network routes.
const nowhere = "192.0.2.0"

// pinnedTo names the remote Service whose address stands for a home Service's qualified names.
func (s *scope) pinnedTo(home *corev1.Service) string {
	if headless(home) {
		return remote.Twin(home.Name)
	}
	return home.Name
}

// pins returns the names that the remote's DNS would answer with a stranger's address, or not at all.
func (s *scope) pins(overQuota []string) (aliases []corev1.HostAlias, err error) {
	pin := func(target, name, namespace string, more ...string) {
		ip := nowhere
		if service := s.n.Services.Get(s.n.Name, target); service != nil {
			ip = service.Spec.ClusterIP
		} else if !slices.Contains(overQuota, target) {
			err = fmt.Errorf("%s is not there yet", s.services.describe(target))
			return
		}
		name += "." + namespace
		aliases = append(aliases, corev1.HostAlias{IP: ip, Hostnames: append(more, name, name+".svc", name+".svc."+clusterDomain)})
	}
	pin(s.apiService(), apiName, metav1.NamespaceDefault, apiName)
	if s.renamed() {
		services := s.home.Services().In(s.n.Home)
		slices.SortFunc(services, func(a, b *corev1.Service) int { return strings.Compare(a.Name, b.Name) })
		for _, home := range services {
			if home.Name != apiName && home.Spec.Type != corev1.ServiceTypeExternalName {
				pin(s.pinnedTo(home), home.Name, s.n.Home)
			}
		}
	}
	return aliases, err
}
