#include "train/source/masters.h"

#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "device/halves.h"
#include "train/source/added_tokens.h"

#define CHUNK_ELEMS ((int64_t)1 << 22)

/* Also under fp32, which ignores the choice: hosts may differ in their default precision. */
static sw_dtype half_type(const sw_settings *settings)
{
    return settings->precision == SW_F16 ? SW_F16 : SW_BF16;
}

sw_status sw_masters_drop(const sw_source *source, const sw_settings *settings)
{
    const char *folder = source->folder.text;
    const bool *is_held = source->adapter.holds;
    if ((settings->freeze.count == 0 && !is_held) || settings->from_scratch || !folder[0] ||
        !sw_safetensors_in_folder(folder))
        return SW_OK;
    const sw_layout *layout = sw_arch_layout(source->arch);
    const char *wanted = half_type(settings) == SW_F16 ? "F16" : "BF16";
    sw_stored stored = {0};
    sw_status status = SW_OK;
    /* Loading reports files that don't open, and a resumed run doesn't need them. */
    bool is_open = sw_stored_open(folder, &source->headers, &stored) == SW_OK;
    for (int param = 0; is_open && status == SW_OK && param < sw_layout_param_count(layout);
         param++) {
        sw_spellings spellings;
        sw_arch_param_spellings(source->arch, param, &spellings);
        const sw_stored_tensor *tensor = sw_stored_find(&stored, &spellings);
        if (!tensor || (is_held && is_held[param]) || sw_source_outgrows(source, param, tensor))
            continue;
        if (sw_layout_param(layout, param)->frozen && strcmp(tensor->dtype, wanted) == 0)
            status = sw_arch_set_masterless(source->arch, param, true);
    }
    sw_stored_close(&stored);
    return status;
}

typedef struct scan {
    const sw_checkpoint *checkpoint;
    sw_dtype dtype;
    int rank, rank_count;
    int64_t chunk_count; /* so far. The ranks take them in turn. */
    float *values;
} scan;

static sw_status find_finer(scan *self, int tensor, double *is_finer)
{
    const sw_tensor_info *saved = sw_checkpoint_tensor(self->checkpoint, tensor);
    int64_t width = sizeof(float), count = saved ? saved->size_bytes / width : 0;
    for (int64_t first = 0; first < count; first += CHUNK_ELEMS) {
        if (self->chunk_count++ % self->rank_count != self->rank || *is_finer) continue;
        int64_t length = sw_min(count - first, CHUNK_ELEMS);
        SW_TRY(sw_checkpoint_read(self->checkpoint, tensor, first * width, length * width,
                                  self->values));
        *is_finer = !sw_upload_rounded(NULL, NULL, self->dtype, self->values, length);
    }
    return SW_OK;
}

static sw_status keep_needed(sw_comm *comm, sw_arch *arch, scan *self, const char *part,
                             double *objections)
{
    const sw_layout *layout = sw_arch_layout(arch);
    int count = sw_layout_param_count(layout);
    /* Some hosts may lack the initial weights by now. */
    for (int param = 0; param < count; param++)
        objections[param] = !sw_layout_is_masterless(layout, param);
    SW_TRY(sw_comm_sum(comm, objections, (size_t)count));
    sw_status status = SW_OK;
    for (int param = 0; status == SW_OK && param < count; param++) {
        const char *name = sw_layout_param(layout, param)->name;
        if (objections[param] == 0)
            status = find_finer(self, sw_checkpoint_find(self->checkpoint, part, name),
                                &objections[param]);
    }
    SW_TRY(sw_comm_agree(comm, status));
    SW_TRY(sw_comm_sum(comm, objections, (size_t)count));
    for (int param = 0; param < count; param++)
        SW_TRY(sw_arch_set_masterless(arch, param, objections[param] == 0));
    return SW_OK;
}

sw_status sw_masters_keep_needed(sw_comm *comm, const sw_source *source,
                                 const sw_settings *settings, const sw_checkpoint *checkpoint,
                                 const char *part)
{
    if (settings->freeze.count == 0) return SW_OK;
    size_t count = (size_t)sw_layout_param_count(sw_arch_layout(source->arch));
    scan self = {checkpoint, half_type(settings), sw_comm_rank(comm), sw_comm_size(comm),
                 .values = sw_calloc(CHUNK_ELEMS, sizeof(float))};
    double *objections = sw_calloc(count, sizeof *objections);
    bool has_room = self.values && objections;
    sw_status status = sw_comm_agree(comm, has_room ? SW_OK : SW_ERR_MEMORY);
    if (has_room && status == SW_OK)
        status = keep_needed(comm, source->arch, &self, part, objections);
    sw_free(self.values);
    sw_free(objections);
    return status;
}
