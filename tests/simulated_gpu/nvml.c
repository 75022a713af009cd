/* NVML for one simulated GPU. build.sh makes every other function answer "not supported". */
#define ANSWER(name, parameters, statement) int name parameters { statement; return 0; }

static void copy(char *to, const char *from)
{
	while ((*to++ = *from++))
		;
}

const char *nvmlErrorString(int code) { return "simulated error"; }
ANSWER(nvmlInit_v2, (void), )
ANSWER(nvmlShutdown, (void), )
ANSWER(nvmlSystemGetDriverVersion, (char *text), copy(text, DRIVER_VERSION))
ANSWER(nvmlDeviceGetCount_v2, (unsigned *count), *count = 1)
ANSWER(nvmlDeviceGetHandleByIndex_v2, (unsigned index, const void **device), *device = "")
ANSWER(nvmlDeviceGetHandleByUUID, (const char *uuid, const void **device), *device = "")
ANSWER(nvmlDeviceGetName, (void *device, char *text), copy(text, "Simulated GPU"))
ANSWER(nvmlDeviceGetUUID, (void *device, char *text),
       copy(text, "GPU-00000000-0000-0000-0000-000000000001"))
ANSWER(nvmlDeviceGetIndex, (void *device, unsigned *index), *index = 0)
ANSWER(nvmlDeviceGetMinorNumber, (void *device, unsigned *minor), *minor = 0)
ANSWER(nvmlDeviceGetCudaComputeCapability, (void *device, int *major, int *minor),
       *major = 7; *minor = 5)
ANSWER(nvmlDeviceGetMaxMigDeviceCount, (void *device, unsigned *count), *count = 0)
ANSWER(nvmlDeviceIsMigDeviceHandle, (void *device, unsigned *is), *is = 0)
/* busId comes after the legacy id and five numbers. */
ANSWER(nvmlDeviceGetPciInfo_v3, (void *device, char *info), copy(info + 36, "00000001:00:00.0"))
