#include "train/saving/standing.h"

#include <xxhash.h>

#include "base/json.h"

/* Any reader of JSON keeps a whole number up to this. */
#define MAX_EXACT (((int64_t)1 << 53) - 1)

int64_t sw_standing_data(const sw_feed *held_out)
{
    const sw_dataset_info *info = sw_feed_info(held_out);
    uint64_t hash =
        XXH3_64bits_withSeed(&info->sample_count, sizeof info->sample_count, info->digest);
    return (int64_t)(hash & MAX_EXACT) | 1;
}

bool sw_standing_falls_to(const sw_standing *standing, int64_t data, double loss)
{
    return standing->data != data || loss < standing->loss;
}

void sw_standing_add(sw_standing *standing, int64_t data, int64_t step, double loss)
{
    if (sw_standing_falls_to(standing, data, loss))
        *standing = (sw_standing){.data = data, .loss = loss, .step = step};
    else
        standing->miss_count++;
    standing->evaluated_step = step;
}

bool sw_standing_has(const sw_standing *standing, int64_t step)
{
    return standing->data && standing->evaluated_step == step;
}

json_t *sw_standing_to_json(const sw_standing *standing)
{
    if (!standing->data) return NULL;
    /* clang-format off */
    return json_pack("{sI sf sI sI sI}",
        "step", (json_int_t)standing->step,
        "loss", standing->loss,
        "data", (json_int_t)standing->data,
        "misses", (json_int_t)standing->miss_count,
        "evaluated_step", (json_int_t)standing->evaluated_step);
    /* clang-format on */
}

sw_status sw_standing_from_json(const json_t *object, const char *source, sw_standing *out)
{
    *out = (sw_standing){0};
    if (!object) return SW_OK;
    SW_TRY(sw_json_require(object, "loss", source));
    SW_TRY(sw_json_get_number(object, "loss", source, &out->loss));
    SW_TRY(sw_json_get_int(object, "step", source, 0, MAX_EXACT, &out->step));
    SW_TRY(sw_json_get_int(object, "misses", source, 0, MAX_EXACT, &out->miss_count));
    SW_TRY(sw_json_get_int(object, "evaluated_step", source, 0, MAX_EXACT, &out->evaluated_step));
    return sw_json_get_int(object, "data", source, 0, MAX_EXACT, &out->data);
}
