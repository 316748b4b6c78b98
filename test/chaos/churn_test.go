package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"peerlet.dev/peerlet/test/kit"
)

const (
	// churned names the namespace and the virtual node of the churn.
	churned = "churn"

	jobSize, deploymentSize, setSize = 20, 8, 6
	// backlog is how many indexes of Jobs may be unfinished.
	backlog = 160
)

// churn keeps workloads coming and going through the planned faults, and then has the observer judge.
func churn(ctx context.Context, pair []*replica) {
	createNamespace(ctx, churned)
	create(ctx, home.CoreV1().ConfigMaps(churned).Create, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "settings"}})
	create(ctx, home.AppsV1().Deployments(churned).Create, deployment("web", churned, deploymentSize, func(pod *corev1.Pod) {
		pod.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "settings"}}}}
	}))
	create(ctx, home.AppsV1().StatefulSets(churned).Create, statefulSet("db", churned, setSize))
	background(reapJobs)
	stopWork := background(submitJobs, rollOut, moveOrdinals)

	began, random, kinds := time.Now(), rand.New(rand.NewPCG(*seed, 0)), map[string]int{}
	DeferCleanup(func() {
		AddReportEntry("Churn", fmt.Sprintf("seed %d, %s: %+v\nfaults: %v", *seed, time.Since(began).Round(time.Second), observed.verdict(churned), kinds))
	})
	// Faults come in bursts, and each burst waits for its share of the pods, so that all of them hit work in progress.
	keepUp := func(struck int) {
		Eventually(func() int { return observed.verdict(churned).Offloaded }).Should(BeNumerically(">=", *podCount*(struck+1)/(*faultCount+1)))
		fmt.Printf("%5.0f s: %d faults, %+v\n", time.Since(began).Seconds(), struck, observed.verdict(churned))
	}
	over := make(chan struct{}, *faultCount)
	for i, b := range plan(random, *faultCount) {
		if i%8 == 0 {
			keepUp(i)
		}
		pause(ctx, between(random, 0, 1500*time.Millisecond))
		GinkgoWriter.Printf("%s fault %d: %s\n", time.Now().Format(time.RFC3339Nano), i, b.name)
		kinds[b.name]++
		background(func(ctx context.Context) {
			defer func() { over <- struct{}{} }()
			b.strike(ctx, pair)
		})
	}
	Eventually(over).Should(HaveLen(*faultCount))
	keepUp(*faultCount)
	stopWork()

	By("waiting for every Job to complete, and the rest to be in step")
	Eventually(func() (names []string) {
		for _, job := range kit.Must(home.BatchV1().Jobs(churned).List(ctx, metav1.ListOptions{})).Items {
			names = append(names, job.Name)
		}
		return names
	}).Should(BeEmpty())
	awaitReady(ctx, churned)
	awaitStep(churned, deploymentSize+setSize)
	tidy(ctx, churned)
	Expect(observed.verdict(churned).Violations).To(BeEmpty())
}

func submitJobs(ctx context.Context) {
	random := rand.New(rand.NewPCG(*seed, 1))
	for submitted := 0; pause(ctx, 300*time.Millisecond); {
		if submitted*jobSize-observed.finished(churned) >= backlog {
			continue
		}
		submitted++
		create(ctx, home.BatchV1().Jobs(churned).Create, job(fmt.Sprint("batch-", submitted), churned, jobSize, works(between(random, 0, 3*time.Second)), func(pod *corev1.Pod) {
			pod.Spec.AutomountServiceAccountToken = new(random.IntN(8) == 0)
			if random.IntN(4) == 0 {
				pod.Spec.RestartPolicy = corev1.RestartPolicyOnFailure
			}
		}))
	}
}

// reapJobs deletes the Jobs that have completed, and so their pods.
func reapJobs(ctx context.Context) {
	for reaped := sets.New[string](); pause(ctx, 500*time.Millisecond); {
		for _, job := range kit.Must(home.watches.Batch().V1().Jobs().Lister().Jobs(churned).List(labels.Everything())) {
			if job.Status.CompletionTime != nil && !reaped.Has(job.Name) && home.BatchV1().Jobs(churned).Delete(ctx, job.Name, cascade) == nil {
				reaped.Insert(job.Name)
			}
		}
	}
}

func rollOut(ctx context.Context) {
	for round := 0; pause(ctx, 10*time.Second); round++ {
		patch(ctx, home.AppsV1().Deployments(churned).Patch, "web", `{"spec":{"template":{"metadata":{"annotations":{"round":"%d"}}}}}`, round)
	}
}

// moveOrdinals sends some replacements to a node at home, where no remote namesake keeps them from starting too early.
func moveOrdinals(ctx context.Context) {
	for random := rand.New(rand.NewPCG(*seed, 2)); pause(ctx, 1500*time.Millisecond); {
		patch(ctx, home.AppsV1().StatefulSets(churned).Patch, "db", `{"spec":{"template":{"spec":{"nodeName":%q}}}}`, []string{churned, churned, spare}[random.IntN(3)])
		if pods := slices.DeleteFunc(podsIn(home, churned, "db"), ended); len(pods) > 0 {
			pod := pods[random.IntN(len(pods))]
			_ = home.CoreV1().Pods(churned).Delete(ctx, pod.Name, idOf(pod).deletion(30)) // the next round makes up for a failure
		}
	}
}
