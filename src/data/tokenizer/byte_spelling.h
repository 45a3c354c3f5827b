/* A byte-level vocabulary spells each byte as a visible character (Radford et al., 2019). */
#ifndef SW_DATA_TOKENIZER_BYTE_SPELLING_H
#define SW_DATA_TOKENIZER_BYTE_SPELLING_H

#include <stdbool.h>

#include "base/buffer.h"

#define SW_SPELLED_SPACE 0x120

/* Or -1. */
int sw_byte_spelled_by(int32_t code);
/* Appends the token's bytes, or nothing if it isn't spelled in bytes. */
sw_status sw_bytes_unspell(const char *token, size_t size, sw_buffer *out, bool *is_spelled);

/* The size of the byte's spelling in UTF-8. */
static inline int32_t sw_byte_spelled_size(char byte)
{
    return (unsigned char)byte > ' ' && (unsigned char)byte < 0x7F ? 1 : 2;
}

#endif
