// Compiles HLSL with Microsoft's compilers and wgpu's flags: `hlsl.exe fxc|dxc LIBRARY`, under Wine. It reads paths, and
// answers each with a line: `ok`, or what is wrong.

#define COBJMACROS
#include <windows.h>

#include <d3dcompiler.h>
#include <stdio.h>
#include <string.h>

// MinGW has no dxcapi.h. These are the methods that are called, in their places after IUnknown's three.
typedef struct {
    const void* text;
    SIZE_T bytes;
    UINT code_page;
} DxcBuffer;

typedef struct DxcResult {
    const struct {
        void* unknown[3];
        HRESULT(WINAPI* GetStatus)(struct DxcResult*, HRESULT*);
        void* GetResult;
        HRESULT(WINAPI* GetErrorBuffer)(struct DxcResult*, ID3DBlob**);
    }* methods;
} DxcResult;

typedef struct DxcCompiler {
    const struct {
        void* unknown[3];
        HRESULT(WINAPI* Compile)(struct DxcCompiler*, const DxcBuffer*, LPCWSTR*, UINT32, void*, REFIID, DxcResult**);
    }* methods;
} DxcCompiler;

static const GUID DXC_COMPILER_CLASS = {0x73e22d93, 0xe6ce, 0x47f3, {0xb5, 0xbf, 0xf0, 0x66, 0x4f, 0x39, 0xc1, 0xb0}};
static const GUID DXC_COMPILER_3 = {0x228b4687, 0x5a6a, 0x4730, {0x90, 0x0c, 0x97, 0x02, 0xb2, 0x20, 0x3f, 0x54}};
static const GUID DXC_RESULT = {0x58346cda, 0xdde7, 0x4497, {0x94, 0x61, 0x6f, 0x87, 0xaf, 0x5e, 0x06, 0x59}};

static HRESULT with_fxc(HMODULE library, const char* text, size_t bytes, ID3DBlob** messages) {
    const pD3DCompile compile = (pD3DCompile)(void*)GetProcAddress(library, "D3DCompile");
    ID3DBlob* code = NULL;
    const HRESULT status =
        compile(text, bytes, "kernel", NULL, NULL, "main", "cs_5_1", D3DCOMPILE_ENABLE_STRICTNESS, 0, &code, messages);
    if (code) ID3D10Blob_Release(code);
    return status;
}

static HRESULT with_dxc(HMODULE library, const char* text, size_t bytes, ID3DBlob** messages) {
    typedef HRESULT(WINAPI * Create)(REFCLSID, REFIID, DxcCompiler**);
    static DxcCompiler* compiler;
    if (!compiler) ((Create)(void*)GetProcAddress(library, "DxcCreateInstance"))(&DXC_COMPILER_CLASS, &DXC_COMPILER_3, &compiler);

    LPCWSTR flags[] = {L"-E", L"main", L"-T", L"cs_6_6", L"-HV", L"2018", L"-no-warnings", L"-Ges", L"-enable-16bit-types"};
    const DxcBuffer source = {text, bytes, CP_UTF8};
    DxcResult* result = NULL;
    HRESULT status = compiler->methods->Compile(compiler, &source, flags, ARRAYSIZE(flags), NULL, &DXC_RESULT, &result);
    if (FAILED(status)) return status;
    result->methods->GetStatus(result, &status);
    result->methods->GetErrorBuffer(result, messages);
    IUnknown_Release((IUnknown*)result);
    return status;
}

// The lines that are errors, as one.
static void print_errors(ID3DBlob* messages) {
    const size_t bytes = ID3D10Blob_GetBufferSize(messages);
    char* all = memcpy(calloc(bytes + 1, 1), ID3D10Blob_GetBufferPointer(messages), bytes);
    for (char* line = strtok(all, "\r\n"); line; line = strtok(NULL, "\r\n")) {
        if (strstr(line, "error")) printf(" %s", line);
    }
    free(all);
}

int main(int count, char** words) {
    const HMODULE library = count == 3 ? LoadLibraryA(words[2]) : NULL;
    if (!library) return fputs("usage: hlsl.exe fxc|dxc LIBRARY, where the library can be loaded\n", stderr), 2;

    static char path[4096], text[1 << 24];
    while (fgets(path, sizeof path, stdin)) {
        path[strcspn(path, "\r\n")] = 0;
        FILE* file = fopen(path, "rb");
        if (!file) return perror(path), 2;
        const size_t bytes = fread(text, 1, sizeof text, file);
        fclose(file);

        ID3DBlob* messages = NULL;
        const HRESULT status = (strcmp(words[1], "fxc") == 0 ? with_fxc : with_dxc)(library, text, bytes, &messages);
        printf(SUCCEEDED(status) ? "ok" : "refused:");
        if (messages && FAILED(status)) print_errors(messages);
        if (messages) ID3D10Blob_Release(messages);
        printf("\n");
        fflush(stdout);
    }
    return 0;
}
