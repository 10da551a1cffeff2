// Device and pinned memory, and copies.
//
// Each allocation starts out poisoned and ends at a page that can't be touched, and no address is used twice.

#include <sys/mman.h>
#include <unistd.h>

#include "stand_in.h"

namespace {

struct Block : Object {
    size_t bytes;
    bool pinned;
    char* mapping;
    size_t mapped;
    bool freeing = false;
};

auto& blocks = *new std::map<CUdeviceptr, Block>;

CUdeviceptr allocate(size_t bytes, bool pinned) {
    const size_t page = getpagesize(), rounded = (bytes + 255) / 256 * 256, inner = (rounded + page - 1) / page * page;
    const CUcontext context = current_context();
    require(bytes > 0, CUDA_ERROR_INVALID_VALUE, "an allocation of 0 bytes");
    const size_t capacity = strtoull(setting("STAND_IN_MEMORY", "85899345920"), nullptr, 10);
    require(pinned || context->allocated + bytes <= capacity, CUDA_ERROR_OUT_OF_MEMORY, "");
    char* mapping = (char*)mmap(nullptr, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(mapping != MAP_FAILED && mprotect(mapping + page, inner, PROT_READ | PROT_WRITE) == 0, CUDA_ERROR_OUT_OF_MEMORY, "");
    char* start = mapping + page + inner - rounded;
    if (!is_dry()) memset(start, 0xff, bytes);
    blocks.insert({CUdeviceptr(start), Block{{}, bytes, pinned, mapping, inner + 2 * page}});
    context->allocated += pinned ? 0 : bytes;
    return CUdeviceptr(start);
}

// Claims an allocation for freeing, and returns the work that frees it.
Work release(CUdeviceptr address, bool pinned) {
    const auto found = blocks.find(address);
    require(found != blocks.end() && !found->second.freeing && found->second.pinned == pinned, CUDA_ERROR_INVALID_VALUE,
            "this is not an allocation, or it was freed already");
    found->second.freeing = true;
    return [=] {
        Block& block = found->second;
        mmap(block.mapping, block.mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        block.context->allocated -= pinned ? 0 : block.bytes;
        block.destroy();
        blocks.erase(found);
    };
}

void copy(CUdeviceptr to, bool to_host, CUdeviceptr from, bool from_host, size_t bytes, CUstream stream) {
    const auto check = [=](CUresult code) {
        check_memory(to, bytes, to_host, code);
        check_memory(from, bytes, from_host, code);
    };
    check(CUDA_ERROR_INVALID_VALUE);
    require(to + bytes <= from || from + bytes <= to, CUDA_ERROR_INVALID_VALUE, "the two ranges overlap");
    enqueue(stream, [=] {
        check(CUDA_ERROR_ILLEGAL_ADDRESS);
        if (!is_dry()) memcpy((void*)to, (void*)from, bytes);
    });
}

void require_pools(CUstream stream) {
    require(current_context()->has_pools, CUDA_ERROR_NOT_SUPPORTED, "this card has no memory pools");
    require(!live(stream, "the stream")->capture, CUDA_ERROR_NOT_SUPPORTED, "in a capture, memory would be the graph's");
}

}

void check_memory(CUdeviceptr address, size_t bytes, bool pinned, CUresult code) {
    auto found = blocks.upper_bound(address);
    if (found == blocks.begin() || (--found, address >= found->first + found->second.bytes) || found->second.pinned != pinned) {
        throw Refusal{code, pinned ? "host memory is not pinned, or was freed" : "device memory was freed, or never allocated"};
    }
    if (address + bytes > found->first + found->second.bytes) throw Refusal{code, "a range runs past its allocation"};
    if (found->second.context != current_context()) throw Refusal{code, "memory is another context's"};
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
    return api(__func__, Needs::Unsafe, [&] { *address = allocate(bytes, false); });
}

// A driver may wait for the stream here, but does not promise to.
CUresult cuMemFree(CUdeviceptr address) {
    return api(__func__, Needs::Unsafe, [&] { release(address, false)(); });
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
    return api(__func__, Needs::Context, [&] {
        require_pools(stream);
        *address = allocate(bytes, false);
    });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    return api(__func__, Needs::Context, [&] {
        require_pools(stream);
        enqueue(stream, release(address, false));
    });
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned) {
    return api(__func__, Needs::Unsafe, [&] { *address = (void*)allocate(bytes, true); });
}

CUresult cuMemFreeHost(void* address) {
    return api(__func__, Needs::Unsafe, [&] { release(CUdeviceptr(address), true)(); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
    return api(__func__, Needs::Context, [&] { copy(to, false, CUdeviceptr(from), true, bytes, stream); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return api(__func__, Needs::Context, [&] { copy(CUdeviceptr(to), true, from, false, bytes, stream); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return api(__func__, Needs::Context, [&] { copy(to, false, from, false, bytes, stream); });
}
