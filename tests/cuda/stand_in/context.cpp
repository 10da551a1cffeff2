// Cards, contexts and errors.

#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "stand_in.h"

namespace {

// A new card, an old one that can't allocate in stream order, and one that is too old.
CUctx_st cards[] = {{atoi(setting("STAND_IN_ARCHITECTURE", "90")), true}, {75, false}, {61, false}};
bool initialised = false;
auto& big_lock = *new std::mutex;
auto& counts = *new std::map<std::string, long>;
// Plain arrays, since destructors of other thread-locals may still call the driver.
thread_local CUcontext context_stack[16];
thread_local int context_depth = 0;
thread_local CUresult last_code = CUDA_SUCCESS;
thread_local char last_reason[512];

CUcontext card(CUdevice device) {
    require(device >= 0 && device < int(std::size(cards)), CUDA_ERROR_INVALID_DEVICE, "there is no such card");
    return &cards[device];
}

}

const char* setting(const char* name, const char* otherwise) { return getenv(name) ? getenv(name) : otherwise; }

CUcontext current_context() {
    require(context_depth > 0, CUDA_ERROR_INVALID_CONTEXT, "no context is current on this thread");
    const CUcontext context = context_stack[context_depth - 1];
    require(context->references > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED, "the current context was released");
    return context;
}

Object::Object() : context(current_context()) { counts["live objects"]++; }

void Object::destroy() {
    alive = false;
    counts["live objects"]--;
}

CUresult api(const char* name, Needs needs, const std::function<void()>& body) {
    const std::lock_guard<std::mutex> guard(big_lock);
    counts[name]++;
    bool is_news = true;
    try {
        require(needs == Needs::Nothing || initialised, CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called");
        if (needs >= Needs::Context && current_context()->fault.code != CUDA_SUCCESS) {
            is_news = false;
            throw current_context()->fault;
        }
        if (needs == Needs::Unsafe) forbid_during_capture();
        body();
        return CUDA_SUCCESS;
    } catch (const Refusal& refusal) {
        // A refusal without a reason is an answer that a correct program may get.
        if (is_news && !refusal.reason.empty()) fprintf(stderr, "stand-in: %s: %s\n", name, refusal.reason.c_str());
        snprintf(last_reason, sizeof last_reason, "%s", refusal.reason.c_str());
        return last_code = refusal.code;
    }
}

// For tests: the calls so far of the function `name`, or another count.
extern "C" long stand_in_count(const char* name) {
    const std::lock_guard<std::mutex> guard(big_lock);
    return counts[name];
}

CUresult cuGetErrorString(CUresult error, const char** text) {
    *text = error == last_code && *last_reason ? last_reason : "no more is known";
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
    *version = atoi(setting("STAND_IN_DRIVER_VERSION", "13000"));
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
    return api(__func__, Needs::Nothing, [&] {
        require(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
        require(*setting("CUDA_VISIBLE_DEVICES", "all") != 0, CUDA_ERROR_NO_DEVICE, "");
        initialised = true;
    });
}

CUresult cuDeviceGetCount(int* count) {
    return api(__func__, Needs::Driver, [&] { *count = std::size(cards); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
    return api(__func__, Needs::Driver, [&] { *device = card(ordinal) - cards; });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
    return api(__func__, Needs::Driver, [&] { snprintf(name, length, "CPU stand-in for sm_%d", card(device)->architecture); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
    return api(__func__, Needs::Driver, [&] {
        switch (attribute) {
            case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = card(device)->architecture / 10; break;
            case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = card(device)->architecture % 10; break;
            case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: *value = card(device)->has_pools; break;
            case CU_DEVICE_ATTRIBUTE_INTEGRATED: *value = 0; break;
            default: throw Refusal{CUDA_ERROR_INVALID_VALUE, "the stand-in lacks this attribute"};
        }
    });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    return api(__func__, Needs::Driver, [&] { (*context = card(device))->references++; });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    return api(__func__, Needs::Driver, [&] {
        require(card(device)->references > 0, CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
        if (--card(device)->references == 0) card(device)->fault = {CUDA_SUCCESS, ""};
    });
}

CUresult cuCtxPushCurrent(CUcontext context) {
    return api(__func__, Needs::Driver, [&] {
        require(context && context->references > 0, CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
        require(context_depth < int(std::size(context_stack)), CUDA_ERROR_INVALID_VALUE, "pushes are not being popped");
        context_stack[context_depth++] = context;
    });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
    return api(__func__, Needs::Driver, [&] {
        require(context_depth > 0, CUDA_ERROR_INVALID_CONTEXT, "no context is current on this thread");
        context_depth--;
        if (context) *context = context_stack[context_depth];
    });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
    return api(__func__, Needs::Driver, [&] { *context = context_depth > 0 ? context_stack[context_depth - 1] : nullptr; });
}
