/* The header of one safetensors file, parsed from memory. */
#ifndef SW_SAFETENSORS_HEADER_H
#define SW_SAFETENSORS_HEADER_H

#include "base/json.h"
#include "safetensors/safetensors.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "safetensors data is little-endian, and is copied as it is"
#endif

#define SW_SAFETENSORS_PREFIX_BYTES 8
#define SW_SAFETENSORS_METADATA_KEY "__metadata__"

typedef struct sw_safetensors_header {
    json_t *json;              /* owns the strings below */
    json_t *metadata;          /* or NULL */
    sw_stored_tensor *tensors; /* in the order of their data */
    size_t tensor_count;
} sw_safetensors_header;

/* Checks the length that a file starts with against the file's size. */
sw_status sw_safetensors_check_length(uint64_t json_size, int64_t file_size);

/* Parses the JSON that follows that length, and checks that the tensors fill the rest of the file.
 * Free `header` whatever the outcome. */
sw_status sw_safetensors_header_parse(const char *json, size_t json_size, int64_t file_size,
                                      sw_safetensors_header *header);
void sw_safetensors_header_free(sw_safetensors_header *header);

/* Returns how many numbers there are, or -1 if it isn't an array of at most `capacity` counts. */
int sw_safetensors_read_counts(const json_t *array, int64_t *out, size_t capacity);

/* Works out elem_count and size_bytes from the dtype and shape. */
sw_status sw_stored_tensor_measure(sw_stored_tensor *tensor);

/* For writing a file by other means than sw_safetensors_writer. */

/* NULL if memory ran out. */
json_t *sw_safetensors_shape_json(int dim_count, const int64_t *shape);
/* Declares a measured tensor whose bytes start `begin` bytes into the data. */
sw_status sw_safetensors_header_add(json_t *header, const sw_stored_tensor *tensor, int64_t begin);
/* Puts all that comes before the data into the empty `out`. */
sw_status sw_safetensors_header_format(const json_t *header, sw_buffer *out);

#endif
