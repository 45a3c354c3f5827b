/* An event file is a run of TFRecords, each of which holds a protocol buffer `Event`. */
#include "train/reports/tensorboard.h"

#include <dirent.h>
#include <fnmatch.h>
#include <math.h>
#include <string.h>

#include "base/clock.h"

#define NAME_PREFIX "events.out.tfevents."
#define NAME_SUFFIX ".shardwright"

/* A field's key is its number and its wire type. */
enum {
    EVENT_WALL_TIME = 1 << 3 | 1,
    EVENT_STEP = 2 << 3 | 0,
    EVENT_FILE_VERSION = 3 << 3 | 2,
    EVENT_SUMMARY = 5 << 3 | 2,
    SUMMARY_VALUE = 1 << 3 | 2,
    VALUE_TAG = 1 << 3 | 2,
    VALUE_SIMPLE = 2 << 3 | 5
};

#define TAG_CAPACITY 32

static const char tags[SW_SCALAR_COUNT][TAG_CAPACITY] = {
    [SW_SCALAR_LOSS] = "train/loss",
    [SW_SCALAR_LR] = "train/lr",
    [SW_SCALAR_GRAD_NORM] = "train/grad_norm",
    [SW_SCALAR_LOSS_SCALE] = "train/loss_scale",
    [SW_SCALAR_SPEED] = "train/tokens_per_second",
    [SW_SCALAR_MEMORY] = "train/memory_bytes",
    [SW_SCALAR_RANKS] = "train/ranks",
    [SW_SCALAR_EVAL_LOSS] = "eval/loss",
    [SW_SCALAR_EVAL_PERPLEXITY] = "eval/perplexity",
    [SW_SCALAR_EVAL_ACCURACY] = "eval/accuracy",
    [SW_SCALAR_EVAL_F1] = "eval/f1",
    [SW_SCALAR_EVAL_PEARSON] = "eval/pearson",
    [SW_SCALAR_EMA_LOSS] = "eval/ema_loss",
    [SW_SCALAR_EMA_ACCURACY] = "eval/ema_accuracy",
};

/* Has room for a record with every scalar. */
typedef struct message {
    size_t size;
    uint8_t bytes[SW_SCALAR_COUNT * (TAG_CAPACITY + 16) + 64];
} message;

/* Numbers go in as they are: like safetensors, the format is little-endian. */
static void put(message *out, const void *bytes, size_t size)
{
    memcpy(out->bytes + out->size, bytes, size);
    out->size += size;
}

static void put_varint(message *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7) out->bytes[out->size++] = (uint8_t)(value | 0x80);
    out->bytes[out->size++] = (uint8_t)value;
}

static void put_delimited(message *out, int key, const void *bytes, size_t size)
{
    put_varint(out, (uint64_t)key);
    put_varint(out, size);
    put(out, bytes, size);
}

/* CRC-32C, rotated and offset as TFRecord wants it. */
static void put_checksum(message *out, const void *bytes, size_t size)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= ((const uint8_t *)bytes)[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78U : 0);
    }
    uint32_t masked = (~crc >> 15 | ~crc << 17) + 0xA282EAD8U;
    put(out, &masked, sizeof masked);
}

static message start_event(double unix_time_s, int64_t step)
{
    message event = {0};
    put_varint(&event, EVENT_WALL_TIME);
    put(&event, &unix_time_s, sizeof unix_time_s);
    put_varint(&event, EVENT_STEP);
    put_varint(&event, (uint64_t)step);
    return event;
}

static sw_status append_event(sw_file *file, const message *event)
{
    message record = {0};
    uint64_t size = event->size;
    put(&record, &size, sizeof size);
    put_checksum(&record, &size, sizeof size);
    put(&record, event->bytes, event->size);
    put_checksum(&record, event->bytes, event->size);
    return sw_file_append(file, record.bytes, record.size);
}

static sw_status remove_earlier_files(const char *folder)
{
    DIR *listing = opendir(folder);
    if (!listing) return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "%s", folder);
    sw_status status = SW_OK;
    for (const struct dirent *entry; status == SW_OK && (entry = readdir(listing));) {
        if (fnmatch(NAME_PREFIX "*" NAME_SUFFIX, entry->d_name, 0) != 0) continue;
        sw_path path;
        status = sw_path_format(&path, "%s/%s", folder, entry->d_name);
        if (status == SW_OK) status = sw_path_remove(path.text);
    }
    closedir(listing);
    return status;
}

sw_status sw_tensorboard_open(const char *folder, sw_file **out)
{
    static const char version[] = "brain.Event:2";
    double now_s = sw_unix_time_s();
    sw_path path;
    SW_TRY(sw_dir_create(folder));
    SW_TRY(remove_earlier_files(folder));
    SW_TRY(sw_path_format(&path, "%s/" NAME_PREFIX "%.3f" NAME_SUFFIX, folder, now_s));
    SW_TRY(sw_file_open_writable(path.text, out));

    message event = start_event(now_s, 0);
    put_delimited(&event, EVENT_FILE_VERSION, version, strlen(version));
    return append_event(*out, &event);
}

sw_status sw_tensorboard_add(sw_file *file, const sw_scalars *scalars)
{
    message summary = {0};
    for (int scalar = 0; scalar < SW_SCALAR_COUNT; scalar++) {
        float number = (float)scalars->values[scalar];
        if (isnan(number)) continue;
        message value = {0};
        put_delimited(&value, VALUE_TAG, tags[scalar], strlen(tags[scalar]));
        put_varint(&value, VALUE_SIMPLE);
        put(&value, &number, sizeof number);
        put_delimited(&summary, SUMMARY_VALUE, value.bytes, value.size);
    }
    message event = start_event(scalars->unix_time_s, scalars->step);
    put_delimited(&event, EVENT_SUMMARY, summary.bytes, summary.size);
    return append_event(file, &event);
}
