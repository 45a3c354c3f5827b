/* A program of your own: sharded linear regression, with its own forward and backward.
 *
 *     cc regression.c $(pkg-config --cflags --libs shardwright) -o regression
 *     shardwright run -n 2 -- ./regression
 *
 * With -DADOPT_MPI it starts MPI itself, keeps rank 0 for other work, and trains on the rest:
 *
 *     mpicc -DADOPT_MPI regression.c $(pkg-config --cflags --libs shardwright) -o regression
 *     mpirun -n 3 ./regression */
#include <shardwright/shardwright.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef ADOPT_MPI
#include <mpi.h>
#endif

enum {
    FEATURES = 512,
    SAMPLES = 16, /* in a step, over all ranks; each is a micro-batch */
    STEPS = 200
};

static void check(sw_status status)
{
    if (status == SW_OK) return;
    fprintf(stderr, "%s\n", sw_last_error());
    exit(1);
}

/* Fills `x` with signs, and returns what the true weights make of it. */
static float make_sample(int number, float *x)
{
    uint64_t state = (uint64_t)number;
    float y = 0;
    for (int i = 0; i < FEATURES; i++) {
        state = (state ^ (state >> 29)) * 6364136223846793005U + 1442695040888963407U;
        x[i] = state >> 63 ? 1 : -1;
        y += x[i] * (float)(i % 5 - 2);
    }
    return y;
}

static void run_sample(sw_model *model, int param, int number)
{
    float x[FEATURES], error = -make_sample(number, x), *gradient;
    check(sw_microbatch_begin(model));

    check(sw_unit_begin(model, SW_ROOT_UNIT, SW_FORWARD));
    const float *weights = sw_param_weights(model, param);
    for (int i = 0; i < FEATURES; i++) error += weights[i] * x[i];
    check(sw_unit_end(model, SW_ROOT_UNIT, SW_FORWARD));

    check(sw_param_gradient(model, param, &gradient, NULL));
    for (int i = 0; i < FEATURES; i++) gradient[i] += 2 * error * x[i];
    check(sw_microbatch_end(model, error * error, 1));
}

static void train(sw_comm *comm)
{
    sw_layout *layout;
    sw_model *model;
    sw_optimizer *optimizer;
    sw_group_config sgd = SW_SGD_INIT;
    int param;
    sgd.lr = 0.015;
    check(sw_layout_create(&layout));
    check(sw_layout_add_param(layout, SW_ROOT_UNIT, "weights", 1, &(int64_t){FEATURES}, &param));
    check(sw_model_create(comm, layout, NULL, &model));
    check(sw_optimizer_create(model, NULL, &optimizer));
    check(sw_optimizer_add_group(optimizer, &sgd, NULL, 0));

    for (int step = 0; step < STEPS; step++) {
        sw_step_result result = SW_STEP_RESULT_INIT;
        for (int i = sw_comm_rank(comm); i < SAMPLES; i += sw_comm_size(comm))
            run_sample(model, param, step * SAMPLES + i);
        check(sw_optimizer_step(optimizer, &result));
        if (sw_comm_rank(comm) == 0 && (step == 0 || step == STEPS - 1))
            printf("step %d: loss %.9f\n", step + 1, result.loss);
    }
    if (sw_comm_rank(comm) == 0)
        printf("%d ranks over %s\n", sw_comm_size(comm), sw_comm_transport(comm));

    sw_optimizer_destroy(optimizer);
    sw_model_destroy(model);
    sw_layout_destroy(layout);
}

#ifdef ADOPT_MPI

int main(void)
{
    int level, rank;
    MPI_Comm trainers;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank == 0 ? MPI_UNDEFINED : 0, rank, &trainers);
    if (trainers != MPI_COMM_NULL) {
        sw_comm *comm;
        check(sw_comm_create_from_mpi(&trainers, NULL, &comm));
        train(comm);
        check(sw_comm_destroy(comm));
        MPI_Comm_free(&trainers);
    }
    MPI_Finalize();
    return 0;
}

#else

int main(void)
{
    sw_comm *comm;
    check(sw_comm_create(NULL, &comm));
    train(comm);
    check(sw_comm_destroy(comm));
    return 0;
}

#endif
