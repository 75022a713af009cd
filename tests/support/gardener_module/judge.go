package main

import (
	"encoding/json"
	"log"

	"github.com/Masterminds/semver/v3"
	corehelper "github.com/gardener/gardener/pkg/api/core/v1beta1/helper"
	corevalidation "github.com/gardener/gardener/pkg/api/core/validation"
	extensionvalidation "github.com/gardener/gardener/pkg/api/extensions/validation"
	operatorvalidation "github.com/gardener/gardener/pkg/api/operator/v1alpha1/validation"
	internal "github.com/gardener/gardener/pkg/apis/core"
	"github.com/gardener/gardener/pkg/apis/core/install"
	core "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	extensions "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	operator "github.com/gardener/gardener/pkg/apis/operator/v1alpha1"
	maintenance "github.com/gardener/gardener/pkg/controllermanager/controller/shoot/maintenance/helper"
	"github.com/gardener/gardener/pkg/utils/kubernetes/health"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// faults decodes an object strictly, gives it its defaults, and returns what Gardener's validation
// finds. Admission plug-ins, which need a garden cluster, do not run.
func faults(document json.RawMessage) any {
	scheme := runtime.NewScheme()
	install.Install(scheme)
	check(extensions.AddToScheme(scheme))
	check(operator.AddToScheme(scheme))
	codecs := serializer.NewCodecFactory(scheme, serializer.EnableStrict)
	object, kind, err := codecs.UniversalDeserializer().Decode(document, nil, nil)
	if err != nil {
		return []string{err.Error()}
	}
	if kind.Group == internal.GroupName {
		scheme.Default(object)
		object, err = scheme.ConvertToVersion(object, internal.SchemeGroupVersion)
		check(err)
	}
	messages := []string{}
	for _, fault := range validate(object) {
		messages = append(messages, fault.Error())
	}
	return messages
}

func validate(object runtime.Object) field.ErrorList {
	switch typed := object.(type) {
	case *internal.Shoot:
		return corevalidation.ValidateShoot(typed)
	case *internal.CloudProfile:
		return corevalidation.ValidateCloudProfile(typed)
	case *internal.NamespacedCloudProfile:
		return corevalidation.ValidateNamespacedCloudProfile(typed)
	case *internal.ControllerDeployment:
		return corevalidation.ValidateControllerDeployment(typed)
	case *internal.ControllerRegistration:
		return corevalidation.ValidateControllerRegistration(typed)
	case *operator.Extension:
		return operatorvalidation.ValidateExtension(typed)
	case *extensions.OperatingSystemConfig:
		return extensionvalidation.ValidateOperatingSystemConfig(typed)
	}
	log.Fatalf("no validation is known for %T", object)
	return nil
}

// unready returns why gardenlet would go on waiting for an Extension, or an empty text.
func unready(extension extensions.Extension) any {
	if err := health.CheckExtensionObject(&extension); err != nil {
		return err.Error()
	}
	return ""
}

type maintainedPool struct {
	Worker     core.Worker
	Image      core.MachineImage
	Kubelet    string
	AutoUpdate bool
}

// maintained returns the OS version to which maintenance moves each pool, or an empty text.
func maintained(pools []maintainedPool) any {
	versions := []string{}
	for _, pool := range pools {
		current := pool.Worker.Machine.Image
		suited := maintenance.FilterMachineImageVersions(
			&pool.Image, pool.Worker, semver.MustParse(pool.Kubelet), &core.MachineType{}, nil,
		)
		// The reconciler keeps these three lines' decision to itself.
		isListed, index := corehelper.ShootMachineImageVersionExists(*suited, *current)
		isForced := !isListed || corehelper.VersionIsExpired(suited.Versions[index].ExpirableVersion)
		version := ""
		if isForced || pool.AutoUpdate {
			// It fails if there is no version to go to.
			version, _ = maintenance.DetermineMachineImageVersion(current, suited, isForced)
		}
		versions = append(versions, version)
	}
	return versions
}
