// Calls Gardener's own code, without a landscape. This file makes what gardenlet makes for a worker
// pool, and judge.go asks for Gardener's judgement.
//
// The one argument names a function. Its input and its result are JSON, on the standard
// streams. The file that IMAGEVECTOR_OVERWRITE names says where the container images are.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"time"

	"github.com/Masterminds/semver/v3"
	extensionlibrary "github.com/gardener/gardener/extensions/pkg/controller/operatingsystemconfig"
	"github.com/gardener/gardener/imagevector"
	core "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	"github.com/gardener/gardener/pkg/apis/core/v1beta1/constants"
	extensions "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	"github.com/gardener/gardener/pkg/client/kubernetes"
	"github.com/gardener/gardener/pkg/component/extensions/operatingsystemconfig"
	"github.com/gardener/gardener/pkg/component/extensions/operatingsystemconfig/original/components/nodeagent"
	"github.com/gardener/gardener/pkg/features"
	imageutils "github.com/gardener/gardener/pkg/utils/imagevector"
	"github.com/gardener/gardener/pkg/utils/secrets"
	fakesecrets "github.com/gardener/gardener/pkg/utils/secrets/manager/fake"
	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
)

const namespace = "shoot--gpubake--test"

var ctx = context.Background()

type shoot struct {
	Worker     core.Worker
	Kubernetes string
	APIServer  string
	Authority  string
	ClusterDNS string
}

// configs returns the pool's two OperatingSystemConfigs, the name of the Secret in which the node
// agent looks for the second, and what lets a new node ask for certificates.
func configs(input shoot) any {
	seed := fake.NewClientBuilder().WithScheme(kubernetes.SeedScheme).Build()
	for _, name := range []string{constants.SecretNameCACluster, constants.SecretNameCAKubelet} {
		check(seed.Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: namespace},
			Data:       map[string][]byte{secrets.DataKeyCertificateBundle: []byte(input.Authority)},
		}))
	}
	images, err := imageutils.FindImages(imagevector.Containers(), []string{
		imagevector.ContainerImageNameGardenerNodeAgent,
		imagevector.ContainerImageNamePauseContainer,
	})
	check(err)
	values := &operatingsystemconfig.Values{
		Namespace:         namespace,
		KubernetesVersion: semver.MustParse(input.Kubernetes),
		Workers:           []core.Worker{input.Worker},
		InitValues:        operatingsystemconfig.InitValues{APIServerURL: input.APIServer},
		OriginalValues: operatingsystemconfig.OriginalValues{
			CABundle:            input.Authority,
			ClusterDNSAddresses: []string{input.ClusterDNS},
			ClusterDomain:       core.DefaultDomain,
			Images:              images,
			// These are the defaults of a Shoot.
			KubeProxyEnabled:       true,
			SSHAccessEnabled:       true,
			NodeMonitorGracePeriod: metav1.Duration{Duration: 40 * time.Second},
		},
	}
	// The three durations are for waits, and nothing here waits.
	component := operatingsystemconfig.New(
		logr.Discard(), seed, fakesecrets.New(seed, namespace), values, 0, 0, 0,
	)
	check(component.Deploy(ctx))
	made := component.WorkerPoolNameToOperatingSystemConfigsMap()[input.Worker.Name]
	kind := extensions.SchemeGroupVersion.WithKind(extensions.OperatingSystemConfigResource)
	made.Init.Object.SetGroupVersionKind(kind)
	made.Original.Object.SetGroupVersionKind(kind)
	return map[string]any{
		"provision":  made.Init.Object,
		"reconcile":  made.Original.Object,
		"secretName": made.Original.GardenerNodeAgentSecretName,
		"bindings":   nodeagent.GetCertificateSigningRequestClusterRoleBindings(),
	}
}

type servedConfig struct {
	// Its status holds what the OS extension adds.
	Config     extensions.OperatingSystemConfig
	SecretName string
	Worker     core.Worker
}

// secret returns the Secret that the node agent watches.
func secret(input servedConfig) any {
	made, err := nodeagent.OperatingSystemConfigSecret(
		ctx, nil, &input.Config, input.SecretName, input.Worker, false,
	)
	check(err)
	made.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Secret"))
	return made
}

// shell returns the commands that write a config's files and units. It is Gardener's library for
// OS extensions that makes them.
func shell(config extensions.OperatingSystemConfig) any {
	files, err := extensionlibrary.FilesToDiskScript(ctx, nil, namespace, config.Spec.Files)
	check(err)
	return files + "\n" + extensionlibrary.UnitsToDiskScript(config.Spec.Units)
}

func serve[Input any](function func(Input) any) {
	var input Input
	decoder := json.NewDecoder(os.Stdin)
	decoder.DisallowUnknownFields()
	check(decoder.Decode(&input))
	check(json.NewEncoder(os.Stdout).Encode(function(input)))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	check(features.DefaultFeatureGate.Add(features.AllFeatureGates))
	switch name := os.Args[len(os.Args)-1]; name {
	case "configs":
		serve(configs)
	case "secret":
		serve(secret)
	case "shell":
		serve(shell)
	case "faults":
		serve(faults)
	case "unready":
		serve(unready)
	case "maintained":
		serve(maintained)
	default:
		log.Fatalf("there is no function %s", name)
	}
}
