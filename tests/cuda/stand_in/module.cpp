// Modules and launches.

#include <dlfcn.h>
#include <unistd.h>

#include <ctime>

#include "kernel.h"
#include "stand_in.h"

struct CUmod_st : Object {
    // As it was first compiled, and perhaps optimised.
    std::vector<void*> libraries;
    // Null in a dry run.
    const Manifest* manifest = nullptr;
    double seconds_run = 0;
};

namespace {

constexpr size_t MAX_STATIC_SHARED = 48 << 10, MAX_PARAMETER_BYTES = 32764;

void* open_library(const char* bytes, size_t count) {
    // Kernels call back into this library, whose names must be global for them to find.
    Dl_info self;
    dladdr((void*)&open_library, &self);
    dlopen(self.dli_fname, RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD);
    static long opened = 0;
    std::string path = setting("TMPDIR", "/tmp") + ("/stand-in-" + std::to_string(opened++)) + "-XXXXXX";
    const int file = mkstemp(path.data());
    const bool written = file >= 0 && write(file, bytes, count) == ssize_t(count);
    close(file);
    void* library = written ? dlopen(path.c_str(), RTLD_NOW) : nullptr;
    unlink(path.c_str());
    if (!library) throw Refusal{CUDA_ERROR_INVALID_IMAGE, written ? dlerror() : "the image could not be written"};
    return library;
}

double processor_seconds() {
    timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

// Most kernels run for less time than they take to compile. The few others are compiled again, to the same results.
const Manifest* warmed(CUmodule module, double& since) {
    module->seconds_run -= since;
    module->seconds_run += since = processor_seconds();
    if (module->seconds_run > 0.3 && module->libraries.size() == 1 && !setting("STAND_IN_FLAGS", nullptr)) {
        std::string log;
        const std::string object = host_object(module->manifest->source, "-O1 -ffp-contract=off", log);
        require(!object.empty(), CUDA_ERROR_LAUNCH_FAILED, log);
        module->libraries.push_back(open_library(object.data(), object.size()));
        module->manifest = (const Manifest*)dlsym(module->libraries.back(), "manifest");
    }
    return module->manifest;
}

}

CUresult cuModuleLoadData(CUmodule* module, const void* data) {
    return api(__func__, Needs::Context, [&] {
        Image image;
        require(memcmp(data, IMAGE_MAGIC, sizeof IMAGE_MAGIC) == 0, CUDA_ERROR_INVALID_IMAGE, "this is no cubin");
        memcpy(&image, data, sizeof image);
        const int card = current_context()->architecture;
        require((image.is_ptx || image.architecture / 10 == card / 10) && image.architecture <= card,
                CUDA_ERROR_NO_BINARY_FOR_GPU, "the cubin is for another architecture");
        void* library = image.bytes ? open_library((const char*)data + sizeof image, image.bytes) : nullptr;
        const auto* manifest = library ? (const Manifest*)dlsym(library, "manifest") : nullptr;
        require(!manifest || size_t(manifest->shared_end - manifest->shared) <= MAX_STATIC_SHARED,
                CUDA_ERROR_INVALID_IMAGE, "the kernel has more than 48 KiB of static shared memory");
        *module = new CUmod_st{{}, std::vector<void*>(library != nullptr, library), manifest};
    });
}

CUresult cuModuleUnload(CUmodule module) {
    return api(__func__, Needs::Context, [&] {
        live(module, "the module")->destroy();
        for (void* library : module->libraries) dlclose(library);
    });
}

// A module has one function, which goes by the module's handle.
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    return api(__func__, Needs::Context, [&] {
        const Manifest* manifest = live(module, "the module")->manifest;
        require(!manifest || strcmp(manifest->name, name) == 0, CUDA_ERROR_NOT_FOUND, "the module has no such function");
        *function = CUfunction(module);
    });
}

Work kernel_work(const CUDA_KERNEL_NODE_PARAMS& launch) {
    const CUmodule module = live(CUmodule(launch.func), "the function");
    const unsigned grid[] = {launch.gridDimX, launch.gridDimY, launch.gridDimZ};
    const unsigned block[] = {launch.blockDimX, launch.blockDimY, launch.blockDimZ};
    const unsigned most_blocks[] = {0x7fffffff, 65535, 65535}, most_threads[] = {1024, 1024, 64};
    for (int axis = 0; axis < 3; axis++) {
        require(grid[axis] >= 1 && grid[axis] <= most_blocks[axis], CUDA_ERROR_INVALID_VALUE, "the grid is empty or too large");
        require(block[axis] >= 1 && block[axis] <= most_threads[axis], CUDA_ERROR_INVALID_VALUE, "the block is empty or too large");
    }
    const Manifest* manifest = module->manifest;
    if (!manifest) return [] {};
    require(block[0] * block[1] * block[2] <= std::min(manifest->launch_bound, 1024u), CUDA_ERROR_INVALID_VALUE,
            "the block has more threads than the kernel's launch bound");
    require(launch.sharedMemBytes == 0 && !launch.extra, CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks this kind of launch");

    // Each in memory of its own, aligned for any vector.
    std::vector<std::vector<long double>> values;
    size_t total = 0;
    for (const Parameter* parameter = manifest->parameters; parameter->bytes; parameter++) {
        require(launch.kernelParams, CUDA_ERROR_INVALID_VALUE, "the kernel has parameters, and is given none");
        values.emplace_back(parameter->bytes / sizeof(long double) + 1);
        memcpy(values.back().data(), launch.kernelParams[values.size() - 1], parameter->bytes);
        total += (parameter->bytes + 7) / 8 * 8;
    }
    require(total <= MAX_PARAMETER_BYTES, CUDA_ERROR_INVALID_VALUE, "the parameters are too large");

    return [=]() mutable {
        require(module->alive, CUDA_ERROR_LAUNCH_FAILED, "a kernel's module was unloaded before it ran");
        std::vector<void*> addresses;
        for (auto& value : values) addresses.push_back(value.data());
        try {
            // A kernel checks its indices against the size that follows each address, so that size must be true.
            for (size_t i = 0; i + 1 < values.size(); i++) {
                if (!manifest->parameters[i].is_address) continue;
                check_memory(*(CUdeviceptr*)addresses[i], *(unsigned*)addresses[i + 1], false, CUDA_ERROR_ILLEGAL_ADDRESS);
            }
            double since = processor_seconds();
            run_grid([&] { return warmed(module, since); }, addresses.data(), grid, block);
            warmed(module, since);
        } catch (const Refusal& fault) {
            throw Refusal{fault.code, fault.reason + ", in " + manifest->name + " (" + manifest->source + ")"};
        }
    };
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
                        void** extra) {
    return api(__func__, Needs::Context, [&] {
        enqueue(stream, kernel_work({function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, parameters, extra}));
    });
}
