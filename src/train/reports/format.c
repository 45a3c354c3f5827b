#include "train/reports/format.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <utf8proc.h>

sw_text sw_format_count(int64_t count)
{
    sw_text out = {""};
    char digits[24], *next = out.text;
    int length = snprintf(digits, sizeof digits, "%" PRId64, count);
    for (int i = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0) *next++ = ',';
        *next++ = digits[i];
    }
    return out;
}

sw_text sw_format_bytes(int64_t bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    double value = (double)bytes;
    int unit = 0;
    for (; value >= 999.5; unit++) value /= 1000;
    sw_text out;
    snprintf(out.text, sizeof out.text, "%.3g %s", value, units[unit]);
    return out;
}

sw_text sw_format_duration(double seconds)
{
    int whole = (int)fmin(ceil(seconds), INT32_MAX);
    sw_text out;
    if (whole >= 3600)
        snprintf(out.text, sizeof out.text, "%d:%02d:%02d", whole / 3600, whole / 60 % 60,
                 whole % 60);
    else
        snprintf(out.text, sizeof out.text, "%d:%02d", whole / 60, whole % 60);
    return out;
}

size_t sw_printable_size(const char *text)
{
    utf8proc_int32_t code;
    utf8proc_ssize_t size =
        utf8proc_iterate((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)strnlen(text, 4), &code);
    return size > 0 && utf8proc_category(code) != UTF8PROC_CATEGORY_CC ? (size_t)size : 0;
}

void sw_put_printable(const char *text, const char *kept, FILE *to)
{
    while (*text) {
        size_t size = strchr(kept, *text) ? 1 : sw_printable_size(text);
        fwrite(size ? text : "?", 1, size ? size : 1, to);
        text += size ? size : 1;
    }
}
