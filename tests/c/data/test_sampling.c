#include "support/check.h"

#include <math.h>

#include "data/sampling.h"

enum {
    LENGTH = 1000,
    MASK_ID = 4,
    VOCAB_SIZE = 100000
};

static const int32_t special_ids[] = {2, 3};
static const sw_masking masking = {7, MASK_ID, VOCAB_SIZE, special_ids, 2};

/* Within five standard deviations of a binomial count. */
static void assert_share(int64_t count, int64_t total, double chance)
{
    double mean = (double)total * chance;
    if (fabs((double)count - mean) > 5 * sqrt(mean * (1 - chance)))
        fail_msg("%d of %d is no share of %g", (int)count, (int)total, chance);
}

static void a_shuffle_is_a_permutation(void **state)
{
    (void)state;
    for (int count = 1; count <= 300; count++) {
        bool seen[300] = {0};
        for (int position = 0; position < count; position++) {
            int64_t index = sw_shuffle_at(1, count, count, position);
            assert_in_range(index, 0, count - 1);
            assert_false(seen[index]);
            seen[index] = true;
        }
    }
    assert_in_range(sw_shuffle_at(1, 0, INT64_C(1) << 40, 5), 1000, INT64_C(1) << 40);
}

static void all_orders_are_alike_over_seeds_and_epochs(void **state)
{
    (void)state;
    enum {
        COUNT = 5,
        DRAWS = 4000
    };
    for (int by_seed = 0; by_seed < 2; by_seed++) {
        int pairs[COUNT][COUNT] = {{0}};
        for (int draw = 0; draw < DRAWS; draw++) {
            int seed = by_seed ? draw : 0, epoch = by_seed ? 0 : draw;
            pairs[sw_shuffle_at(seed, epoch, COUNT, 0)][sw_shuffle_at(seed, epoch, COUNT, 1)]++;
        }
        for (int a = 0; a < COUNT; a++)
            for (int b = 0; b < COUNT; b++)
                assert_share(pairs[a][b], DRAWS, a == b ? 0 : 1.0 / (COUNT * (COUNT - 1)));
    }
}

static sw_sample example(int64_t index)
{
    static int32_t ids[LENGTH];
    for (int i = 0; i < LENGTH; i++) ids[i] = i % 10 == 0 ? special_ids[i / 10 % 2] : 10 + i;
    return (sw_sample){.index = index, .length = LENGTH, .ids = ids};
}

static void masking_takes_15_percent_as_80_10_10(void **state)
{
    (void)state;
    int64_t eligible = 0, picked = 0, masked = 0, kept = 0, random_high = 0;
    for (int index = 0; index < 300; index++) {
        sw_sample sample = example(index);
        int32_t ids[LENGTH], labels[LENGTH];
        int64_t count = sw_masking_apply(&masking, 0, &sample, ids, labels), before = picked;
        for (int i = 0; i < LENGTH; i++) {
            eligible += i % 10 != 0;
            if (labels[i] == SW_NO_LABEL) {
                assert_int_equal(ids[i], sample.ids[i]);
                continue;
            }
            assert_true(labels[i] == sample.ids[i] && i % 10 != 0 && ids[i] < VOCAB_SIZE);
            picked++;
            masked += ids[i] == MASK_ID;
            kept += ids[i] == sample.ids[i];
            random_high += ids[i] >= VOCAB_SIZE / 2;
        }
        assert_int_equal(count, picked - before);
        assert_int_equal(count, sw_masking_count(&masking, 0, &sample));
    }
    assert_share(picked, eligible, 0.15);
    assert_share(masked, picked, 0.8);
    assert_share(kept, picked, 0.1);
    assert_share(random_high, picked, 0.05);
}

static bool same_masks(uint64_t seed, int64_t epoch, int64_t index, int64_t base_epoch)
{
    sw_masking other = masking;
    other.seed = seed;
    sw_sample base = example(0), sample = example(index);
    int32_t ids[2][LENGTH], labels[LENGTH];
    sw_masking_apply(&masking, base_epoch, &base, ids[0], labels);
    sw_masking_apply(&other, epoch, &sample, ids[1], labels);
    return memcmp(ids[0], ids[1], sizeof ids[0]) == 0;
}

static void masks_change_in_training_alone(void **state)
{
    (void)state;
    assert_true(same_masks(masking.seed, 0, 0, 0));
    assert_false(same_masks(masking.seed, 1, 0, 0));
    assert_false(same_masks(masking.seed, 0, 1, 0));
    assert_false(same_masks(masking.seed + 1, 0, 0, 0));
    assert_true(same_masks(masking.seed + 1, SW_EVAL_EPOCH, 0, SW_EVAL_EPOCH));
}

static void given_labels_are_kept_or_shifted(void **state)
{
    (void)state;
    const int32_t inputs[] = {5, 6, 7, 8}, given[] = {5, SW_NO_LABEL, 9, 8};
    int32_t ids[4], labels[4];
    sw_sample sample = {.length = 4, .ids = inputs, .labels = given};
    assert_int_equal(sw_masking_apply(&masking, 0, &sample, ids, labels), 3);
    assert_memory_equal(ids, inputs, sizeof ids);
    assert_memory_equal(labels, given, sizeof labels);

    assert_int_equal(sw_next_token_apply(&sample, ids, labels), 2);
    assert_memory_equal(labels, ((int32_t[]){SW_NO_LABEL, 9, 8, SW_NO_LABEL}), sizeof labels);
    sample.labels = NULL;
    assert_int_equal(sw_next_token_apply(&sample, ids, labels), 3);
    assert_memory_equal(ids, inputs, sizeof ids);
    assert_memory_equal(labels, ((int32_t[]){6, 7, 8, SW_NO_LABEL}), sizeof labels);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_shuffle_is_a_permutation),
                                       cmocka_unit_test(all_orders_are_alike_over_seeds_and_epochs),
                                       cmocka_unit_test(masking_takes_15_percent_as_80_10_10),
                                       cmocka_unit_test(masks_change_in_training_alone),
                                       cmocka_unit_test(given_labels_are_kept_or_shifted)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
