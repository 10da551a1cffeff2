// Trains a small classifier on three spirals, saves it, loads it into a new model, and checks that one.
//
//   scripts/install-c PREFIX
//   export PKG_CONFIG_PATH=PREFIX/lib/pkgconfig
//   cc examples/c/classifier.c $(pkg-config --cflags --libs rushlight) -lm -Wl,-rpath,PREFIX/lib -o classifier
//   ./classifier [FILE]

#include <math.h>
#include <rushlight.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CLASSES = 3, POINTS = 300, WIDTH = 32, STEPS = 300 };

static void check(int status) {
    if (status != RL_OK) {
        fprintf(stderr, "error: %s\n", rl_last_error());
        exit(EXIT_FAILURE);
    }
}

typedef struct {
    RlModel *model;
    RlOptimizer *optimizer;
    RlTensor *points, *classes, *result;
} Job;

static RlModel *network(const RlDevice *device) {
    RlModel *model;
    check(rl_model_new(device, &model));
    check(rl_model_add_linear(model, 2, WIDTH));
    check(rl_model_add_activation(model, RL_RELU));
    check(rl_model_add_linear(model, WIDTH, WIDTH));
    check(rl_model_add_activation(model, RL_RELU));
    check(rl_model_add_linear(model, WIDTH, CLASSES));
    return model;
}

// Leaves the loss in the job's result.
static int32_t train_step(void *context) {
    Job *job = context;
    RlTensor *logits = NULL;
    RlStatus status = rl_model_forward(job->model, job->points, &logits);
    if (!status) status = rl_binary(RL_CROSS_ENTROPY, logits, job->classes, &job->result);
    rl_tensor_free(logits);
    if (!status) status = rl_optimizer_zero_grad(job->optimizer);
    if (!status) status = rl_backward(job->result);
    return status ? status : rl_optimizer_step(job->optimizer);
}

// Leaves the classes in the job's result.
static int32_t classify(void *context) {
    Job *job = context;
    RlTensor *logits = NULL;
    RlStatus status = rl_model_forward(job->model, job->points, &logits);
    if (!status) status = rl_along(RL_ARGMAX, logits, 1, &job->result);
    rl_tensor_free(logits);
    return status;
}

static void predict(Job *job, int32_t predictions[POINTS]) {
    check(rl_no_grad(classify, job));
    check(rl_tensor_read(job->result, predictions, POINTS * sizeof(int32_t)));
    rl_tensor_free(job->result);
}

int main(int count, char **arguments) {
    const char *path = count > 1 ? arguments[1] : "classifier.safetensors", *adapter;
    float points[POINTS][2];
    int32_t classes[POINTS], trained[POINTS], reloaded[POINTS];
    for (int i = 0; i < POINTS; i++) {
        classes[i] = i % CLASSES;
        float radius = 0.1f + (float)i / POINTS, angle = 4.0f * radius + 6.2832f * (float)classes[i] / CLASSES;
        points[i][0] = radius * cosf(angle);
        points[i][1] = radius * sinf(angle);
    }

    RlDevice *device;
    check(rl_device_new(&device));
    check(rl_device_name(device, &adapter));
    printf("adapter: %s\n", adapter);
    Job job = {.model = network(device)};
    check(rl_optimizer_adamw(job.model, 0.01, 0.0, &job.optimizer));
    check(rl_tensor_new(device, RL_F32, (size_t[]){POINTS, 2}, 2, points, sizeof points, &job.points));
    check(rl_tensor_new(device, RL_I32, (size_t[]){POINTS}, 1, classes, sizeof classes, &job.classes));

    for (int step = 1; step <= STEPS; step++) {
        check(rl_compile(train_step, &job));
        if (step == 1 || step % 100 == 0) {
            float loss;
            check(rl_tensor_read(job.result, &loss, sizeof loss));
            printf("step %d: loss %.4f\n", step, loss);
        }
        rl_tensor_free(job.result);
    }
    predict(&job, trained);
    check(rl_model_save(job.model, path));
    rl_optimizer_free(job.optimizer);
    rl_model_free(job.model);

    job.model = network(device);
    check(rl_model_load(job.model, path));
    predict(&job, reloaded);
    int correct = 0, same = memcmp(trained, reloaded, sizeof trained) == 0;
    for (int i = 0; i < POINTS; i++) correct += reloaded[i] == classes[i];
    printf("reloaded from %s: %d of %d right, %s predictions\n", path, correct, POINTS, same ? "the same" : "other");

    rl_model_free(job.model);
    rl_tensor_free(job.points);
    rl_tensor_free(job.classes);
    rl_device_free(device);
    return same && correct >= POINTS * 95 / 100 ? EXIT_SUCCESS : EXIT_FAILURE;
}
