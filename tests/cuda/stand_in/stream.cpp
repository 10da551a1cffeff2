// Streams, events and capture.

#include <set>

#include "stand_in.h"

struct CUevent_st : Object {
    bool timed;
    CUstream stream = nullptr;
    // It has passed once the stream has done this many pieces of work.
    size_t place = 0;
    unsigned long time = 0;
    bool queried = false;
};

namespace {

auto& capturing = *new std::set<CUstream>;

bool has_reached(CUstream stream, size_t place) { return stream->issued - stream->queue.size() >= place; }

void run_until(CUstream stream, size_t place) {
    while (!has_reached(stream, place)) {
        const Work work = std::move(stream->queue.front());
        stream->queue.pop_front();
        nanoseconds += 1000;
        try {
            work();
        } catch (const Refusal& fault) {
            throw stream->context->fault = fault;
        }
    }
}

CUstream not_capturing(CUstream stream) {
    stream->invalidated = live(stream, "the stream")->capture != nullptr;
    require(!stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is being captured");
    return stream;
}

}

void enqueue(CUstream stream, Work work) {
    if (const CUgraph graph = live(stream, "the stream")->capture) {
        require(!stream->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture has already failed");
        graph->nodes.push_back({work, std::vector<size_t>(!graph->nodes.empty(), graph->nodes.size() - 1)});
    } else {
        stream->queue.push_back(work);
        stream->issued++;
    }
}

void forbid_during_capture() {
    for (const CUstream stream : capturing) {
        const bool is_mine = stream->capturer == std::this_thread::get_id();
        if (stream->mode == CU_STREAM_CAPTURE_MODE_GLOBAL || (is_mine && stream->mode != CU_STREAM_CAPTURE_MODE_RELAXED)) {
            stream->invalidated = true;
            throw Refusal{CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "this call is forbidden during a capture"};
        }
    }
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
    return api(__func__, Needs::Context, [&] {
        require(flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE, "unknown flags");
        *stream = new CUstream_st;
    });
}

CUresult cuStreamDestroy(CUstream stream) {
    return api(__func__, Needs::Context, [&] {
        run_until(not_capturing(stream), stream->issued);
        stream->destroy();
    });
}

CUresult cuStreamSynchronize(CUstream stream) {
    return api(__func__, Needs::Unsafe, [&] { run_until(not_capturing(stream), stream->issued); });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    return api(__func__, Needs::Context, [&] {
        require(!live(stream, "the stream")->capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is already being captured");
        stream->capture = new CUgraph_st;
        stream->mode = mode;
        stream->capturer = std::this_thread::get_id();
        stream->invalidated = false;
        capturing.insert(stream);
    });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
    return api(__func__, Needs::Context, [&] {
        const CUgraph captured = live(stream, "the stream")->capture;
        require(captured, CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
        require(stream->mode == CU_STREAM_CAPTURE_MODE_RELAXED || stream->capturer == std::this_thread::get_id(),
                CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
        capturing.erase(stream);
        stream->capture = nullptr;
        *graph = stream->invalidated ? nullptr : captured;
        if (stream->invalidated) captured->destroy();
        require(*graph, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "a forbidden call was made during the capture");
    });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
    return api(__func__, Needs::Context, [&] { (*event = new CUevent_st)->timed = !(flags & CU_EVENT_DISABLE_TIMING); });
}

CUresult cuEventDestroy(CUevent event) {
    return api(__func__, Needs::Context, [&] { live(event, "the event")->destroy(); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    return api(__func__, Needs::Context, [&] {
        live(event, "the event")->stream = not_capturing(stream);
        enqueue(stream, [=] { event->time = nanoseconds; });
        event->place = stream->issued;
        event->queried = false;
    });
}

CUresult cuEventSynchronize(CUevent event) {
    return api(__func__, Needs::Unsafe, [&] {
        if (live(event, "the event")->stream) run_until(event->stream, event->place);
    });
}

// The first query finds the stream no further on, and the second lets it run.
CUresult cuEventQuery(CUevent event) {
    return api(__func__, Needs::Unsafe, [&] {
        if (!live(event, "the event")->stream) return;
        if (event->queried) run_until(event->stream, event->place);
        event->queried = true;
        require(has_reached(event->stream, event->place), CUDA_ERROR_NOT_READY, "");
    });
}

// The first version, which every driver has. cuda.h gives its name to the second.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
    return api(__func__, Needs::Context, [&] {
        for (const CUevent event : {start, end}) {
            require(live(event, "the event")->stream && event->timed, CUDA_ERROR_INVALID_HANDLE, "the event has no time");
            require(has_reached(event->stream, event->place), CUDA_ERROR_NOT_READY, "the event has not passed");
        }
        *milliseconds = 1e-6 * long(end->time - start->time);
    });
}
