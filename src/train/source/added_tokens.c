#include "train/source/added_tokens.h"

#include "base/memory.h"
#include "base/numbers.h"

#define CHUNK_ELEMS 16384

int64_t sw_source_id_limit(const sw_source *source, const sw_settings *settings)
{
    int64_t row_count = sw_arch_get_facts(source->arch)->vocab_size;
    if (!source->tokenizer || !sw_source_trains(source, settings)) return row_count;
    return sw_max(row_count, sw_tokenizer_get_info(source->tokenizer)->vocab_size);
}

bool sw_source_outgrows(const sw_source *source, int param, const sw_stored_tensor *stored)
{
    const sw_param_info *info = sw_layout_param(sw_arch_layout(source->arch), param);
    return source->is_resized && info->shape[0] == sw_arch_get_facts(source->arch)->vocab_size &&
           stored->dim_count == info->ndim && stored->shape[0] > 0 &&
           stored->shape[0] < info->shape[0] &&
           (info->ndim == 1 || stored->shape[1] == info->shape[1]);
}

static sw_status sum_rows(const sw_safetensors *files, const sw_stored_tensor *tensor,
                          int64_t width, double *sums)
{
    float values[CHUNK_ELEMS];
    for (int64_t at = 0, column = 0; at < tensor->elem_count; at += CHUNK_ELEMS) {
        int64_t count = sw_min(tensor->elem_count - at, CHUNK_ELEMS);
        SW_TRY(sw_safetensors_read_f32(files, tensor, at, count, values));
        for (int64_t i = 0; i < count; i++) {
            sums[column] += values[i];
            if (++column == width) column = 0;
        }
    }
    return SW_OK;
}

sw_status sw_read_with_added_rows(const sw_safetensors *files, const sw_stored_tensor *tensor,
                                  const sw_shard *shard)
{
    int64_t stored_count = sw_max(sw_min(tensor->elem_count - shard->offset, shard->elem_count), 0);
    if (stored_count > 0)
        SW_TRY(sw_safetensors_read_f32(files, tensor, shard->offset, stored_count, shard->data));
    if (stored_count == shard->elem_count) return SW_OK;

    int64_t row_count = tensor->shape[0], width = tensor->elem_count / row_count;
    double *sums = sw_calloc((size_t)width, sizeof *sums);
    if (!sums) return SW_ERR_MEMORY;
    sw_status status = sum_rows(files, tensor, width, sums);
    for (int64_t i = stored_count; i < shard->elem_count; i++)
        shard->data[i] = (float)(sums[(shard->offset + i) % width] / (double)row_count);
    sw_free(sums);
    return status;
}
