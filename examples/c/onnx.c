// Runs an ONNX model that takes one tensor of floats, and prints the start of its first output. Every input is 0.5, and a
// dimension that may vary has size 1.
//
//   scripts/install-c PREFIX
//   export PKG_CONFIG_PATH=PREFIX/lib/pkgconfig
//   cc examples/c/onnx.c $(pkg-config --cflags --libs rushlight) -Wl,-rpath,PREFIX/lib -o onnx
//   ./onnx MODEL.onnx

#include <rushlight.h>
#include <stdio.h>
#include <stdlib.h>

static void check(int status) {
    if (status != RL_OK) {
        fprintf(stderr, "error: %s\n", rl_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(int count, char **arguments) {
    if (count != 2) return fputs("usage: onnx MODEL.onnx\n", stderr), EXIT_FAILURE;
    RlDevice *device;
    RlOnnx *model;
    RlOnnxInfo takes, gives;
    check(rl_device_new(&device));
    check(rl_onnx_load(device, arguments[1], RL_FILE_PRECISION, &model));
    check(rl_onnx_input(model, 0, &takes));
    check(rl_onnx_output(model, 0, &gives));

    size_t shape[RL_MAX_NDIM], ndim = takes.ndim < 0 ? 0 : (size_t)takes.ndim, elements = 1;
    for (size_t dim = 0; dim < ndim; dim++) elements *= shape[dim] = takes.shape[dim] < 0 ? 1 : (size_t)takes.shape[dim];
    float *values = malloc(elements * sizeof(float));
    if (!values) return EXIT_FAILURE;
    for (size_t index = 0; index < elements; index++) values[index] = 0.5f;
    RlTensor *input, *output, *floats;
    check(rl_tensor_new(device, RL_F32, shape, ndim, values, elements * sizeof(float), &input));
    free(values);

    check(rl_onnx_run(model, &takes.name, (const RlTensor *[]){input}, 1, &gives.name, &output, 1));

    RlTensorInfo info;
    check(rl_to_dtype(output, RL_F32, &floats));
    check(rl_tensor_info(floats, &info));
    if (!(values = malloc(info.bytes))) return EXIT_FAILURE;
    check(rl_tensor_read(floats, values, info.bytes));
    printf("%s:", gives.name);
    for (size_t index = 0; index < info.bytes / sizeof(float) && index < 10; index++) printf(" %.3f", values[index]);
    printf("\n");

    free(values);
    check(rl_tensor_free(input) || rl_tensor_free(output) || rl_tensor_free(floats));
    check(rl_onnx_free(model) || rl_device_free(device));
    return EXIT_SUCCESS;
}
