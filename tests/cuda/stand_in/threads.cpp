// Runs a block's threads as fibers. Each runs until it returns or must wait for others.
//
// Blocks, warps and lanes take turns forwards in one launch and backwards in the next, so a kernel that lacks a barrier
// reads poison or stale data one way or the other.

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdio>

#include "kernel.h"
#include "stand_in.h"

Axes threadIdx, blockIdx, gridDim;

namespace {

constexpr size_t STACK_BYTES = 1 << 20;
constexpr unsigned POISON = ~0u;

enum class State { Ready, AtBarrier, AtMeeting, AtActiveMask, Done };

struct Fiber {
    jmp_buf place;
    bool exists;
    State state;
    Axes id;
    // Where it waits, for which lanes, what it brings, and whose value it wants.
    unsigned line, lanes, value, source;
    Met met;
    float factors[2][8];
};

Fiber fibers[1024], *running;
jmp_buf scheduler;
const Manifest* code;
void** arguments;
CUresult fault_code;
char fault_text[256];

void wait_as(State state, unsigned line) {
    running->state = state;
    running->line = line;
    if (!_setjmp(running->place)) _longjmp(scheduler, 1);
}

void fiber_main() {
    for (;;) {
        code->run(arguments);
        wait_as(State::Done, 0);
    }
}

// A fiber that is left halfway is made anew for the next launch.
[[noreturn]] void fail(CUresult code) {
    fault_code = code;
    _longjmp(scheduler, 1);
}

void resume(Fiber& fiber) {
    running = &fiber;
    nanoseconds += 100;
    threadIdx = fiber.id;
    if (_setjmp(scheduler)) return;
    if (fiber.exists) _longjmp(fiber.place, 1);
    static char* stacks = (char*)mmap(nullptr, 1024 * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    const size_t index = &fiber - fibers;
    ucontext_t start;
    getcontext(&start);
    // Staggered, so that the tops of the stacks don't all share a line of the cache.
    start.uc_stack = {stacks + index * STACK_BYTES, 0, STACK_BYTES - index % 64 * 1088};
    mprotect(start.uc_stack.ss_sp, 4096, PROT_NONE);
    makecontext(&start, fiber_main, 0);
    fiber.exists = true;
    setcontext(&start);
}

unsigned lanes_where(const Fiber* warp, unsigned count, State state, unsigned line) {
    unsigned found = 0;
    for (unsigned lane = 0; lane < count; lane++) found |= unsigned(warp[lane].state == state && warp[lane].line == line) << lane;
    return found;
}

// Lets one group of waiting lanes go on, if there is one that can.
bool release_group(Fiber* warp, unsigned count) {
    const unsigned alive = (~0u >> (32 - count)) & ~lanes_where(warp, count, State::Done, 0);
    const Fiber* earliest = nullptr;
    unsigned group = 0;
    for (const Fiber* fiber = warp; fiber < warp + count && !group; fiber++) {
        if (fiber->state == State::AtActiveMask && (!earliest || fiber->line < earliest->line)) earliest = fiber;
        const unsigned wanted = fiber->lanes & alive;
        if (fiber->state == State::AtMeeting && !(wanted & ~lanes_where(warp, count, State::AtMeeting, fiber->line))) group = wanted;
    }
    // Those that are furthest behind go first, so the warp comes together again where it can.
    if (!group && earliest) group = lanes_where(warp, count, State::AtActiveMask, earliest->line);
    unsigned ballot = 0;
    for (unsigned lane = 0; lane < count; lane++) ballot |= (warp[lane].value != 0) << lane & group;
    for (unsigned lane = 0; lane < count; lane++) {
        if (!(group >> lane & 1)) continue;
        const unsigned source = warp[lane].source;
        warp[lane].met = {group >> source & 1 ? warp[source].value : POISON, ballot, group};
        warp[lane].state = State::Ready;
    }
    return group;
}

void run_warp(Fiber* warp, unsigned count, bool backwards) {
    for (bool waits = true; waits;) {
        waits = false;
        for (unsigned i = 0; i < count; i++) {
            Fiber& fiber = warp[backwards ? count - 1 - i : i];
            if (fiber.state == State::Ready) resume(fiber);
            if (fault_code) throw Refusal{fault_code, fault_text};
            waits |= fiber.state == State::AtMeeting || fiber.state == State::AtActiveMask;
        }
        if (waits && !release_group(warp, count)) throw Refusal{CUDA_ERROR_LAUNCH_TIMEOUT, "a warp waits for a lane that never comes"};
    }
}

void run_block(unsigned threads, bool backwards) {
    for (unsigned i = 0; i < threads; i++) fibers[i].state = State::Ready;
    for (unsigned line = 1; line != 0;) {
        const unsigned warps = (threads + 31) / 32;
        for (unsigned i = 0; i < warps; i++) {
            const unsigned first = 32 * (backwards ? warps - 1 - i : i);
            run_warp(fibers + first, std::min(32u, threads - first), backwards);
        }
        // A card lets threads that have returned miss a barrier, but WGSL does not.
        line = fibers[0].line;
        for (unsigned i = 0; i < threads; i++) {
            if (fibers[i].line != line) throw Refusal{CUDA_ERROR_LAUNCH_TIMEOUT, "a barrier is not reached by all of a block"};
            fibers[i].state = State::Ready;
        }
    }
}

// Tensor-core instructions need the whole warp, and the same `value` from each lane.
void whole_warp(unsigned value, unsigned line) {
    const Met met = stand_in_meet(~0u, value, 0, line);
    if (met.present != ~0u || met.value != value) stand_in_fault("a matrix is not used alike by a whole warp", 0, 0);
}

}

void run_grid(const std::function<const Manifest*()>& kernel, void** parameters, const unsigned grid[3], const unsigned block[3]) {
    static bool backwards = false;
    backwards = !backwards;
    arguments = parameters;
    gridDim = {grid[0], grid[1], grid[2]};
    const unsigned threads = block[0] * block[1] * block[2];
    for (unsigned i = 0; i < threads; i++) fibers[i].id = {i % block[0], i / block[0] % block[1], i / block[0] / block[1]};
    try {
        for (size_t i = 0, blocks = size_t(grid[0]) * grid[1] * grid[2]; i < blocks; i++) {
            const size_t n = backwards ? blocks - 1 - i : i;
            blockIdx = {unsigned(n % grid[0]), unsigned(n / grid[0] % grid[1]), unsigned(n / grid[0] / grid[1])};
            code = kernel();
            if (code->shared) memset(code->shared, 0xff, code->shared_end - code->shared);
            run_block(threads, backwards != (n % 2 == 1));
        }
    } catch (const Refusal&) {
        fault_code = CUDA_SUCCESS;
        for (Fiber& fiber : fibers) fiber.exists = false;
        throw;
    }
}

float float_from_bits16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
unsigned short bits16_from_float(float x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }

extern "C" {

float float_from_half(unsigned short bits) { return float_from_bits16(bits); }
unsigned short half_from_float(float x) { return bits16_from_float(x); }
unsigned lane_number() { return (running - fibers) % 32; }

bool stand_in_fault(const char* what, unsigned a, unsigned b) {
    const int length = snprintf(fault_text, sizeof fault_text, what, a, b);
    snprintf(fault_text + length, sizeof fault_text - length, " (thread %ld of block %u)", running - fibers, blockIdx.x);
    fail(CUDA_ERROR_ILLEGAL_ADDRESS);
}

void stand_in_barrier(unsigned line) { wait_as(State::AtBarrier, line); }

Met stand_in_meet(unsigned lanes, unsigned value, unsigned source, unsigned line) {
    if (!(lanes >> lane_number() & 1)) stand_in_fault("lane %u is not in its own mask, %#x", lane_number(), lanes);
    running->lanes = lanes;
    running->value = value;
    running->source = source;
    wait_as(State::AtMeeting, line);
    return running->met;
}

unsigned stand_in_active(unsigned line) {
    running->source = 0;
    wait_as(State::AtActiveMask, line);
    return running->met.present;
}

// Each lane holds eight elements: of a factor in the order of memory, and of the sums by rows.
void stand_in_move_matrix(unsigned* fragment, char* place, unsigned stride, unsigned size, bool transpose, bool store) {
    whole_warp(unsigned(size_t(place)) ^ stride << 20, 0xfff0);
    if (size_t(place) % 32 != 0 || stride * size % 16 != 0) {
        stand_in_fault("a matrix starts %u bytes past a multiple of 32, with a stride of %u bytes", size_t(place) % 32, stride * size);
    }
    for (unsigned i = 0; i < 8; i++) {
        const unsigned n = 32 * i + lane_number(), run = transpose ? n % 16 : n / 16, within = transpose ? n / 16 : n % 16;
        char* element = place + (size_t(run) * stride + within) * size;
        store ? memcpy(element, fragment + i, size) : memcpy(fragment + i, element, size);
    }
}

void stand_in_multiply(float* sums, const float* a, bool a_rows, const float* b, bool b_rows) {
    for (unsigned i = 0; i < 8; i++) {
        running->factors[0][i] = a[i];
        running->factors[1][i] = b[i];
    }
    whole_warp(a_rows + 2 * b_rows, 0xfff1);
    const Fiber* warp = running - lane_number();
    const auto element = [&](int side, bool rows, unsigned row, unsigned column) {
        const unsigned n = rows ? 16 * row + column : 16 * column + row;
        return warp[n % 32].factors[side][n / 32];
    };
    for (unsigned i = 0; i < 8; i++) {
        const unsigned n = 32 * i + lane_number();
        for (unsigned k = 0; k < 16; k++) sums[i] += element(0, a_rows, n / 16, k) * element(1, b_rows, k, n % 16);
    }
    whole_warp(0, 0xfff2);
}

}
