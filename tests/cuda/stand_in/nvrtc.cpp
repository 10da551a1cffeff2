// NVRTC, through the host's compiler. Objects are kept in STAND_IN_CACHE by a hash of all that they are made from.

#include <nvrtc.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>

#include "stand_in.h"

struct _nvrtcProgram {
    std::string source, log, cubin, ptx;
};

namespace {

constexpr int ARCHITECTURES[] = {75, 80, 86, 89, 90, 100, 120};

std::string read_file(const std::string& path) {
    std::string text;
    if (FILE* file = fopen(path.c_str(), "rb")) {
        char piece[1 << 14];
        while (const size_t count = fread(piece, 1, sizeof piece, file)) text.append(piece, count);
        fclose(file);
    }
    return text;
}

std::string draft_of(const std::string& path) {
    static std::atomic<long> drafts{0};
    return path + "." + std::to_string(getpid()) + "-" + std::to_string(drafts++);
}

void write_file(const std::string& path, const std::string& text) {
    const std::string draft = draft_of(path);
    if (FILE* file = fopen(draft.c_str(), "wb")) {
        fwrite(text.data(), 1, text.size(), file);
        fclose(file);
        rename(draft.c_str(), path.c_str());
    }
}

std::string digest(const std::string& text) { return std::to_string(std::hash<std::string>()(text)); }

// The kernel's `Manifest`, from its signature: `__launch_bounds__(N) name(parameters) {`.
std::string manifest_of(const std::string& source, const std::string& path) {
    const std::string mark = "__launch_bounds__(";
    const size_t bound = source.rfind(mark) + mark.size(), name = source.find(") ", bound) + 2;
    const size_t list = source.find('(', name) + 1, end = source.find(')', list);
    std::string symbol = source.substr(name, list - 1 - name), arguments, parameters;
    for (size_t start = list, at = list, depth = 0, count = 0; at <= end && list < end; at++) {
        depth += (source[at] == '<') - (source[at] == '>');
        if (at < end && (source[at] != ',' || depth > 0)) continue;
        const std::string type = source.substr(start, source.rfind(' ', at) - start);
        arguments += (count ? ", *(" : "*(") + type + "*)p[" + std::to_string(count) + "]";
        parameters += "{sizeof(" + type + "), " + (type.find('*') == type.npos ? "false" : "true") + "}, ";
        start = at + 1;
        count++;
    }
    return "\nstatic void stand_in_run(void** p) { " + symbol + "(" + arguments + "); }\n" +
           "static const Parameter stand_in_parameters[] = {" + parameters + "{}};\n" +
           "extern \"C\" const Manifest manifest = {\"" + symbol + "\", \"" + path + "\", " +
           source.substr(bound, name - 2 - bound) +
           ", stand_in_run, stand_in_parameters, __start_shared, __stop_shared};\n";
}

nvrtcResult compile(_nvrtcProgram& program, const std::vector<std::string>& options) {
    Image image{};
    memcpy(image.magic, IMAGE_MAGIC, sizeof IMAGE_MAGIC);
    for (const std::string& option : options) {
        if (option == "--std=c++17" || option == "--disable-warnings" || option == "--ptxas-options=-v") continue;
        image.is_ptx = sscanf(option.c_str(), "--gpu-architecture=compute_%d", &image.architecture) == 1;
        if (image.is_ptx) continue;
        if (sscanf(option.c_str(), "--gpu-architecture=sm_%d", &image.architecture) != 1) return NVRTC_ERROR_INVALID_OPTION;
    }
    if (!std::count(std::begin(ARCHITECTURES), std::end(ARCHITECTURES), image.architecture)) return NVRTC_ERROR_INVALID_OPTION;
    // These are what the real NVRTC is then given.
    if (const char* folder = setting("STAND_IN_SOURCES", nullptr)) {
        write_file(folder + ("/" + digest(program.source)) + ".cu", program.source);
    }
    const std::string path = setting("STAND_IN_CACHE", "/tmp") + ("/" + digest(program.source)) + ".cpp";
    if (!is_dry()) write_file(path, program.source + manifest_of(program.source, path));
    const std::string object = is_dry() ? "" : host_object(path, setting("STAND_IN_FLAGS", "-O0"), program.log);
    if (!is_dry() && object.empty()) return NVRTC_ERROR_COMPILATION;
    image.bytes = object.size();
    (image.is_ptx ? program.ptx : program.cubin) = std::string((const char*)&image, sizeof image) + object;
    return NVRTC_SUCCESS;
}

}

std::string host_object(const std::string& path, const std::string& flags, std::string& log) {
    static const std::string header = STAND_IN_FOLDER "/kernel.h", header_text = read_file(header);
    const std::string compiler = setting("CXX", "c++") + std::string(" -std=c++17 -w -pipe -shared -fPIC -nostdlib ") +
                                 "-fno-exceptions -fno-asynchronous-unwind-tables -fno-strict-aliasing " + flags;
    const std::string object = path + "." + digest(compiler + header_text + read_file(path)) + ".so";
    if (access(object.c_str(), R_OK) != 0) {
        const std::string draft = draft_of(object);
        FILE* output = popen((compiler + " -include '" + header + "' '" + path + "' -o '" + draft + "' 2>&1").c_str(), "r");
        for (int c; output && (c = fgetc(output)) != EOF;) log += char(c);
        if (output && pclose(output) == 0) rename(draft.c_str(), object.c_str());
    }
    return read_file(object);
}

nvrtcResult nvrtcVersion(int* major, int* minor) {
    *major = 13;
    *minor = 0;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
    *count = std::size(ARCHITECTURES);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* architectures) {
    std::copy(std::begin(ARCHITECTURES), std::end(ARCHITECTURES), architectures);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int headers, const char* const*,
                               const char* const*) {
    if (headers != 0) return NVRTC_ERROR_INVALID_INPUT;
    *program = new _nvrtcProgram{source, "", "", ""};
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
    delete *program;
    *program = nullptr;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
    // Only counted there: a compilation should not hold up other threads.
    api(__func__, Needs::Nothing, [] {});
    return compile(*program, {options, options + count});
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* bytes) {
    *bytes = program->cubin.size();
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
    program->cubin.copy(cubin, program->cubin.size());
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t* bytes) {
    *bytes = program->ptx.size();
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* ptx) {
    program->ptx.copy(ptx, program->ptx.size());
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* bytes) {
    *bytes = program->log.size() + 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
    strcpy(log, program->log.c_str());
    return NVRTC_SUCCESS;
}
