#include <string.h>

#include "base/memory.h"
#include "nn/arena.h"
#include "nn/record.h"

#define ROOT_UNIT 0
#define FIRST_WEIGHT_SITE (UINT64_C(1) << 32) /* of dropout; those below are counted off */

/* A tensor's memory is held by its scope, by nodes that saved it, and as another's gradient. */
typedef struct slot {
    int64_t offset;
    int holder_count;
    bool in_scope;
    sw_tensor gradient;
    int recipe; /* its node's number from 1, if that can make it again */
} slot;

typedef struct entry {
    sw_node node;
    sw_remake_fn remake;
    _Alignas(max_align_t) char state[SW_NODE_STATE_BYTES];
} entry;

struct sw_tape {
    const sw_backend *backend;
    void *memory;
    int64_t memory_bytes;
    sw_tape_arena arena;
    slot *slots; /* by id; the first is never used */
    size_t slot_count, slot_capacity;
    entry *entries;
    size_t entry_count, entry_capacity;

    const sw_program *program;
    bool measuring;
    sw_status status;
    bool recording;
    uint64_t dropout_count;
    int unit_depth;
    int open_depth; /* the units that really began, which end even after a failure */
};

sw_status sw_tape_create(const sw_backend *backend, sw_tape **out)
{
    *out = sw_calloc(1, sizeof **out);
    if (!*out) return SW_ERR_MEMORY;
    (*out)->backend = backend;
    return SW_OK;
}

static void release_memory(sw_tape *tape)
{
    if (tape->memory)
        tape->backend->kernels.release(tape->backend->state, tape->memory, tape->memory_bytes);
    tape->memory = NULL;
    tape->memory_bytes = 0;
}

void sw_tape_destroy(sw_tape *tape)
{
    if (!tape) return;
    release_memory(tape);
    sw_tape_arena_destroy(&tape->arena);
    sw_free(tape->slots);
    sw_free(tape->entries);
    sw_free(tape);
}

const sw_backend *sw_tape_backend(const sw_tape *tape)
{
    return tape->measuring || tape->status != SW_OK ? NULL : tape->backend;
}

void sw_tape_note(sw_tape *tape, sw_status status)
{
    if (tape->status == SW_OK) tape->status = status;
}

bool sw_tape_is_in_block(const sw_tape *tape)
{
    return tape->unit_depth > 1;
}

const sw_program *sw_tape_program(const sw_tape *tape)
{
    return tape->program;
}

sw_tensor sw_tensor_make(sw_tape *tape, sw_dtype dtype, int64_t rows, int64_t cols)
{
    sw_tensor tensor = {.matrix = sw_matrix_dense(NULL, dtype, rows, cols)};
    int64_t offset = 0, size_bytes = 0;
    if (__builtin_mul_overflow(rows, cols * sw_element_bytes(dtype), &size_bytes))
        size_bytes = INT64_MAX;
    if (tape->status == SW_OK)
        tape->status =
            sw_reserve(&tape->slots, &tape->slot_capacity, tape->slot_count + 1, sizeof(slot));
    if (tape->status == SW_OK) tape->status = sw_tape_arena_take(&tape->arena, size_bytes, &offset);
    if (tape->status != SW_OK) return tensor;
    tensor.id = (int)tape->slot_count++;
    tape->slots[tensor.id] = (slot){.offset = offset, .holder_count = 1, .in_scope = true};
    if (!tape->measuring) tensor.matrix.data = (char *)tape->memory + offset;
    return tensor;
}

sw_tensor sw_tensor_like(sw_tape *tape, sw_tensor like, int64_t cols)
{
    /* Rows a multiple of 1 KiB apart would crowd a column into a few sets of a CPU's cache. */
    int64_t element_bytes = sw_element_bytes(like.matrix.dtype);
    bool is_crowded = !tape->program->for_gpu && cols * element_bytes % 1024 == 0;
    int64_t padding = is_crowded ? SW_CACHE_LINE_BYTES / element_bytes : 0;
    sw_tensor tensor = sw_tensor_make(tape, like.matrix.dtype, like.matrix.rows, cols + padding);
    tensor.matrix.cols = cols;
    tensor.origins = like.origins;
    tensor.constant = like.constant;
    return tensor;
}

static void hold(sw_tape *tape, int id)
{
    if (id) tape->slots[id].holder_count++;
}

static void let_go(sw_tape *tape, int id)
{
    if (id && --tape->slots[id].holder_count == 0)
        sw_tape_arena_give_back(&tape->arena, tape->slots[id].offset);
}

static void leave_scope(sw_tape *tape, int id)
{
    if (!id || !tape->slots[id].in_scope) return;
    tape->slots[id].in_scope = false;
    let_go(tape, id);
}

void sw_tensor_drop(sw_tape *tape, sw_tensor tensor)
{
    leave_scope(tape, tensor.id);
}

static void close_scope(sw_tape *tape, size_t first_id, int kept_id)
{
    for (int id = (int)first_id; id < (int)tape->slot_count; id++)
        if (id != kept_id) leave_scope(tape, id);
}

const void *sw_tape_upload(sw_tape *tape, const void *host, int64_t size_bytes)
{
    void *memory = sw_tensor_make(tape, SW_F32, 1, (size_bytes + 3) / 4).matrix.data;
    SW_LAUNCH(tape, upload, memory, host, size_bytes);
    return memory;
}

sw_matrix sw_tape_weights(sw_tape *tape, sw_weight weight)
{
    const sw_parameters *parameters = &tape->program->parameters;
    const void *data = NULL;
    if (weight.rows && sw_tape_backend(tape)) {
        data = parameters->weights(parameters->owner, weight.param);
        if (!data)
            tape->status =
                SW_FAIL(SW_ERR_STATE, "parameter %d is used outside its unit", weight.param);
    }
    return sw_matrix_dense((void *)data, tape->program->dtype, weight.rows, weight.cols);
}

bool sw_tape_trains(const sw_tape *tape, sw_weight weight)
{
    const sw_parameters *parameters = &tape->program->parameters;
    return weight.rows &&
           !(parameters->is_frozen && parameters->is_frozen(parameters->owner, weight.param));
}

sw_matrix sw_tape_weight_gradient(sw_tape *tape, sw_weight weight, bool *accumulate)
{
    const sw_parameters *parameters = &tape->program->parameters;
    float *data = NULL;
    bool fresh = false;
    if (sw_tape_backend(tape) && sw_tape_trains(tape, weight))
        tape->status = parameters->gradient(parameters->owner, weight.param, &data, &fresh);
    *accumulate = !fresh;
    return sw_matrix_dense(data, SW_F32, weight.rows, weight.cols);
}

static sw_dropout dropout_at(const sw_program *program, uint64_t site, double probability,
                             const sw_origin *origins)
{
    uint32_t threshold = program->training ? (uint32_t)(probability * SW_DROPOUT_LEVELS) : 0;
    return (sw_dropout){threshold, program->seed, site, program->step, origins};
}

sw_dropout sw_tape_dropout(sw_tape *tape, double probability, const sw_origin *origins)
{
    return dropout_at(tape->program, tape->dropout_count++, probability, origins);
}

sw_dropout sw_tape_dropout_before(const sw_tape *tape, sw_weight weight, double probability,
                                  const sw_origin *origins)
{
    return dropout_at(tape->program, FIRST_WEIGHT_SITE + (uint64_t)weight.param, probability,
                      origins);
}

void sw_tape_record(sw_tape *tape, const sw_node *node)
{
    if (!tape->recording || node->out.constant || tape->status != SW_OK) return;
    tape->status =
        node->state_bytes > SW_NODE_STATE_BYTES
            ? SW_FAIL(SW_ERR_ARGUMENT, "an op's state of %zu bytes is too large", node->state_bytes)
            : sw_reserve(&tape->entries, &tape->entry_capacity, tape->entry_count + 1,
                         sizeof(entry));
    if (tape->status != SW_OK) return;
    entry *last = &tape->entries[tape->entry_count++];
    last->node = *node;
    memcpy(last->state, node->state, node->state_bytes);
    for (int i = 0; i < SW_NODE_MAX_SAVED; i++) hold(tape, node->saved[i]);
}

void sw_tape_offer_recipe(sw_tape *tape, sw_tensor tensor, sw_remake_fn remake)
{
    entry *last = tape->entry_count ? &tape->entries[tape->entry_count - 1] : NULL;
    if (!tensor.id || !last || last->node.out.id != tensor.id) return;
    last->remake = remake;
    tape->slots[tensor.id].recipe = (int)tape->entry_count;
}

int sw_tape_recipe(const sw_tape *tape, sw_tensor tensor)
{
    return tensor.id ? tape->slots[tensor.id].recipe : 0;
}

sw_matrix sw_tape_remake(sw_tape *tape, int recipe)
{
    const entry *maker = &tape->entries[recipe - 1];
    sw_matrix out = sw_tensor_like(tape, maker->node.out, maker->node.out.matrix.cols).matrix;
    maker->remake(tape, maker->state, out);
    return out;
}

static sw_tensor gradient_of(const sw_tape *tape, sw_tensor tensor)
{
    return tensor.id ? tape->slots[tensor.id].gradient : (sw_tensor){0};
}

bool sw_tape_got_gradient(const sw_tape *tape, sw_tensor tensor)
{
    return gradient_of(tape, tensor).id != 0;
}

void sw_tape_add_gradient(sw_tape *tape, sw_tensor tensor, sw_tensor part)
{
    if (!sw_tensor_varies(tensor)) return;
    sw_tensor sum = gradient_of(tape, tensor);
    if (sum.id) {
        sw_copy_args args = {.in = part.matrix, .out = sum.matrix, .accumulate = true};
        SW_LAUNCH(tape, copy, &args);
        return;
    }
    tape->slots[tensor.id].gradient = part;
    hold(tape, part.id);
}

sw_tensor sw_tape_gradient(sw_tape *tape, sw_tensor tensor, bool *accumulate)
{
    sw_tensor gradient = gradient_of(tape, tensor);
    *accumulate = gradient.id != 0;
    if (*accumulate) return gradient;
    gradient = sw_tensor_like(tape, tensor, tensor.matrix.cols);
    sw_tape_add_gradient(tape, tensor, gradient);
    return gradient;
}

static void enter_unit(sw_tape *tape, int unit, bool backward)
{
    const sw_parameters *parameters = &tape->program->parameters;
    tape->unit_depth++;
    if (!sw_tape_backend(tape)) return;
    tape->status = parameters->unit_begin(parameters->owner, unit, backward);
    if (tape->status == SW_OK) tape->open_depth = tape->unit_depth;
}

static void leave_unit(sw_tape *tape, int unit, bool backward)
{
    const sw_parameters *parameters = &tape->program->parameters;
    if (tape->open_depth != tape->unit_depth--) return;
    tape->open_depth--;
    sw_tape_note(tape, parameters->unit_end(parameters->owner, unit, backward));
}

static void enter_backward(sw_tape *tape, const void *unit, sw_tensor none)
{
    (void)none;
    enter_unit(tape, *(const int *)unit, true);
}

static void leave_backward(sw_tape *tape, const void *unit, sw_tensor none)
{
    (void)none;
    leave_unit(tape, *(const int *)unit, true);
}

/* Runs the backward functions of all but the first `kept_count` nodes. */
static void unwind(sw_tape *tape, size_t kept_count)
{
    while (tape->entry_count > kept_count) {
        /* A copy, since a block that runs again records nodes of its own. */
        entry last = tape->entries[--tape->entry_count];
        size_t first_id = tape->slot_count;
        sw_tensor d_out = gradient_of(tape, last.node.out);
        if (d_out.id || !last.node.out.id) last.node.backward(tape, last.state, d_out);
        close_scope(tape, first_id, 0);
        let_go(tape, d_out.id);
        leave_scope(tape, last.node.out.id);
        for (int i = 0; i < SW_NODE_MAX_SAVED; i++) let_go(tape, last.node.saved[i]);
    }
}

typedef struct block_call {
    int unit;
    sw_block_fn block;
    sw_tensor in;
    uint64_t dropout_count;
    _Alignas(max_align_t) char context[SW_BLOCK_CONTEXT_BYTES];
} block_call;

static sw_tensor run_block(sw_tape *tape, const block_call *call)
{
    enter_unit(tape, call->unit, false);
    sw_tensor out = call->block(tape, call->context, call->in);
    leave_unit(tape, call->unit, false);
    return out;
}

/* Records the block's nodes between two that bracket its unit in backward. */
static sw_tensor keep_block(sw_tape *tape, const block_call *call)
{
    size_t first_entry = tape->entry_count;
    sw_node marker = {
        .backward = leave_backward, .state = &call->unit, .state_bytes = sizeof call->unit};
    sw_tape_record(tape, &marker);
    sw_tensor out = run_block(tape, call);
    marker.backward = enter_backward;
    if (tape->entry_count == first_entry + 1) /* all is frozen up to here */
        tape->entry_count--;
    else
        sw_tape_record(tape, &marker);
    return out;
}

static void recompute_block(sw_tape *tape, const void *saved, sw_tensor d_out)
{
    const block_call *call = saved;
    size_t first_id = tape->slot_count, first_entry = tape->entry_count;
    tape->dropout_count = call->dropout_count;
    enter_unit(tape, call->unit, true);
    sw_tape_add_gradient(tape, call->block(tape, call->context, call->in), d_out);
    close_scope(tape, first_id, 0);
    unwind(tape, first_entry);
    leave_unit(tape, call->unit, true);
}

/* Records one node, which holds the block's input alone. */
static sw_tensor forget_block(sw_tape *tape, const block_call *call)
{
    tape->recording = false;
    sw_tensor out = run_block(tape, call);
    tape->recording = true;
    if (out.id != call->in.id)
        sw_tape_record(tape, &(sw_node){recompute_block, call, sizeof *call, out, {call->in.id}});
    return out;
}

sw_tensor sw_tape_block(sw_tape *tape, int unit, sw_block_fn block, const void *context,
                        size_t context_bytes, sw_tensor in)
{
    block_call call = {
        .unit = unit, .block = block, .in = in, .dropout_count = tape->dropout_count};
    if (context_bytes > sizeof call.context) {
        sw_tape_note(tape, SW_FAIL(SW_ERR_ARGUMENT, "a block's context of %zu bytes is too large",
                                   context_bytes));
        return in;
    }
    memcpy(call.context, context, context_bytes);
    size_t first_id = tape->slot_count;
    bool forgets = tape->recording && tape->program->recompute;
    sw_tensor out = forgets ? forget_block(tape, &call) : keep_block(tape, &call);
    close_scope(tape, first_id, out.id);
    if (out.id) tape->slots[out.id].recipe = 0; /* it would need this unit's weights */
    if (in.id != out.id) sw_tensor_drop(tape, in);
    return out;
}

static sw_status go_through(sw_tape *tape, const sw_program *program, bool measuring)
{
    sw_tape_arena_reset(&tape->arena);
    tape->slot_count = 1;
    tape->entry_count = 0;
    tape->dropout_count = 0;
    tape->program = program;
    tape->measuring = measuring;
    tape->recording = program->training;
    tape->status = SW_OK;
    enter_unit(tape, ROOT_UNIT, false);
    program->forward(tape, program->context);
    leave_unit(tape, ROOT_UNIT, false);
    if (program->training && tape->status == SW_OK) {
        enter_unit(tape, ROOT_UNIT, true);
        unwind(tape, 0);
        leave_unit(tape, ROOT_UNIT, true);
    }
    tape->program = NULL;
    return tape->status;
}

sw_status sw_tape_measure(sw_tape *tape, const sw_program *program, int64_t *size_bytes)
{
    sw_status status = go_through(tape, program, true);
    *size_bytes = tape->arena.peak_bytes;
    return status;
}

sw_status sw_tape_run(sw_tape *tape, const sw_program *program)
{
    const sw_backend *backend = tape->backend;
    int64_t size_bytes = 0;
    SW_TRY(sw_tape_measure(tape, program, &size_bytes));
    if (size_bytes > tape->memory_bytes) {
        release_memory(tape);
        /* With room for somewhat longer batches. On the host, pages count only once touched. */
        int64_t roomy_bytes = size_bytes + size_bytes / 4;
        sw_status status = backend->kernels.allocate(backend->state, roomy_bytes, &tape->memory);
        if (status == SW_OK)
            size_bytes = roomy_bytes;
        else if (backend->is_scarce)
            status = backend->kernels.allocate(backend->state, size_bytes, &tape->memory);
        if (status != SW_OK) return SW_FAIL_WITHIN(status, "activations of a micro-batch");
        tape->memory_bytes = size_bytes;
    }
    SW_TRY(go_through(tape, program, false));
    return backend->kernels.finish(backend->state);
}
