/* manifest.json, which docs/checkpoints.md describes. Nothing here touches the disk. */
#ifndef SW_CHECKPOINT_MANIFEST_H
#define SW_CHECKPOINT_MANIFEST_H

#include <shardwright/checkpoint.h>

#include "base/json.h"

#define SW_MANIFEST_FILE "manifest.json"
#define SW_MANIFEST_FORMAT "shardwright-checkpoint"
#define SW_MANIFEST_VERSION 1
#define SW_MANIFEST_LIMIT_BYTES (256 << 20)
#define SW_SHARD_FILE_PREFIX "shard-"
#define SW_SMALL_FILE_LIMIT_BYTES (1 << 30)

/* Files have a checksum for each block, so that any range can be checked without the rest. */
#define SW_CHECKED_BLOCK_BYTES ((int64_t)1 << 20)
#define SW_CHECKSUM_DIGITS 16

typedef struct sw_saved_file {
    const char *name;
    int64_t size_bytes;
    const char *checksums;
} sw_saved_file;

/* A tensor's pieces, one after the other, are its bytes. */
typedef struct sw_piece {
    int file;
    int64_t offset_bytes, size_bytes;
} sw_piece;

typedef struct sw_saved_tensor {
    sw_tensor_info info;
    size_t first_piece, piece_count;
} sw_saved_tensor;

typedef struct sw_manifest {
    json_t *json; /* owns the strings and the two objects below */
    json_t *parts, *optimizers;
    const char *written_by, *checksum;
    int version;
    sw_saved_file *files; /* the shards, then the caller's files */
    int shard_count, file_count;
    sw_saved_tensor *tensors;
    int tensor_count;
    sw_piece *pieces;
    size_t piece_count, piece_capacity, tensor_capacity;
} sw_manifest;

/* manifest_read.c */

/* What passes names only files in its own folder, and pieces that lie within them. `source` is what
 * messages call the text. Free `manifest` whatever the outcome. */
sw_status sw_manifest_parse(const char *text, size_t size, const char *source,
                            sw_manifest *manifest);
/* The same for a trusted text with only "optimizers" and "tensors", whose pieces are elsewhere. */
sw_status sw_manifest_parse_outline(const char *text, size_t size, const char *source,
                                    sw_manifest *manifest);
void sw_manifest_free(sw_manifest *manifest);
/* The index of a tensor, or -1. */
int sw_manifest_find(const sw_manifest *manifest, const char *part, const char *name);

/* Whether a part, an optimizer or a file may be called so. */
bool sw_is_label(const char *name);

/* manifest_write.c */

typedef struct sw_checksum_text {
    char text[SW_CHECKSUM_DIGITS + 1];
} sw_checksum_text;

uint64_t sw_checksum(const void *bytes, size_t size);
sw_checksum_text sw_checksum_format(uint64_t checksum);

/* An entry of "shards" or "files", or NULL if memory ran out. */
json_t *sw_manifest_file_json(const char *name, int64_t size_bytes, const uint64_t *checksums);
/* Puts the text of `root`, sealed, into the empty `out`. */
sw_status sw_manifest_format(const json_t *root, sw_buffer *out);
/* Ends an open JSON object with the checksum of its text so far. */
sw_status sw_manifest_seal(sw_buffer *text);
bool sw_manifest_is_sealed(const char *text, size_t size);

/* Takes `value`, which is NULL if it could not be made. */
sw_status sw_manifest_set(json_t *object, const char *key, json_t *value);
sw_status sw_manifest_append(json_t *array, json_t *value);

#endif
