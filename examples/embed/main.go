// Command embed runs one virtual node of a fixed size inside another program.
//
//	go run ./examples/embed -home home.kubeconfig -remote spare.kubeconfig -ip 10.0.0.5
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/nodeprovider"
	"peerlet.dev/peerlet/pkg/vnode"
)

func main() {
	var config nodeprovider.InitConfig
	homePath, remotePath := flag.String("home", "", "home kubeconfig"), flag.String("remote", "", "remote kubeconfig")
	flag.StringVar(&config.NodeName, "name", "embedded", "name of the node")
	flag.StringVar(&config.InternalIP, "ip", "127.0.0.1", "address at which the home API server reaches this program")
	flag.Parse()
	if err := run(config, *homePath, *remotePath); err != nil {
		log.Fatal(err)
	}
}

func run(config nodeprovider.InitConfig, homePath, remotePath string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if config.HomeConfig, err = clientcmd.BuildConfigFromFlags("", homePath); err != nil {
		return err
	}
	if config.RemoteConfig, err = clientcmd.BuildConfigFromFlags("", remotePath); err != nil {
		return err
	}
	if err := offer(ctx, config); err != nil {
		return err
	}
	node, err := vnode.New(config, vnode.WithWorkers(4))
	if err != nil {
		return err
	}
	go func() {
		if node.WaitReady(ctx) == nil {
			log.Printf("node %s is running", config.NodeName)
		}
	}()
	return node.Run(ctx)
}

// offer says how large the node is. Package peering would follow the remote's free capacity instead.
func offer(ctx context.Context, config nodeprovider.InitConfig) error {
	h, err := home.Connect(ctx, config.HomeConfig, home.DefaultNamespace)
	if err != nil {
		return err
	}
	if err := h.Install(ctx); err != nil {
		return err
	}
	_, err = h.API.Offers.Create(ctx, &v1alpha1.ResourceOffer{ObjectMeta: metav1.ObjectMeta{Name: config.NodeName}}, metav1.CreateOptions{})
	if cluster.IgnoreExists(err) != nil {
		return err
	}
	return h.UpdateOffer(ctx, config.NodeName, func(offer *v1alpha1.ResourceOffer) {
		offer.Status.Groups = []v1alpha1.Group{{Name: config.NodeName, Resources: corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("8"), corev1.ResourceMemory: resource.MustParse("32Gi"), corev1.ResourcePods: resource.MustParse("100"),
		}}}
	})
}
