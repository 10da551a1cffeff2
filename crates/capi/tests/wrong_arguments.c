// Gives every function wrong arguments, and frees all that it makes. scripts/test-apps runs it under LeakSanitizer.

#include <math.h>
#include <rushlight.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int passed, failed;

static void check(bool holds, int line, const char *what) {
    if (!holds) printf("line %d: %s\n  last error: %s\n", line, what, rl_last_error());
    ++*(holds ? &passed : &failed);
}

#define HOLDS(condition) check(condition, __LINE__, #condition)
#define OK(call) HOLDS((call) == RL_OK)
// The message starts with the function's name, and has the cause in it.
#define FAILS(status, function, arguments, cause) \
    HOLDS(function arguments == status && strstr(rl_last_error(), #function ": ") == rl_last_error() && strstr(rl_last_error(), cause))
#define INVALID(function, arguments, cause) FAILS(RL_INVALID_ARGUMENT, function, arguments, cause)

// With the driver still loaded at the end, the checker sees what it holds, and names it in what it has lost.
int dlclose(void *library) { return library == NULL; }

static int32_t give_up(void *code) { return *(int32_t *)code; }

static void tensors(const RlDevice *device, const RlTensor *x, RlTensor *freed) {
    const size_t shape[] = {2, 3}, huge[] = {SIZE_MAX, SIZE_MAX};
    float data[6] = {0};
    RlTensor *out = NULL;
    RlTensorInfo info;
    INVALID(rl_tensor_new, (NULL, RL_F32, shape, 2, data, sizeof data, &out), "device is null");
    INVALID(rl_tensor_new, ((const RlDevice *)x, RL_F32, shape, 2, data, sizeof data, &out), "another type");
    INVALID(rl_tensor_new, (device, 99, shape, 2, data, sizeof data, &out), "99 is no RlDType");
    INVALID(rl_tensor_new, (device, RL_F32, NULL, 2, data, sizeof data, &out), "shape is null");
    INVALID(rl_tensor_new, (device, RL_F32, shape, SIZE_MAX, data, sizeof data, &out), "at most 8");
    INVALID(rl_tensor_new, (device, RL_F32, shape, 2, NULL, sizeof data, &out), "data is null");
    INVALID(rl_tensor_new, (device, RL_F32, shape, 2, data, 23, &out), "23 bytes");
    INVALID(rl_tensor_new, (device, RL_F32, huge, 2, data, 4, &out), "4 bytes");
    INVALID(rl_tensor_new, (device, RL_F32, shape, 2, data, sizeof data, NULL), "result is null");
    INVALID(rl_tensor_full, (device, RL_U8, shape, 2, 300, &out), "300");
    INVALID(rl_tensor_randn, (device, huge, 2, &out), "18446744073709551615");
    INVALID(rl_tensor_info, (freed, &info), "has been freed");
    INVALID(rl_tensor_info, ((const RlTensor *)data, &info), "never was a handle");
    INVALID(rl_tensor_read, (x, data, 4), "shape [2, 3]");
    INVALID(rl_tensor_read, (x, NULL, sizeof data), "data is null");
    INVALID(rl_tensor_free, (freed), "has been freed");
    INVALID(rl_unary, (RL_ABS + 1, x, &out), "no RlUnary");
    INVALID(rl_binary, (RL_ADD, x, NULL, &out), "tensor is null");
    INVALID(rl_binary, (RL_MATMUL, x, x, &out), "[2, 3]");
    INVALID(rl_along, (RL_SUM, x, 2, &out), "[2, 3]");
    INVALID(rl_to_dtype, (x, UINT32_MAX, &out), "no RlDType");
    INVALID(rl_reshape, (x, (const ptrdiff_t[]){4, -1}, 2, &out), "[4, -1]");
    INVALID(rl_transpose, (x, 0, PTRDIFF_MIN, &out), "[2, 3]");
    INVALID(rl_narrow, (x, 1, 2, SIZE_MAX, &out), "18446744073709551615");
    INVALID(rl_copy_into, (freed, x), "has been freed");
    INVALID(rl_set_requires_grad, (NULL, true), "null");
    INVALID(rl_grad, (x, NULL), "result is null");
    FAILS(RL_AUTOGRAD_ERROR, rl_backward, (x), "no gradient");
    HOLDS(out == NULL);
}

static void models(const RlDevice *device, const RlTensor *x) {
    RlModel *model = NULL;
    RlOptimizer *optimizer = NULL;
    RlTensor *out = NULL, *classes = NULL, *weight = NULL;
    INVALID(rl_model_new, (NULL, &model), "device is null");
    OK(rl_model_new(device, &model));
    INVALID(rl_optimizer_sgd, (model, 0.1, 0, 0, &optimizer), "parameter");
    INVALID(rl_model_add_linear, (model, SIZE_MAX, 2), "18446744073709551615");
    INVALID(rl_model_add_conv2d, (model, 1, 1, 3, 0, 0), "stride");
    INVALID(rl_model_add_batch_norm, (NULL, 3), "model is null");
    INVALID(rl_model_add_layer_norm, (model, SIZE_MAX), "18446744073709551615");
    INVALID(rl_model_add_embedding, (model, SIZE_MAX, SIZE_MAX), "18446744073709551615");
    INVALID(rl_model_add_max_pool2d, (model, 0), "at least 1");
    INVALID(rl_model_add_dropout, (model, NAN), "not a probability");
    INVALID(rl_model_add_flatten, ((const RlModel *)device), "another type");
    INVALID(rl_model_add_activation, (model, 77), "77");
    INVALID(rl_model_set_training, (NULL, false), "null");
    OK(rl_model_add_linear(model, 5, 2));
    INVALID(rl_model_forward, (model, x, &out), "[2, 3]");
    INVALID(rl_model_tensor, (model, "weight", &out), "0.weight");
    INVALID(rl_model_tensor, (model, "\xff", &out), "not UTF-8");
    INVALID(rl_model_save, (model, NULL), "path is null");
    FAILS(RL_FILE_ERROR, rl_model_save, (model, "/dev/null/model"), "/dev/null/model");
    FAILS(RL_FILE_ERROR, rl_model_load, (model, "no such file"), "no such file");
    OK(rl_model_tensor(model, "0.weight", &weight));
    FAILS(RL_AUTOGRAD_ERROR, rl_copy_into, (weight, weight), "leaf");

    INVALID(rl_optimizer_adamw, (model, -1, 0, &optimizer), "-1");
    OK(rl_optimizer_adamw(model, 0.1, 0, &optimizer));
    INVALID(rl_optimizer_set_lr, (optimizer, NAN), "NaN");
    INVALID(rl_model_free, ((RlModel *)optimizer), "another type");
    OK(rl_model_free(model));
    OK(rl_optimizer_step(optimizer));
    OK(rl_optimizer_free(optimizer));
    INVALID(rl_optimizer_step, (optimizer), "has been freed");
    INVALID(rl_optimizer_zero_grad, (NULL), "null");

    OK(rl_tensor_full(device, RL_I32, (const size_t[]){2}, 1, 3, &classes));
    OK(rl_binary(RL_CROSS_ENTROPY, x, classes, &out));
    FAILS(RL_INDEX_OUT_OF_RANGE, rl_device_synchronize, (device), "0..3");
    HOLDS(!rl_tensor_free(out) && !rl_tensor_free(classes) && !rl_tensor_free(weight));
}

static void onnx(const RlDevice *device, const RlTensor *x) {
    RlOnnx *model = NULL;
    RlOnnxInfo info;
    RlTensor *pixels = NULL, *out = NULL;
    size_t count = 0;
    const char *path = "crates/onnx/tests/fixtures/classifier.onnx", *takes = "pixels", *gives = "output", *none = NULL;
    INVALID(rl_onnx_load, (device, NULL, RL_FILE_PRECISION, &model), "path is null");
    INVALID(rl_onnx_load, (device, path, RL_I32, &model), "precision must be");
    FAILS(RL_FILE_ERROR, rl_onnx_load, (device, "no such file", RL_F32, &model), "no such file");
    FAILS(RL_FILE_ERROR, rl_onnx_load_bytes, (device, "\x08\x0a\x3a\x7f", 4, RL_F32, &model), "truncated");
    INVALID(rl_onnx_load_bytes, (device, NULL, 4, RL_F32, &model), "data is null");
    OK(rl_onnx_load(device, path, RL_F16, &model));
    HOLDS(!rl_onnx_input_count(model, &count) && count == 1 && !rl_onnx_output_count(model, &count) && count == 1);
    INVALID(rl_onnx_output, (model, 1, &info), "none is number 1");
    OK(rl_onnx_input(model, 0, &info));
    HOLDS(!strcmp(info.name, takes) && info.dtype == RL_F32 && info.ndim == 4 && info.shape[0] == -1 && info.shape[3] == 6);
    HOLDS(!strcmp(info.dim_names[0], "batch") && !info.dim_names[1]);

    OK(rl_tensor_full(device, RL_F32, (const size_t[]){1, 1, 6, 6}, 4, 0, &pixels));
    const RlTensor *right[] = {pixels};
    INVALID(rl_onnx_run, (model, &takes, &x, 1, &gives, &out, 1), "pixels: f32 [batch, 1, 6, 6]");
    INVALID(rl_onnx_run, (model, &gives, right, 1, &gives, &out, 1), "no input \"output\"");
    INVALID(rl_onnx_run, (model, &takes, right, 1, &takes, &out, 1), "no output \"pixels\"");
    INVALID(rl_onnx_run, (model, &none, right, 1, &gives, &out, 1), "name is null");
    INVALID(rl_onnx_run, (model, &takes, NULL, 1, &gives, &out, 1), "inputs is null");
    INVALID(rl_onnx_run, (model, &takes, right, 1, &gives, NULL, 1), "outputs is null");
    HOLDS(out == NULL && !rl_tensor_free(pixels) && !rl_onnx_free(model));
    INVALID(rl_onnx_input_count, (model, &count), "has been freed");
}

int main(int count, char **arguments) {
    RlDevice *device = NULL;
    RlTensor *x = NULL, *freed = NULL;
    const char *name = NULL;
    float values[6] = {1, 2, 3, 4, 5, 6}, back[6];
    HOLDS(!*rl_last_error());
    INVALID(rl_device_new, (NULL), "result is null");
    OK(rl_device_new(&device));
    INVALID(rl_device_name, (NULL, &name), "device is null");
    INVALID(rl_device_seed, (NULL, 1), "device is null");
    INVALID(rl_compile, (NULL, NULL), "body is null");
    INVALID(rl_no_grad, (NULL, NULL), "body is null");
    HOLDS(rl_compile(give_up, &(int32_t){-7}) == -7);
    OK(rl_tensor_new(device, RL_F32, (const size_t[]){2, 3}, 2, values, sizeof values, &x));
    OK(rl_tensor_full(device, RL_F32, NULL, 0, 1, &freed));
    OK(rl_tensor_free(freed));
    tensors(device, x, freed);
    models(device, x);
    onnx(device, x);

    OK(rl_device_free(device));
    INVALID(rl_device_free, (device), "has been freed");
    HOLDS(!rl_tensor_read(x, back, sizeof back) && !memcmp(values, back, sizeof back));
    HOLDS(!rl_tensor_free(x) && !rl_tensor_free(NULL) && rl_handle_count() == 0);
    // This shows that the checker is watching.
    if (count > 1 && !strcmp(arguments[1], "--leak")) {
        for (int copy = 0; copy < 9; copy++) HOLDS(calloc(1, 100) != NULL);
    }
    printf("%d passed, %d failed\n", passed, failed);
    return failed > 0;
}
