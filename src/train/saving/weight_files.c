#include "train/saving/weight_files.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "comm/comm.h"
#include "engine/param_part.h"

/* The largest that Linux uses. Hosts must agree on it, so it is not this host's. */
#define PAGE_BYTES ((int64_t)64 << 10)
#define ELEM_BYTES ((int64_t)sizeof(float))

/* The writer's tensors are the parameters, unit by unit, and then the carried ones. */
typedef struct weight_files {
    sw_model *model;
    const sw_carried *carried;
    const char *folder;
    bool leads;
    int *params; /* by tensor */
    size_t param_count;
    sw_safetensors_writer writer;
    uint64_t found_digest; /* of this rank's pages, as they were read back */
} weight_files;

int64_t sw_weight_file_limit_bytes(void)
{
    const char *asked = getenv("SHARDWRIGHT_TEST_FILE_BYTES");
    int64_t limit_bytes = asked ? strtoll(asked, NULL, 10) : 0;
    return limit_bytes > 0 ? limit_bytes : SW_SAFETENSORS_FILE_LIMIT_BYTES;
}

static sw_status read_tensor(void *context, size_t tensor, int64_t first_byte, int64_t size_bytes,
                             void *to)
{
    const weight_files *self = context;
    int64_t first = first_byte / ELEM_BYTES, count = size_bytes / ELEM_BYTES;
    float *weights = to;
    if (tensor >= self->param_count) {
        memcpy(to, self->carried->tensors[tensor - self->param_count].values + first,
               (size_t)size_bytes);
        return SW_OK;
    }
    SW_TRY(sw_param_read_part(self->model, self->params[tensor], first, count, weights));
    /* The last step has no later loss that would show this. */
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(weights[i]))
            return SW_FAIL(SW_ERR_NUMERIC, "%s is not finite, so the model was not saved",
                           self->writer.tensors[tensor].name);
    return SW_OK;
}

static sw_status lay_out(weight_files *self)
{
    const sw_layout *layout = sw_model_layout(self->model);
    self->params = sw_calloc((size_t)sw_layout_param_count(layout), sizeof *self->params);
    if (!self->params) return SW_ERR_MEMORY;
    for (int unit = 0; unit < sw_layout_unit_count(layout); unit++) {
        for (int param = 0; param < sw_layout_param_count(layout); param++) {
            const sw_param_info *info = sw_layout_param(layout, param);
            if (info->unit != unit) continue;
            self->params[self->param_count++] = param;
            SW_TRY(sw_safetensors_writer_add(&self->writer, info->name, "F32", info->ndim,
                                             info->shape));
        }
    }
    for (size_t i = 0; i < self->carried->tensor_count; i++) {
        const sw_carried_tensor *tensor = &self->carried->tensors[i];
        SW_TRY(sw_safetensors_writer_add(&self->writer, tensor->name, "F32", tensor->ndim,
                                         tensor->shape));
    }
    return sw_safetensors_writer_lay_out(&self->writer, sw_weight_file_limit_bytes());
}

static sw_status open_file(const weight_files *self, size_t index,
                           sw_status (*open)(const char *, sw_file **), sw_file **out)
{
    sw_path path;
    SW_TRY(sw_path_format(&path, "%s/%s", self->folder, self->writer.files[index].name));
    return open(path.text, out);
}

static sw_status close_durably(sw_file *file, sw_status status)
{
    if (file && status == SW_OK) status = sw_file_commit(file);
    sw_file_close(file);
    return status;
}

static sw_status make_files(const weight_files *self)
{
    for (size_t i = 0; i < self->writer.file_count; i++) {
        sw_file *file;
        SW_TRY(open_file(self, i, sw_file_open_writable, &file));
        SW_TRY(close_durably(file, sw_file_truncate(file, self->writer.files[i].size_bytes)));
    }
    SW_TRY(sw_safetensors_write_index(&self->writer, self->folder));
    return sw_dir_sync(self->folder);
}

typedef struct pages {
    int64_t first, end;
} pages;

static pages pages_that_start_in(int64_t offset_bytes, int64_t size_bytes)
{
    return (pages){sw_ceil_div(offset_bytes, PAGE_BYTES),
                   sw_ceil_div(offset_bytes + size_bytes, PAGE_BYTES)};
}

static sw_status find_own_pages(const weight_files *self, size_t index, pages *own)
{
    const sw_stored_tensor *tensor = &self->writer.tensors[index];
    if (index >= self->param_count) {
        *own = pages_that_start_in(tensor->offset_bytes, self->leads ? tensor->size_bytes : 0);
        return SW_OK;
    }
    sw_shard shard;
    SW_TRY(sw_shard_view(self->model, self->params[index], &shard));
    pages all = pages_that_start_in(tensor->offset_bytes + shard.offset * ELEM_BYTES,
                                    shard.elem_count * ELEM_BYTES);
    /* The parts rotate, or one replica would get all tensors of a single page. */
    const sw_mesh *mesh = sw_model_mesh(self->model);
    int64_t part_count = mesh->replicate_count, page_count = all.end - all.first;
    int64_t part = (mesh->replica_index + (int64_t)index) % part_count;
    *own = (pages){all.first + page_count * part / part_count,
                   all.first + page_count * (part + 1) / part_count};
    return SW_OK;
}

/* Opens `*file` at the first page, since most ranks of a large job have none in most files. */
typedef sw_status (*page_visitor)(weight_files *self, size_t index, pages own, sw_file **file);

static sw_status write_pages(weight_files *self, size_t index, pages own, sw_file **file)
{
    if (own.first == own.end) return SW_OK;
    int64_t size_bytes = self->writer.files[index].size_bytes;
    if (!*file) SW_TRY(open_file(self, index, sw_file_open_writable, file));
    if (sw_file_size(*file) != size_bytes)
        return SW_FAIL(SW_ERR_SYSTEM,
                       "%s is not the file that rank 0 made; all ranks must share the folder",
                       sw_file_path(*file));
    return sw_safetensors_write_range(&self->writer, index, own.first * PAGE_BYTES,
                                      sw_min(own.end * PAGE_BYTES, size_bytes), *file);
}

static sw_status read_pages_back(weight_files *self, size_t index, pages own, sw_file **file)
{
    if (own.first == own.end) return SW_OK;
    if (!*file) SW_TRY(open_file(self, index, sw_file_open, file));
    int64_t end = sw_min(own.end * PAGE_BYTES, self->writer.files[index].size_bytes);
    return sw_safetensors_digest_range(&self->writer, own.first * PAGE_BYTES, end, *file,
                                       &self->found_digest);
}

static sw_status visit_own_pages(weight_files *self, size_t index, page_visitor visit,
                                 sw_file **file)
{
    const sw_planned_file *planned = &self->writer.files[index];
    if (self->leads)
        SW_TRY(visit(self, index, pages_that_start_in(0, (int64_t)planned->header.size), file));
    for (size_t i = 0; i < planned->tensor_count; i++) {
        pages own;
        SW_TRY(find_own_pages(self, planned->first_tensor + i, &own));
        SW_TRY(visit(self, index, own, file));
    }
    return SW_OK;
}

static sw_status write_share(weight_files *self)
{
    for (size_t i = 0; i < self->writer.file_count; i++) {
        sw_file *file = NULL;
        sw_status status = visit_own_pages(self, i, write_pages, &file);
        SW_TRY(close_durably(file, status));
    }
    return SW_OK;
}

static bool has_lost_pages(weight_files *self)
{
    for (size_t i = 0; i < self->writer.file_count; i++) {
        sw_file *file = NULL;
        sw_status status = visit_own_pages(self, i, read_pages_back, &file);
        sw_file_close(file);
        if (status != SW_OK) return true;
    }
    return self->found_digest != self->writer.digest;
}

static sw_status write_together(weight_files *self)
{
    sw_comm *comm = sw_model_comm(self->model);
    SW_TRY(sw_comm_agree(comm, lay_out(self)));
    SW_TRY(sw_comm_agree(comm, self->leads ? make_files(self) : SW_OK));
    SW_TRY(sw_comm_agree(comm, write_share(self)));
    bool is_damaged = has_lost_pages(self);
    SW_TRY(sw_any(comm, (sw_call){"reading the model back", 0}, &is_damaged));
    if (!is_damaged) return SW_OK;
    if (!self->leads) return sw_comm_agree(comm, SW_OK);
    sw_comm_warn(comm, "the file system of --out loses what several ranks write into one file, so "
                       "rank 0 writes the model again alone");
    return sw_comm_agree(comm, sw_safetensors_write_all(&self->writer, self->folder));
}

static sw_status write_alone(weight_files *self)
{
    SW_TRY(lay_out(self));
    return sw_safetensors_write_all(&self->writer, self->folder);
}

sw_status sw_weight_files_write(sw_model *model, const sw_carried *carried, const char *folder,
                                bool is_shared)
{
    sw_comm *comm = sw_model_comm(model);
    weight_files self = {.model = model,
                         .carried = carried,
                         .folder = folder,
                         .leads = sw_comm_rank(comm) == 0,
                         .writer = {.read = read_tensor, .context = &self}};
    sw_status status = is_shared ? write_together(&self)
                                 : sw_comm_agree(comm, self.leads ? write_alone(&self) : SW_OK);
    sw_safetensors_writer_free(&self.writer);
    sw_free(self.params);
    return status;
}
