// A stand-in for NVIDIA's driver, NVRTC and cuBLAS, which runs kernels on the CPU. docs/cuda.md lists what it enforces.
//
// It is built against NVIDIA's own cuda.h and nvrtc.h, so its signatures and constants are theirs. A stream does
// nothing until the host waits for it, which is the latest that a card may. Objects are never deleted, so a stale
// handle is always recognised. Every breach of a rule is also printed, on a line that starts with "stand-in:".
#pragma once

#include <cuda.h>

#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

struct Refusal {
    CUresult code;
    std::string reason;
};

inline void require(bool condition, CUresult code, const std::string& reason) {
    if (!condition) throw Refusal{code, reason};
}

struct CUctx_st {
    int architecture;
    bool has_pools;
    int references = 0;
    size_t allocated = 0;
    // A kernel's fault, which every call reports until the context is released.
    Refusal fault{CUDA_SUCCESS, ""};
};

struct Object {
    CUcontext context;
    bool alive = true;
    Object();
    void destroy();
};

// Something that a stream or a graph does. It has its own copy of its arguments.
using Work = std::function<void()>;

struct CUgraphNode_st {
    Work work;
    std::vector<size_t> after;
    // For a child graph, its count of nodes; for a kernel, 0.
    size_t children = 0;
    size_t place = 0;
    CUgraph graph = nullptr;
};

struct CUgraph_st : Object {
    std::deque<CUgraphNode_st> nodes;
    bool allocates = false;
};

struct CUstream_st : Object {
    std::deque<Work> queue;
    size_t issued = 0;
    CUgraph capture = nullptr;
    CUstreamCaptureMode mode;
    std::thread::id capturer;
    bool invalidated = false;
};

// What a call needs. An `Unsafe` one needs a context, and is forbidden while a capture is under way.
enum class Needs { Nothing, Driver, Context, Unsafe };

// Runs the body of an API call under the one lock, and turns a refusal into its code.
CUresult api(const char* name, Needs needs, const std::function<void()>& body);
CUcontext current_context();
const char* setting(const char* name, const char* otherwise);

// In a dry run sources are only gathered. No kernel or copy runs, so memory stays untouched, and reads as zeros.
inline bool is_dry() { return *setting("STAND_IN_DRY", ""); }

template <class T> T* live(T* object, const char* what) {
    require(object && object->alive, CUDA_ERROR_INVALID_HANDLE, std::string(what) + " is null or was destroyed");
    require(object->context == current_context(), CUDA_ERROR_INVALID_CONTEXT, std::string(what) + " is another context's");
    return object;
}

void enqueue(CUstream stream, Work work);
void forbid_during_capture();

// Refuses a range that is not inside one live allocation of the given kind.
void check_memory(CUdeviceptr address, size_t bytes, bool pinned, CUresult code);

// Checks a launch, and freezes its arguments.
Work kernel_work(const CUDA_KERNEL_NODE_PARAMS& launch);

// Runs one launch, and asks `kernel` for the code of each block.
struct Manifest;
void run_grid(const std::function<const Manifest*()>& kernel, void** parameters, const unsigned grid[3], const unsigned block[3]);

// The shared object for a kernel's file, built with `flags`, or nothing.
std::string host_object(const std::string& path, const std::string& flags, std::string& log);

// The card's clock. It counts the turns that threads take, so that the autotuner decides alike in every run.
inline unsigned long nanoseconds = 0;

float float_from_bits16(unsigned short bits);
unsigned short bits16_from_float(float x);

// What the stand-in's NVRTC gives as a cubin or as PTX: this, and then a shared object.
struct Image {
    char magic[8];
    int architecture;
    bool is_ptx;
    size_t bytes;
};
constexpr char IMAGE_MAGIC[8] = "standin";
