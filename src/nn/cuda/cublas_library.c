#include "nn/cuda/cublas_library.h"

#include <dlfcn.h>
#include <string.h>

#define QUOTED(text) #text
#define FILE_NAME_OF(release) "libcublasLt.so." QUOTED(release)
#define FILE_NAME FILE_NAME_OF(CUBLAS_VER_MAJOR)

static sw_status find(void *file, const char *name, void *function)
{
    void *address = dlsym(file, name);
    memcpy(function, &address, sizeof address);
    return address ? SW_OK : SW_FAIL(SW_ERR_UNSUPPORTED, FILE_NAME " lacks %s", name);
}

sw_status sw_cublas_load(sw_cublas_library *library)
{
    void *file = dlopen(FILE_NAME, RTLD_NOW | RTLD_LOCAL);
    if (!file) file = dlopen(SW_CUDA_LIBRARY_DIR "/" FILE_NAME, RTLD_NOW | RTLD_LOCAL);
    if (!file)
        return SW_FAIL(SW_ERR_UNSUPPORTED,
                       "could not load cuBLASLt (%s); add the folder of " FILE_NAME
                       " to LD_LIBRARY_PATH",
                       dlerror());
#define FIND(name) SW_TRY(find(file, #name, &library->name));
    SW_CUBLAS_FUNCTIONS(FIND)
    return SW_OK;
}
