package home

import (
	"context"
	"fmt"
	"io/fs"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/metadata"
	"sigs.k8s.io/yaml"

	"peerlet.dev/peerlet/deployments"
	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
)

// Install creates the CRDs, the namespace and the storage class where they are missing, and upgrades older CRDs. It first tries every
// write as a dry run, so that a missing right changes nothing.
func (h *Cluster) Install(ctx context.Context) error {
	for _, dryRun := range [][]string{{metav1.DryRunAll}, nil} {
		if err := h.installCRDs(ctx, dryRun); err != nil {
			return fmt.Errorf("installing the CRDs: %w", err)
		}
		_, err := h.CoreV1().Namespaces().Get(ctx, h.Namespace, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: h.Namespace}}
			_, err = h.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{DryRun: dryRun})
		}
		if cluster.IgnoreExists(err) != nil {
			return fmt.Errorf("creating namespace %s: %w", h.Namespace, err)
		}
		if err := h.installClass(ctx, dryRun); err != nil {
			return fmt.Errorf("creating storage class %s: %w", v1alpha1.StorageClass, err)
		}
	}
	return wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		_, err := h.API.Offers.List(ctx, metav1.ListOptions{Limit: 1})
		if err == nil {
			_, err = h.API.Tunnels.List(ctx, metav1.ListOptions{Limit: 1})
		}
		return err == nil, cluster.IgnoreNotFound(err)
	})
}

func (h *Cluster) installClass(ctx context.Context, dryRun []string) error {
	classes := h.StorageV1().StorageClasses()
	_, err := classes.Get(ctx, v1alpha1.StorageClass, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = classes.Create(ctx, &storagev1.StorageClass{
			ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.StorageClass}, Provisioner: v1alpha1.Provisioner,
			VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer), AllowVolumeExpansion: new(true),
			AllowedTopologies: []corev1.TopologySelectorTerm{{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: "type", Values: []string{"virtual-kubelet"}}}}},
		}, metav1.CreateOptions{DryRun: dryRun})
	}
	return cluster.IgnoreExists(err)
}

func (h *Cluster) installCRDs(ctx context.Context, dryRun []string) error {
	client, err := metadata.NewForConfigAndClient(h.Config, h.HTTP)
	if err != nil {
		return err
	}
	crds := client.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	files, err := fs.Glob(deployments.CRDs, "peerlet/crds/*")
	if err != nil {
		return err
	}
	for _, file := range files {
		manifest, err := deployments.CRDs.ReadFile(file)
		if err != nil {
			return err
		}
		var ours metav1.PartialObjectMetadata
		if err := yaml.Unmarshal(manifest, &ours); err != nil {
			return err
		}
		installed, err := crds.Get(ctx, ours.Name, metav1.GetOptions{})
		if cluster.IgnoreNotFound(err) != nil {
			return err
		}
		// An older program must not take fields away from a newer one's schema: the API server would prune them.
		if err == nil && revision(installed) >= revision(&ours) {
			continue
		}
		options := metav1.PatchOptions{FieldManager: "peerlet", Force: new(true), DryRun: dryRun}
		if _, err := crds.Patch(ctx, ours.Name, types.ApplyYAMLPatchType, manifest, options); err != nil {
			return err
		}
	}
	return nil
}

func revision(crd *metav1.PartialObjectMetadata) int {
	number, _ := strconv.Atoi(crd.Annotations[v1alpha1.Prefix+"revision"]) // none is the oldest
	return number
}
