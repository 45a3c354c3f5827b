#include "nn/cpu/onednn.h"

#include <dlfcn.h>
#include <dnnl.h>
#include <dnnl_debug.h>
#include <string.h>

#include "base/memory.h"

#if DNNL_CPU_RUNTIME != DNNL_RUNTIME_OMP && DNNL_CPU_RUNTIME != DNNL_RUNTIME_SEQ
#error "oneDNN must be built for OpenMP or without threads, so that it can be held to one thread"
#endif

/* Sizes are rounded before they get here, so a model needs a few hundred shapes at most. */
#define CACHE_CAPACITY 512

#define DNNL_TRY(call)                                                                             \
    do {                                                                                           \
        dnnl_status_t dnnl_try_status = (call);                                                    \
        if (dnnl_try_status != dnnl_success) return dnnl_try_status;                               \
    } while (0)

enum operand {
    OPERAND_A,
    OPERAND_B,
    OPERAND_C,
    OPERAND_SCRATCH,
    OPERAND_COUNT
};

typedef struct product {
    dnnl_primitive_t primitive;
    dnnl_exec_arg_t args[OPERAND_COUNT];
    size_t scratch_bytes;

} product;

struct sw_onednn {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    void (*set_thread_count)(int);
    void *scratch;
    size_t scratch_bytes;
    int64_t made_count; /* once the cache is full, the oldest product makes room */
    uint64_t keys[CACHE_CAPACITY];
    product products[CACHE_CAPACITY];
};

/* What describes a product while it is being made. */
typedef struct blueprint {
    dnnl_memory_desc_t operands[OPERAND_SCRATCH];
    dnnl_post_ops_t post_ops;
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_desc_t description;
} blueprint;

#if DNNL_VERSION_MAJOR >= 3
#define describe_matrix dnnl_memory_desc_create_with_tag

static dnnl_status_t append_sum(dnnl_post_ops_t post_ops)
{
    return dnnl_post_ops_append_sum(post_ops, 1, 0, dnnl_data_type_undef);
}

static dnnl_status_t describe_matmul(blueprint *plan, dnnl_engine_t engine)
{
    return dnnl_matmul_primitive_desc_create(&plan->description, engine, plan->operands[OPERAND_A],
                                             plan->operands[OPERAND_B], NULL,
                                             plan->operands[OPERAND_C], plan->attributes);
}

static void release_operands(blueprint *plan)
{
    for (int i = 0; i < OPERAND_SCRATCH; i++) dnnl_memory_desc_destroy(plan->operands[i]);
}
#else
#define describe_matrix dnnl_memory_desc_init_by_tag

static dnnl_status_t append_sum(dnnl_post_ops_t post_ops)
{
    return dnnl_post_ops_append_sum(post_ops, 1);
}

static dnnl_status_t describe_matmul(blueprint *plan, dnnl_engine_t engine)
{
    dnnl_matmul_desc_t matmul;
    DNNL_TRY(dnnl_matmul_desc_init(&matmul, &plan->operands[OPERAND_A], &plan->operands[OPERAND_B],
                                   NULL, &plan->operands[OPERAND_C]));
    return dnnl_primitive_desc_create(&plan->description, &matmul, plan->attributes, engine, NULL);
}

static void release_operands(blueprint *plan)
{
    (void)plan;
}
#endif

static sw_status check(dnnl_status_t status, const char *action)
{
    if (status == dnnl_success) return SW_OK;
    return SW_FAIL(status == dnnl_out_of_memory ? SW_ERR_MEMORY : SW_ERR_SYSTEM,
                   "oneDNN could not %s: %s", action, dnnl_status2str(status));
}

static dnnl_status_t describe(blueprint *plan, dnnl_engine_t engine, const sw_product_shape *shape)
{
    dnnl_data_type_t type = shape->dtype == SW_BF16 ? dnnl_bf16 : dnnl_f32;
    dnnl_dims_t a = {shape->m, shape->k}, b = {shape->k, shape->n}, c = {shape->m, shape->n};
    DNNL_TRY(describe_matrix(&plan->operands[OPERAND_A], 2, a, type,
                             shape->transpose_a ? dnnl_ba : dnnl_ab));
    DNNL_TRY(describe_matrix(&plan->operands[OPERAND_B], 2, b, type,
                             shape->transpose_b ? dnnl_ba : dnnl_ab));
    DNNL_TRY(describe_matrix(&plan->operands[OPERAND_C], 2, c, dnnl_f32, dnnl_ab));
    DNNL_TRY(dnnl_post_ops_create(&plan->post_ops));
    if (shape->accumulate) DNNL_TRY(append_sum(plan->post_ops));
    DNNL_TRY(dnnl_primitive_attr_create(&plan->attributes));
    DNNL_TRY(dnnl_primitive_attr_set_post_ops(plan->attributes, plan->post_ops));
    DNNL_TRY(dnnl_primitive_attr_set_scratchpad_mode(plan->attributes, dnnl_scratchpad_mode_user));
    /* Else a variable in the environment could lower fp32's precision. */
    DNNL_TRY(dnnl_primitive_attr_set_fpmath_mode(plan->attributes, dnnl_fpmath_mode_strict));
    return describe_matmul(plan, engine);
}

static dnnl_status_t build(product *made, dnnl_engine_t engine, dnnl_primitive_desc_t description)
{
    static const int roles[] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD};
    static const dnnl_query_t queries[] = {dnnl_query_src_md, dnnl_query_weights_md,
                                           dnnl_query_dst_md, dnnl_query_scratchpad_md};
    for (int i = 0; i < OPERAND_COUNT; i++) {
        made->args[i].arg = roles[i];
        DNNL_TRY(dnnl_memory_create(&made->args[i].memory,
                                    dnnl_primitive_desc_query_md(description, queries[i], 0),
                                    engine, DNNL_MEMORY_NONE));
    }
    made->scratch_bytes = dnnl_memory_desc_get_size(
        dnnl_primitive_desc_query_md(description, dnnl_query_scratchpad_md, 0));
    return dnnl_primitive_create(&made->primitive, description);
}

static void release_product(product *old)
{
    dnnl_primitive_destroy(old->primitive);
    for (int i = 0; i < OPERAND_COUNT; i++) dnnl_memory_destroy(old->args[i].memory);
    *old = (product){0};
}

static dnnl_status_t make_product(product *made, dnnl_engine_t engine,
                                  const sw_product_shape *shape)
{
    blueprint plan = {0};
    dnnl_status_t status = describe(&plan, engine, shape);
    if (status == dnnl_success) status = build(made, engine, plan.description);
    if (status != dnnl_success) release_product(made);
    dnnl_primitive_desc_destroy(plan.description);
    dnnl_primitive_attr_destroy(plan.attributes);
    dnnl_post_ops_destroy(plan.post_ops);
    release_operands(&plan);
    return status;
}

/* Never 0, which marks an empty place. */
static uint64_t key_of(const sw_product_shape *shape)
{
    uint64_t flags = (uint64_t)shape->dtype << 3 | (uint64_t)shape->transpose_a << 2 |
                     (uint64_t)shape->transpose_b << 1 | (uint64_t)shape->accumulate;
    return flags << 48 | (uint64_t)shape->m << 32 | (uint64_t)shape->n << 16 | (uint64_t)shape->k;
}

static dnnl_status_t find_product(sw_onednn *onednn, const sw_product_shape *shape, product **found)
{
    /* OpenMP keeps this setting for each thread, and oneDNN reads it both to plan and to run. */
    if (onednn->set_thread_count) onednn->set_thread_count(1);
    uint64_t key = key_of(shape);
    for (int i = 0; i < CACHE_CAPACITY; i++) {
        *found = &onednn->products[i];
        if (onednn->keys[i] == key) return dnnl_success;
    }
    int64_t place = onednn->made_count++ % CACHE_CAPACITY;
    *found = &onednn->products[place];
    onednn->keys[place] = 0;
    release_product(*found);
    DNNL_TRY(make_product(*found, onednn->engine, shape));
    onednn->keys[place] = key;
    return dnnl_success;
}

static sw_status reserve_scratch(sw_onednn *onednn, size_t size_bytes)
{
    if (size_bytes <= onednn->scratch_bytes) return SW_OK;
    void *scratch = sw_pages_alloc(size_bytes);
    if (!scratch) return SW_ERR_MEMORY;
    sw_pages_free(onednn->scratch, onednn->scratch_bytes);
    onednn->scratch = scratch;
    onednn->scratch_bytes = size_bytes;
    return SW_OK;
}

static sw_status start(sw_onednn *onednn)
{
#if DNNL_CPU_RUNTIME == DNNL_RUNTIME_OMP
    /* Looked up, not linked, so that it is the runtime that oneDNN brought, GNU's or LLVM's. */
    void *symbol = dlsym(RTLD_DEFAULT, "omp_set_num_threads");
    if (!symbol) return SW_FAIL(SW_ERR_SYSTEM, "oneDNN's OpenMP runtime was not found");
    memcpy((void *)&onednn->set_thread_count, (void *)&symbol, sizeof symbol);
#endif
    SW_TRY(check(dnnl_engine_create(&onednn->engine, dnnl_cpu, 0), "make an engine"));
    SW_TRY(check(dnnl_stream_create(&onednn->stream, onednn->engine, dnnl_stream_default_flags),
                 "make a stream"));
    return reserve_scratch(onednn, SW_ONEDNN_SCRATCH_BYTES);
}

sw_status sw_onednn_create(sw_onednn **out)
{
    *out = sw_calloc(1, sizeof **out);
    sw_status status = *out ? start(*out) : SW_ERR_MEMORY;
    if (status != SW_OK) {
        sw_onednn_destroy(*out);
        *out = NULL;
    }
    return status;
}

void sw_onednn_destroy(sw_onednn *onednn)
{
    if (!onednn) return;
    for (int i = 0; i < CACHE_CAPACITY; i++) release_product(&onednn->products[i]);
    if (onednn->stream) dnnl_stream_destroy(onednn->stream);
    if (onednn->engine) dnnl_engine_destroy(onednn->engine);
    sw_pages_free(onednn->scratch, onednn->scratch_bytes);
    sw_free(onednn);
}

static bool includes(dnnl_cpu_isa_t isa, dnnl_cpu_isa_t part)
{
    return ((unsigned)isa & (unsigned)part) == (unsigned)part;
}

sw_onednn_isa sw_onednn_level(void)
{
    dnnl_cpu_isa_t isa = dnnl_get_effective_cpu_isa();
    if (includes(isa, dnnl_cpu_isa_avx512_core_amx)) return SW_ONEDNN_AMX;
    return includes(isa, dnnl_cpu_isa_avx512_core_bf16) ? SW_ONEDNN_BF16 : SW_ONEDNN_FP32;
}

static dnnl_status_t execute(sw_onednn *onednn, const product *found, void *const *operands)
{
    for (int i = 0; i < OPERAND_COUNT; i++)
        DNNL_TRY(dnnl_memory_set_data_handle(found->args[i].memory, operands[i]));
    DNNL_TRY(dnnl_primitive_execute(found->primitive, onednn->stream, OPERAND_COUNT, found->args));
    return dnnl_stream_wait(onednn->stream);
}

sw_status sw_onednn_multiply(sw_onednn *onednn, const sw_product_shape *shape, void *a, void *b,
                             float *c)
{
    product *found = NULL;
    SW_TRY(check(find_product(onednn, shape, &found), "plan a product"));
    SW_TRY(reserve_scratch(onednn, found->scratch_bytes));
    void *operands[OPERAND_COUNT] = {a, b, c, onednn->scratch};
    return check(execute(onednn, found, operands), "compute a product");
}
