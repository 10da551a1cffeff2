// Rushlight's C interface. cbindgen writes this file from crates/capi/src.
//
// - A function that can fail returns RL_OK or the kind of failure, and rl_last_error() then gives the message.
//   It stores its results only when it succeeds.
// - A handle is not an address. One that is null, freed or of another type is an error, and touches no memory.
//   Free each handle that you are given, in any order. Handles may be used from any thread.
// - Any other pointer must be null, which is an error unless it is said to be allowed, or valid for its length.

#ifndef RUSHLIGHT_H
#define RUSHLIGHT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The most dimensions of a tensor.
#define RL_MAX_NDIM 8

// How a call ended. Later versions may add kinds of failure.
typedef enum {
  // It succeeded.
  RL_OK = 0,
  // A pointer, a handle, a shape, a dtype or an option was wrong. Nothing was changed.
  RL_INVALID_ARGUMENT = 1,
  // No adapter could be opened.
  RL_NO_ADAPTER = 2,
  // The device has no room. It stays usable.
  RL_OUT_OF_MEMORY = 3,
  // The device stopped working. A new one may work.
  RL_DEVICE_LOST = 4,
  // A file can't be read or written, or doesn't fit the model.
  RL_FILE_ERROR = 5,
  // A gradient can't be computed, or a write would spoil one.
  RL_AUTOGRAD_ERROR = 6,
  // An index or a class in a tensor was out of range. A later read reports it.
  RL_INDEX_OUT_OF_RANGE = 7,
  // Any other failure.
  RL_FAILED = 8,
} RlStatus;

// A GPU, or a software adapter.
typedef struct RlDevice RlDevice;

// Layers that run one after another. Its tensors have the names of PyTorch's `nn.Sequential`, such as `0.weight`.
typedef struct RlModel RlModel;

// A model from an ONNX file, on a device.
typedef struct RlOnnx RlOnnx;

// Updates the parameters that a model had when the optimizer was made.
typedef struct RlOptimizer RlOptimizer;

// An array on a device. A view shares its storage with the tensor that it was made from.
typedef struct RlTensor RlTensor;

// The body of a scope. It must return, and not leave by `longjmp` or an exception.
typedef int32_t (*RlBody)(void *context);

// A function of each element, which is also a layer.
typedef uint32_t RlUnary;

// The type of a tensor's elements.
typedef uint32_t RlDType;

// An input or an output of a model. Its texts last as long as the model.
typedef struct {
  // Its name in the file.
  const char *name;
  // The type of its elements.
  RlDType dtype;
  // How many of `shape` count, or -1 if the file doesn't say.
  ptrdiff_t ndim;
  // The size of each dimension, or -1 for one that may vary.
  int64_t shape[RL_MAX_NDIM];
  // The name of each dimension that may vary, or null.
  const char *dim_names[RL_MAX_NDIM];
} RlOnnxInfo;

// An op on two tensors.
typedef uint32_t RlBinary;

// An op along one dimension.
typedef uint32_t RlAlong;

// A tensor's type and sizes.
typedef struct {
  // The type of its elements.
  RlDType dtype;
  // How many of `shape` count.
  size_t ndim;
  // The size of each dimension.
  size_t shape[RL_MAX_NDIM];
  // The size of all its elements.
  size_t bytes;
} RlTensorInfo;

// As the precision of a model, the dtypes that its file has.
#define RL_FILE_PRECISION 255

// `max(x, 0)`.
#define RL_RELU 0

// The exact GELU.
#define RL_GELU 1

// `x * sigmoid(x)`.
#define RL_SILU 2

// `1 / (1 + exp(-x))`.
#define RL_SIGMOID 3

// The hyperbolic tangent.
#define RL_TANH 4

// `exp(x)`.
#define RL_EXP 5

// The natural logarithm.
#define RL_LOG 6

// The square root.
#define RL_SQRT 7

// The magnitude.
#define RL_ABS 8

// `a + b`.
#define RL_ADD 0

// `a - b`.
#define RL_SUB 1

// `a * b`.
#define RL_MUL 2

// `a / b`.
#define RL_DIV 3

// The matrix product.
#define RL_MATMUL 4

// The mean squared difference.
#define RL_MSE_LOSS 5

// The mean cross-entropy of the logits `a` and the `RL_I32` classes `b`.
#define RL_CROSS_ENTROPY 6

// The mean binary cross-entropy of the logits `a` and the probabilities `b`.
#define RL_BINARY_CROSS_ENTROPY_WITH_LOGITS 7

// The sum, without that dimension. That of integers is `RL_I64`.
#define RL_SUM 0

// The mean, without that dimension.
#define RL_MEAN 1

// The place of the maximum, as `RL_I32`, without that dimension.
#define RL_ARGMAX 2

// Probabilities from logits.
#define RL_SOFTMAX 3

// Their logarithms.
#define RL_LOG_SOFTMAX 4

// `float`.
#define RL_F32 0

// IEEE half precision, in 16 bits.
#define RL_F16 1

// The upper 16 bits of a `float`.
#define RL_BF16 2

// `int32_t`, which is also the type of indices and classes.
#define RL_I32 3

// `uint8_t`.
#define RL_U8 4

// One byte that is 0 or not.
#define RL_BOOL 5

// `int64_t`, which serves for indices and classes too.
#define RL_I64 6

// `int8_t`.
#define RL_I8 7

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Opens the best adapter. `WGPU_BACKEND`, `WGPU_ADAPTER_NAME` and `RUSHLIGHT_DEVICE` choose another.
RlStatus rl_device_new(RlDevice **out);

// Frees the handle, which may be null. The device stays open while it has tensors.
RlStatus rl_device_free(RlDevice *device);

// The adapter's name and driver, which is valid until the handle is freed.
RlStatus rl_device_name(const RlDevice *device, const char **out);

// Restarts the generator that random tensors, new layers and dropout use.
RlStatus rl_device_seed(const RlDevice *device, uint64_t seed);

// Waits until the device has finished its work, and reports what went wrong in it.
RlStatus rl_device_synchronize(const RlDevice *device);

// Calls `body(context)` with its tensor work held back and fused, and returns what it returns, or else an `RlStatus`.
//
// The work means what it means outside. Free a handle inside the body if you can: what nothing holds is never stored.
int32_t rl_compile(RlBody body, void *context);

// Calls `body(context)` without recording gradients, and returns what it returns, or else an `RlStatus`.
int32_t rl_no_grad(RlBody body, void *context);

// How many handles have been made and not freed.
size_t rl_handle_count(void);

// A model without layers, in training mode.
RlStatus rl_model_new(const RlDevice *device, RlModel **out);

// Frees the handle, which may be null.
RlStatus rl_model_free(RlModel *model);

// Adds a fully connected layer with a bias.
RlStatus rl_model_add_linear(const RlModel *model, size_t inputs, size_t outputs);

// Adds a convolution with a square kernel and a bias, for `[batch, channels, height, width]`.
RlStatus rl_model_add_conv2d(const RlModel *model,
                             size_t inputs,
                             size_t outputs,
                             size_t kernel_size,
                             size_t stride,
                             size_t padding);

// Adds batch normalisation for `[batch, channels, ..]`.
RlStatus rl_model_add_batch_norm(const RlModel *model, size_t channels);

// Adds normalisation over the last dimension.
RlStatus rl_model_add_layer_norm(const RlModel *model, size_t width);

// Adds a table of `ids` rows, for an input of `RL_I32`.
RlStatus rl_model_add_embedding(const RlModel *model, size_t ids, size_t width);

// Adds max pooling over squares that don't overlap.
RlStatus rl_model_add_max_pool2d(const RlModel *model, size_t size);

// Adds dropout, which zeroes each element with probability `p` in training mode.
RlStatus rl_model_add_dropout(const RlModel *model, double p);

// Adds a layer that joins all dimensions but the first.
RlStatus rl_model_add_flatten(const RlModel *model);

// Adds a function of each element.
RlStatus rl_model_add_activation(const RlModel *model, RlUnary function);

// Puts the layers that it has now in training mode, or in evaluation mode.
RlStatus rl_model_set_training(const RlModel *model, bool training);

// Runs the layers on `input`.
RlStatus rl_model_forward(const RlModel *model, const RlTensor *input, RlTensor **out);

// The parameter or buffer of that name. It is the model's own, and not a copy.
RlStatus rl_model_tensor(const RlModel *model, const char *name, RlTensor **out);

// Saves its tensors as a safetensors file. An old file is replaced whole or not at all.
RlStatus rl_model_save(const RlModel *model, const char *path);

// Loads its tensors from a safetensors or PyTorch file. If a name or a shape differs, nothing is changed.
RlStatus rl_model_load(const RlModel *model, const char *path);

// Loads an ONNX file, with any files of weights beside it. `precision` is `RL_FILE_PRECISION`, or the float dtype for its
// products, convolutions and attention.
RlStatus rl_onnx_load(const RlDevice *device,
                      const char *path,
                      RlDType precision,
                      RlOnnx **out);

// Loads the `bytes` of an ONNX file at `data`, which it doesn't keep.
RlStatus rl_onnx_load_bytes(const RlDevice *device, const void *data, size_t bytes, RlDType precision, RlOnnx **out);

// Frees the handle, which may be null.
RlStatus rl_onnx_free(RlOnnx *model);

// How many inputs it takes.
RlStatus rl_onnx_input_count(const RlOnnx *model, size_t *out);

// How many outputs it gives.
RlStatus rl_onnx_output_count(const RlOnnx *model, size_t *out);

// Describes an input, counted from 0.
RlStatus rl_onnx_input(const RlOnnx *model, size_t index, RlOnnxInfo *out);

// Describes an output, counted from 0.
RlStatus rl_onnx_output(const RlOnnx *model, size_t index, RlOnnxInfo *out);

// Runs it on named inputs, and stores a new handle in `outputs` for each of `output_names`. The work is queued, and
// `rl_tensor_read` waits for it. No gradients are recorded.
RlStatus rl_onnx_run(const RlOnnx *model,
                     const char *const *input_names,
                     const RlTensor *const *inputs,
                     size_t input_count,
                     const char *const *output_names,
                     RlTensor **outputs,
                     size_t output_count);

// A function of each element.
RlStatus rl_unary(RlUnary op, const RlTensor *x, RlTensor **out);

// An op on two tensors. For a number, pass a tensor without dimensions.
RlStatus rl_binary(RlBinary op, const RlTensor *a, const RlTensor *b, RlTensor **out);

// An op along the dimension `dim`.
RlStatus rl_along(RlAlong op, const RlTensor *x, ptrdiff_t dim, RlTensor **out);

// The elements as another dtype.
RlStatus rl_to_dtype(const RlTensor *x, RlDType dtype, RlTensor **out);

// The same elements under another shape, in which one size may be -1. It is a view where it can be.
RlStatus rl_reshape(const RlTensor *x, const ptrdiff_t *shape, size_t ndim, RlTensor **out);

// A view with two dimensions swapped.
RlStatus rl_transpose(const RlTensor *x, ptrdiff_t a, ptrdiff_t b, RlTensor **out);

// A view of `length` items along `dim`, from `start` on.
RlStatus rl_narrow(const RlTensor *x, ptrdiff_t dim, ptrdiff_t start, size_t length, RlTensor **out);

// Writes `source` into `target`, which may be a view.
RlStatus rl_copy_into(const RlTensor *target, const RlTensor *source);

// Sets whether a tensor that no recorded op has made needs a gradient.
RlStatus rl_set_requires_grad(const RlTensor *x, bool requires_grad);

// Adds the gradient of `loss`, which has one element, to each tensor that needs one.
RlStatus rl_backward(const RlTensor *loss);

// A tensor's gradient, or null if it has none.
RlStatus rl_grad(const RlTensor *x, RlTensor **out);

// Stochastic gradient descent.
RlStatus rl_optimizer_sgd(const RlModel *model, double lr, double momentum, double weight_decay, RlOptimizer **out);

// AdamW, with PyTorch's betas and epsilon.
RlStatus rl_optimizer_adamw(const RlModel *model, double lr, double weight_decay, RlOptimizer **out);

// Frees the handle, which may be null.
RlStatus rl_optimizer_free(RlOptimizer *optimizer);

// Drops its parameters' gradients.
RlStatus rl_optimizer_zero_grad(const RlOptimizer *optimizer);

// Updates each parameter that has a gradient.
RlStatus rl_optimizer_step(const RlOptimizer *optimizer);

// Sets the learning rate.
RlStatus rl_optimizer_set_lr(const RlOptimizer *optimizer, double lr);

// The message of this thread's last failure, or an empty one. It is valid until the thread's next failure.
const char *rl_last_error(void);

// A tensor with a copy of the `bytes` at `data`, in row-major order. With `ndim` 0, `shape` may be null.
RlStatus rl_tensor_new(const RlDevice *device,
                       RlDType dtype,
                       const size_t *shape,
                       size_t ndim,
                       const void *data,
                       size_t bytes,
                       RlTensor **out);

// A tensor whose elements are all `value`.
RlStatus rl_tensor_full(const RlDevice *device,
                        RlDType dtype,
                        const size_t *shape,
                        size_t ndim,
                        double value,
                        RlTensor **out);

// An `RL_F32` tensor from the standard normal distribution.
RlStatus rl_tensor_randn(const RlDevice *device, const size_t *shape, size_t ndim, RlTensor **out);

// Frees the handle, which may be null.
RlStatus rl_tensor_free(RlTensor *tensor);

// Describes a tensor.
RlStatus rl_tensor_info(const RlTensor *tensor, RlTensorInfo *out);

// Waits for the device, and copies the elements in row-major order to `data`, which is exactly their size.
RlStatus rl_tensor_read(const RlTensor *tensor, void *data, size_t bytes);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* RUSHLIGHT_H */
