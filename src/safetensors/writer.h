/* Writes a model's tensors as transformers does: in model.safetensors, or if they are large, in
 * several files with an index. The place of every byte is worked out first, so that any process can
 * write any range. The same tensors give the same bytes. Nothing here is collective. */
#ifndef SW_SAFETENSORS_WRITER_H
#define SW_SAFETENSORS_WRITER_H

#include "base/file.h"
#include "safetensors/safetensors.h"

/* Of tensors. One that is larger gets a file of its own. */
#define SW_SAFETENSORS_FILE_LIMIT_BYTES ((int64_t)5000000000)

typedef struct sw_planned_file {
    char name[64];
    sw_buffer header; /* all that comes before the tensors */
    size_t first_tensor, tensor_count;
    int64_t size_bytes;
} sw_planned_file;

/* Start from a `read` and its context, add the tensors, lay them out, and then write. Release it
 * with sw_safetensors_writer_free() whatever the outcome. */
typedef struct sw_safetensors_writer {
    /* Gives a range of a tensor's bytes. Tensors are numbered as they were added. */
    sw_status (*read)(void *context, size_t tensor, int64_t first_byte, int64_t size_bytes,
                      void *to);
    void *context;
    sw_stored_tensor *tensors;
    size_t tensor_count, tensor_capacity;
    sw_planned_file *files;
    size_t file_count, file_capacity;
    char *chunk;
    uint64_t digest; /* of all ranges that have been written */
} sw_safetensors_writer;

/* Borrows the strings. `dtype` is spelled as in sw_stored_tensor. */
sw_status sw_safetensors_writer_add(sw_safetensors_writer *writer, const char *name,
                                    const char *dtype, int dim_count, const int64_t *shape);
/* Fills in the files, and each tensor's place. */
sw_status sw_safetensors_writer_lay_out(sw_safetensors_writer *writer, int64_t file_limit_bytes);

/* Writes the files and the index. Each appears complete and durable, or not at all. */
sw_status sw_safetensors_write_all(sw_safetensors_writer *writer, const char *folder);

/* Writes bytes [start, end) of a file to their place in `to`. */
sw_status sw_safetensors_write_range(sw_safetensors_writer *writer, size_t file, int64_t start,
                                     int64_t end, sw_file *to);
/* Reads such a range back. If all are intact, what they add to `*digest` makes the writer's. */
sw_status sw_safetensors_digest_range(sw_safetensors_writer *writer, int64_t start, int64_t end,
                                      const sw_file *from, uint64_t *digest);
/* A single file needs none. */
sw_status sw_safetensors_write_index(const sw_safetensors_writer *writer, const char *folder);

void sw_safetensors_writer_free(sw_safetensors_writer *writer);

#endif
