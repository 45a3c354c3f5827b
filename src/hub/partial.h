/* The file in which a blob grows.
 *
 * On Lustre and GPFS flock() can succeed for every caller, so no lock tells whether a partial file
 * is still being written. Each process therefore writes only to a file of its own, and goes on
 * from another's by copying it. */
#ifndef SW_HUB_PARTIAL_H
#define SW_HUB_PARTIAL_H

#include "base/file.h"

/* Makes an empty one. Release `*out` with sw_file_close(), which leaves it on the disk. */
sw_status sw_partial_create(const char *blob_path, sw_file **out);

/* Fills an empty one from the longest other of at most `size` bytes, if that can be done. Any
 * program may have written those, so the result needs a checksum. `name` is for the observer. */
sw_status sw_partial_catch_up(sw_file *partial, const char *blob_path, int64_t size,
                              const sw_observer *observer, const char *name);

/* Removes those of a blob that is in its place. A process that is still writing one then finds the
 * blob. huggingface_hub would not, so its files stay. */
void sw_partial_remove_all(const char *blob_path);

#endif
