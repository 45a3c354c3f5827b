/* Text on its way through the stages, which remembers where each of its bytes came from. */
#ifndef SW_DATA_TOKENIZER_PASSAGE_H
#define SW_DATA_TOKENIZER_PASSAGE_H

#include <stdbool.h>
#include <string.h>

#include "base/buffer.h"

/* The bytes of the caller's text that a byte stands for: whole characters. */
typedef struct sw_extent {
    int32_t begin, end;
} sw_extent;

/* Valid UTF-8, borrowed. */
typedef struct sw_passage {
    const char *text;
    size_t size;
    const sw_extent *origins; /* one a byte, or NULL if nobody needs them */
} sw_passage;

static inline sw_passage sw_passage_part(sw_passage whole, size_t begin, size_t end)
{
    return (sw_passage){whole.text + begin, end - begin,
                        whole.origins ? whole.origins + begin : NULL};
}

static inline sw_extent sw_passage_origin(sw_passage passage, size_t at)
{
    return passage.origins ? passage.origins[at] : (sw_extent){0};
}

static inline bool sw_passage_starts_with(sw_passage passage, const char *start, size_t size)
{
    return passage.size >= size && memcmp(passage.text, start, size) == 0;
}

/* A passage that a stage writes. Start from {0}. */
typedef struct sw_rewrite {
    sw_buffer text, origins;
    bool has_origins;
} sw_rewrite;

/* Empties it, for a passage that has origins if `source` does. */
sw_status sw_rewrite_start(sw_rewrite *out, sw_passage source);
sw_status sw_rewrite_copy(sw_rewrite *out, sw_passage passage);
/* Appends bytes that all have the same origin. */
sw_status sw_rewrite_put(sw_rewrite *out, const char *text, size_t size, sw_extent origin);
sw_status sw_rewrite_put_code(sw_rewrite *out, int32_t code, sw_extent origin);
/* Replaces the contents with `start` and then `passage`, which isn't empty. */
sw_status sw_rewrite_prepend(sw_rewrite *out, const char *start, sw_passage passage);
void sw_rewrite_free(sw_rewrite *out);

static inline sw_passage sw_rewrite_result(const sw_rewrite *out)
{
    const void *origins = out->has_origins ? out->origins.data : NULL;
    return (sw_passage){out->text.data, out->text.size, origins};
}

/* Gives the caller's own text its origins, which are kept in `storage`. */
sw_status sw_passage_trace(sw_passage *passage, sw_buffer *storage);

#endif
