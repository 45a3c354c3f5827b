#include "train/saving/weight_files.h"

#include <string.h>

#include "base/numbers.h"
#include "comm/comm.h"
#include "engine/param_part.h"
#include "train/saving/model_tensors.h"

/* The largest that Linux uses. Hosts must agree on it, so it is not this host's. */
#define PAGE_BYTES ((int64_t)64 << 10)
#define F32_BYTES ((int64_t)sizeof(float))

/* A handle is a parameter, or past those a carried tensor. */
typedef struct weight_files {
    sw_model *model;
    const sw_source *source;
    const char *folder;
    bool leads;
    int param_count;
    sw_tensor_list list;
    sw_safetensors_writer *writer; /* the list's */
    uint64_t found_digest;         /* of this rank's pages, as they were read back */
} weight_files;

static sw_status read_tensor(void *context, int handle, int64_t first_byte, int64_t size_bytes,
                             void *to)
{
    const weight_files *self = context;
    int64_t first = first_byte / F32_BYTES;
    if (handle < self->param_count)
        return sw_param_read_part(self->model, handle, first, size_bytes / F32_BYTES, to);
    memcpy(to, self->source->carried.tensors[handle - self->param_count].values + first,
           (size_t)size_bytes);
    return SW_OK;
}

static sw_status lay_out(weight_files *self)
{
    SW_TRY(sw_list_model(&self->list, self->source->arch));
    for (size_t i = 0; i < self->source->carried.tensor_count; i++) {
        const sw_carried_tensor *carried = &self->source->carried.tensors[i];
        sw_listed_tensor tensor = {carried->name, carried->ndim, carried->shape,
                                   .handle = self->param_count + (int)i};
        SW_TRY(sw_tensor_list_add(&self->list, tensor));
    }
    return sw_tensor_list_lay_out(&self->list, NULL);
}

static sw_status open_file(const weight_files *self, size_t index,
                           sw_status (*open)(const char *, sw_file **), sw_file **out)
{
    sw_path path;
    SW_TRY(sw_path_format(&path, "%s/%s", self->folder, self->writer->files[index].name));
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
    for (size_t i = 0; i < self->writer->file_count; i++) {
        sw_file *file;
        SW_TRY(open_file(self, i, sw_file_open_writable, &file));
        SW_TRY(close_durably(file, sw_file_truncate(file, self->writer->files[i].size_bytes)));
    }
    SW_TRY(sw_safetensors_write_index(self->writer, self->folder));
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
    const sw_stored_tensor *tensor = &self->writer->tensors[index];
    int handle = self->list.tensors[index].handle;
    if (handle >= self->param_count) {
        *own = pages_that_start_in(tensor->offset_bytes, self->leads ? tensor->size_bytes : 0);
        return SW_OK;
    }
    sw_shard shard;
    SW_TRY(sw_shard_view(self->model, handle, &shard));
    int64_t width = (int64_t)sw_dtype_size(self->list.dtype);
    pages all =
        pages_that_start_in(tensor->offset_bytes + shard.offset * width, shard.elem_count * width);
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
    int64_t size_bytes = self->writer->files[index].size_bytes;
    if (!*file) SW_TRY(open_file(self, index, sw_file_open_writable, file));
    if (sw_file_size(*file) != size_bytes)
        return SW_FAIL(SW_ERR_SYSTEM,
                       "%s is not the file that rank 0 made; all ranks must share the folder",
                       sw_file_path(*file));
    return sw_safetensors_write_range(self->writer, index, own.first * PAGE_BYTES,
                                      sw_min(own.end * PAGE_BYTES, size_bytes), *file);
}

static sw_status read_pages_back(weight_files *self, size_t index, pages own, sw_file **file)
{
    if (own.first == own.end) return SW_OK;
    if (!*file) SW_TRY(open_file(self, index, sw_file_open, file));
    int64_t end = sw_min(own.end * PAGE_BYTES, self->writer->files[index].size_bytes);
    return sw_safetensors_digest_range(self->writer, own.first * PAGE_BYTES, end, *file,
                                       &self->found_digest);
}

static sw_status visit_own_pages(weight_files *self, size_t index, page_visitor visit,
                                 sw_file **file)
{
    const sw_planned_file *planned = &self->writer->files[index];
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
    for (size_t i = 0; i < self->writer->file_count; i++) {
        sw_file *file = NULL;
        sw_status status = visit_own_pages(self, i, write_pages, &file);
        SW_TRY(close_durably(file, status));
    }
    return SW_OK;
}

static bool has_lost_pages(weight_files *self)
{
    for (size_t i = 0; i < self->writer->file_count; i++) {
        sw_file *file = NULL;
        sw_status status = visit_own_pages(self, i, read_pages_back, &file);
        sw_file_close(file);
        if (status != SW_OK) return true;
    }
    return self->found_digest != self->writer->digest;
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
    return sw_comm_agree(comm, sw_safetensors_write_all(self->writer, self->folder));
}

static sw_status write_alone(weight_files *self)
{
    SW_TRY(lay_out(self));
    return sw_safetensors_write_all(self->writer, self->folder);
}

static void start(weight_files *self, const sw_source *source, sw_model *model, const char *folder,
                  sw_dtype dtype)
{
    *self = (weight_files){.model = model,
                           .source = source,
                           .folder = folder,
                           .leads = sw_comm_rank(sw_model_comm(model)) == 0,
                           .param_count = sw_layout_param_count(sw_model_layout(model)),
                           .list = {read_tensor, self, dtype, .must_be_finite = true},
                           .writer = &self->list.writer};
}

sw_status sw_weight_files_write(const sw_source *source, sw_model *model, const char *folder,
                                sw_dtype dtype, bool is_shared)
{
    weight_files self;
    start(&self, source, model, folder, dtype);
    sw_status status =
        is_shared ? write_together(&self)
                  : sw_comm_agree(sw_model_comm(model), self.leads ? write_alone(&self) : SW_OK);
    sw_tensor_list_free(&self.list);
    return status;
}

sw_status sw_adapter_file_write(const sw_source *source, sw_model *model, const char *folder,
                                sw_dtype dtype)
{
    weight_files self;
    start(&self, source, model, folder, dtype);
    sw_status status = sw_list_adapter(&self.list, source->arch, source->adapter.holds);
    if (status == SW_OK) status = sw_safetensors_write_all(self.writer, folder);
    sw_tensor_list_free(&self.list);
    return status;
}
