/* Prints the FLOP/s that oneDNN reaches on a large product: product_rate fp32|bf16 SECONDS
 * For fp32 it is the better of oneDNN's two routines. */
#include <dnnl.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/half.h"
#include "base/random.h"

#define SIZE 2048
#define ELEM_COUNT ((size_t)SIZE * SIZE)

#define CHECK(call)                                                                                \
    do {                                                                                           \
        if ((call) != dnnl_success) {                                                              \
            fprintf(stderr, "product_rate: %s failed\n", #call);                                   \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

#if DNNL_VERSION_MAJOR >= 3
#define DESCRIBE dnnl_memory_desc_create_with_tag
#define REFER(description) (description)
#else
#define DESCRIBE dnnl_memory_desc_init_by_tag
#define REFER(description) (&(description))
#endif

static _Alignas(64) float left[ELEM_COUNT], right[ELEM_COUNT], result[ELEM_COUNT];
static dnnl_engine_t engine;
static dnnl_stream_t stream;
static dnnl_primitive_t matmul;
static dnnl_exec_arg_t arguments[3];

static void fill(float *values, uint64_t site, bool as_bf16)
{
    sw_random_fill_normal(sw_random_make(0, SW_RANDOM_TEST, site, 0, 0), 0, ELEM_COUNT, 1, values);
    for (size_t i = 0; as_bf16 && i < ELEM_COUNT; i++) {
        uint16_t narrow = sw_f32_to_bf16(values[i]);
        memcpy((char *)values + i * sizeof narrow, &narrow, sizeof narrow);
    }
}

/* The weights are taken to be packed already, in the layout that oneDNN likes best. */
static void prepare_matmul(dnnl_data_type_t type)
{
    const dnnl_dims_t dims = {SIZE, SIZE};
    dnnl_memory_desc_t input, weights, output;
    CHECK(dnnl_engine_create(&engine, dnnl_cpu, 0));
    CHECK(dnnl_stream_create(&stream, engine, dnnl_stream_default_flags));
    CHECK(DESCRIBE(&input, 2, dims, type, dnnl_ab));
    CHECK(DESCRIBE(&weights, 2, dims, type, dnnl_format_tag_any));
    CHECK(DESCRIBE(&output, 2, dims, dnnl_f32, dnnl_ab));

    dnnl_primitive_desc_t chosen;
#if DNNL_VERSION_MAJOR >= 3
    CHECK(dnnl_matmul_primitive_desc_create(&chosen, engine, input, weights, NULL, output, NULL));
#else
    dnnl_matmul_desc_t wanted;
    CHECK(dnnl_matmul_desc_init(&wanted, &input, &weights, NULL, &output));
    CHECK(dnnl_primitive_desc_create(&chosen, &wanted, NULL, engine, NULL));
#endif
    CHECK(dnnl_primitive_create(&matmul, chosen));

    arguments[0].arg = DNNL_ARG_SRC;
    arguments[1].arg = DNNL_ARG_WEIGHTS;
    arguments[2].arg = DNNL_ARG_DST;
    CHECK(dnnl_memory_create(&arguments[0].memory, REFER(input), engine, left));
    CHECK(dnnl_memory_create(&arguments[1].memory,
                             dnnl_primitive_desc_query_md(chosen, dnnl_query_weights_md, 0), engine,
                             right));
    CHECK(dnnl_memory_create(&arguments[2].memory, REFER(output), engine, result));
}

static void run_matmul(void)
{
    CHECK(dnnl_primitive_execute(matmul, stream, 3, arguments));
    CHECK(dnnl_stream_wait(stream));
}

static void run_sgemm(void)
{
    CHECK(dnnl_sgemm('N', 'N', SIZE, SIZE, SIZE, 1, left, SIZE, right, SIZE, 0, result, SIZE));
}

static double rate_of(void (*run)(void), double seconds)
{
    run();
    double started_s = sw_now_s(), count = 0;
    do {
        run();
        count++;
    } while (sw_now_s() - started_s < seconds);
    return count * 2 * SIZE * ELEM_COUNT / (sw_now_s() - started_s);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: product_rate fp32|bf16 SECONDS\n", stderr);
        return 2;
    }
    bool is_bf16 = strcmp(argv[1], "bf16") == 0;
    double seconds = strtod(argv[2], NULL);
    fill(left, 0, is_bf16);
    fill(right, 1, is_bf16);
    prepare_matmul(is_bf16 ? dnnl_bf16 : dnnl_f32);
    double rate = rate_of(run_matmul, seconds);
    printf("%.0f\n", is_bf16 ? rate : fmax(rate, rate_of(run_sgemm, seconds)));
    return 0;
}
