/* Runs the programs of examples/. Their losses have nine decimals, so equal output is a strict test
 * of "the same on any number of ranks". */
#include <stdio.h>
#include <stdlib.h>

#include "support/check.h"
#include "support/worlds.h"

static void run(job *ranks, const char *name, const char *world_name, int rank_count)
{
    char path[1024];
    snprintf(path, sizeof path, "%s/%s", SW_EXAMPLES_DIR, name);
    *ranks = (job){0};
    world_add_command(world_named(world_name), ranks, rank_count, WORDS(path));
    job_start(ranks);
    job_finish(ranks);
    job_expect_status(ranks, 0);
    assert_null(strstr(ranks->output, ": NO"));
}

static double number_after(const job *ranks, const char *text)
{
    job_expect_text(ranks, text);
    return strtod(strstr(ranks->output, text) + strlen(text), NULL);
}

static void ema(void **state)
{
    (void)state;
    job one, three;
    run(&one, "ema", "mapped", 1);
    run(&three, "ema", "unmapped", 3);
    job_expect_text(&three, one.output);
    assert_true(number_after(&three, "step 5: the average's loss is ") <
                number_after(&three, "step 1: the average's loss is ") - 0.1);
}

static void evaluate_on_one_rank(void **state)
{
    (void)state;
    job two;
    run(&two, "evaluate_on_one_rank", "unmapped", 2);
    job_expect_text(&two, "the same without evaluation: yes");
    assert_true(number_after(&two, "step 9: test loss ") < 1);
}

static void replicas(void **state)
{
    (void)state;
    job ranks;
    run(&ranks, "replicas", "mapped", 4);
    job_expect_text(&ranks, "rank 2: shard group 2 3 and replica group 0 2\n");
    job_expect_text(&ranks, "replica 1 has drifted: hidden.weight on rank 3");
    run(&ranks, "replicas", "mapped", 8);
    job_expect_text(&ranks, "rank 5: shard group 4 5 6 7 and replica group 1 5\n");
    job_expect_text(&ranks, "every rank has the loss");
}

static void parameters(void **state)
{
    (void)state;
    job two;
    run(&two, "parameters", "mapped", 2);
    job_expect_text(&two, "hidden.weight [128, 784]: this rank has 50432 of 100352 elements\n");
    job_expect_text(&two, "output.bias [10]: this rank has 0 of 10 elements\n");
    assert_true(number_after(&two, "step 5: loss ") < number_after(&two, "step 1: loss ") - 0.1);
}

static void mixed_precision(void **state)
{
    (void)state;
    job one, three;
    run(&one, "mixed_precision", "mapped", 1);
    run(&three, "mixed_precision", "mapped", 3);
    job_expect_text(&three, one.output);
    job_expect_text(&three, "scale 131072, skipped\n");
    job_expect_text(&three, "rate 0.0500, scale 65536\n");
    job_expect_text(&three, "the unused parameter is as it was: yes");
    assert_true(number_after(&three, "step 10: loss ") < 1.5);
}

static void lost_rank(void **state)
{
    (void)state;
    job one, three = {0};
    run(&one, "lost_rank", "mapped", 1);
    job_add(&three, WORDS("SW_TEST_SURVIVE=1"));
    world_add_command(world_named("mapped"), &three, 3, WORDS(SW_EXAMPLES_DIR "/lost_rank"));
    job_start(&three);
    job_finish(&three);
    job_expect_status(&three, 0);
    job_expect_text(&three, "rank 1 was killed by signal 9");
    job_expect_text(&three, "2 ranks go on from step 4\n");
    assert_true(number_after(&one, "the weights add up to ") > 1);
    job_expect_text(&three, strstr(one.output, "the weights add up to "));
}

int main(int argc, char **argv)
{
    world_launch_if_asked(argc, argv);
    const struct CMUnitTest tests[] = {cmocka_unit_test(ema),
                                       cmocka_unit_test(evaluate_on_one_rank),
                                       cmocka_unit_test(replicas),
                                       cmocka_unit_test(parameters),
                                       cmocka_unit_test(mixed_precision),
                                       cmocka_unit_test(lost_rank)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
