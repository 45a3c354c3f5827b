/* The GPUs that there are, and errors. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "doubles/runtime_state.h"

#define MAX_DEVICES 16

static _Thread_local int current = -1;

static sw_double_settings settings;

/* Emulation is slow, so only a test that asks for the trial of the kernels gets it. */
__attribute__((constructor)) static void skip_the_trial(void)
{
    setenv("SHARDWRIGHT_TEST_TRIAL", "0", 0);
}

static void read_environment(void)
{
    settings =
        (sw_double_settings){getenv("CUDA_VISIBLE_DEVICES"),   getenv("SW_EMULATION_SEED"),
                             getenv("SHARDWRIGHT_RANK"),       getenv("SW_EMULATION_MEMORY_MIB"),
                             getenv("SW_EMULATION_SLOW"),      getenv("SW_EMULATION_DROP"),
                             getenv("SW_EMULATION_UNGUARDED"), getenv("SW_EMULATION_DAMAGE"),
                             getenv("SW_EMULATION_DRIVER"),    getenv("SW_EMULATION_IDLE_RANK")};
}

const sw_double_settings *sw_double_environment(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_environment);
    return &settings;
}

bool sw_double_skips_kernels(void)
{
    const sw_double_settings *given = sw_double_environment();
    return given->idle_rank && strcmp(given->idle_rank, given->rank ? given->rank : "0") == 0;
}

void sw_double_fail(const char *problem)
{
    fprintf(stderr, "CUDA emulation: %s\n", problem);
    abort();
}

static int list_devices(int numbers[MAX_DEVICES])
{
    const char *setting = sw_double_environment()->devices, *text = setting ? setting : "0";
    int count = 0;
    for (char *end; count < MAX_DEVICES; text = end + (*end == ',')) {
        numbers[count] = (int)strtol(text, &end, 10);
        if (end == text) break;
        count++;
    }
    return count;
}

/* CUDA would take GPU 0, which is the wrong one on all ranks but the first. */
int sw_double_current_device(void)
{
    if (current < 0) sw_double_fail("this thread has not chosen its GPU");
    return current;
}

int sw_double_physical_device(void)
{
    int numbers[MAX_DEVICES] = {0};
    list_devices(numbers);
    return numbers[sw_double_current_device()];
}

bool sw_double_sees(int physical_device)
{
    int numbers[MAX_DEVICES];
    for (int i = list_devices(numbers) - 1; i >= 0; i--)
        if (numbers[i] == physical_device) return true;
    return false;
}

static int driver_version(void)
{
    const char *setting = sw_double_environment()->driver;
    return setting ? (int)strtol(setting, NULL, 10) : CUDART_VERSION;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    int numbers[MAX_DEVICES];
    *count = 0;
    if (driver_version() / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
    *count = list_devices(numbers);
    return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int device)
{
    int numbers[MAX_DEVICES];
    if (device != current && (device < 0 || device >= list_devices(numbers)))
        return cudaErrorInvalidDevice;
    current = device;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device)
{
    *device = sw_double_current_device();
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    int numbers[MAX_DEVICES];
    if (device < 0 || device >= list_devices(numbers)) return cudaErrorInvalidDevice;
    *prop = (struct cudaDeviceProp){.name = "an emulated GPU",
                                    .major = 8,
                                    .multiProcessorCount = 4,
                                    .totalGlobalMem = (size_t)80 << 30};
    memcpy(prop->uuid.bytes, &numbers[device], sizeof *numbers);
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    *driverVersion = driver_version();
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attr, const void *func)
{
    *attr = (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024};
    return func ? cudaSuccess : cudaErrorInvalidDeviceFunction;
}

cudaError_t cudaGetLastError(void)
{
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error)
{
    switch (error) {
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    case cudaErrorNoDevice: return "no CUDA-capable device is detected";
    case cudaErrorIllegalAddress: return "an illegal memory access was encountered";
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    default: return "invalid argument";
    }
}
