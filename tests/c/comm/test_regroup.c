/* Ranks under the launcher that go on through losses. Each case is a job of its own, in which the
 * ranks take steps together while mishaps befall some. job_finish() shows that none is left. */
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/cpu.h"
#include "comm/comm.h"
#include "support/toy.h"

#define STEP_COUNT 6
#define MOST_MISHAPS 3

typedef enum moment {
    NEVER,
    BEFORE_CREATE,
    IN_CREATE, /* once it has met the launcher */
    IN_STEP,
    BEFORE_REGROUP,
    IN_REGROUP,
    ON_JOINING, /* as a newcomer */
    BEFORE_FINISH,
    AFTER_FINISH,
    AFTER_DESTROY
} moment;

typedef enum deed {
    DIES,
    STOPS,
    EXITS,
    ABORTS,
    ABORTS_AND_DIES,
    DAWDLES,
    HANGS,
    ENDS_THE_JOB,
    FORGETS_THE_OPTION
} deed;

/* Seats are the first ranks' numbers. */
typedef struct mishap {
    int seat;
    moment when;
    deed what;
} mishap;

typedef struct story {
    const char *name;
    int rank_count;
    mishap mishaps[MOST_MISHAPS];
    const char *texts[3];
    int exit_status;
    int replacement_count;
    int awaited_generation; /* the steps go on until then */
    double timeout_s;
    bool is_unmapped;
} story;

/* clang-format off */
static const story stories[] = {
    {"nothing_fails", 3, .texts = {"done in generation 0 with seats 012"}},
    {"rank_0_dies", 3, {{0, IN_STEP, DIES}},
     .texts = {"after: rank 0 was killed by signal 9", "done in generation 1 with seats 12"}},
    {"a_rank_dies_among_messages", 3, {{1, IN_STEP, DIES}}, .texts = {"1 with seats 02"},
     .is_unmapped = true},
    {"one_is_left", 3, {{0, IN_STEP, DIES}, {2, IN_STEP, DIES}}, .texts = {"with seats 1\n"}},
    {"all_die", 2, {{0, IN_STEP, DIES}, {1, BEFORE_REGROUP, DIES}}, .texts = {"signal 9"}, .exit_status = 1,
     .replacement_count = 2},
    {"a_rank_never_joins", 3, {{1, BEFORE_CREATE, DIES}}, .texts = {"generation 1 with seats 02"}},
    {"a_rank_dies_in_create", 3, {{1, IN_CREATE, DIES}, {0, BEFORE_CREATE, DAWDLES}},
     .texts = {"created in generation 1 with seats 02", "done in generation 2 with seats 021"},
     .replacement_count = 1, .awaited_generation = 2, .timeout_s = 2},
    {"a_second_dies_in_the_regroup", 4,
     {{1, IN_STEP, DIES}, {0, IN_REGROUP, DIES}, {3, BEFORE_REGROUP, DAWDLES}},
     .texts = {"with seats 23\n"}, .timeout_s = 2},
    {"a_newcomer_comes_last", 3, {{0, IN_STEP, DIES}},
     .texts = {"done in generation 2 with seats 120"}, .replacement_count = 5,
     .awaited_generation = 2},
    {"newcomers_die_until_none_is_allowed", 2, {{0, IN_STEP, DIES}, {0, ON_JOINING, DIES}},
     .texts = {"done in generation 5 with seats 1\n"}, .replacement_count = 2,
     .awaited_generation = 5},
    {"a_newcomer_is_not_needed", 3, {{2, BEFORE_FINISH, DIES}},
     .texts = {"done in generation 1 with seats 01\n"}, .replacement_count = 1},
    {"all_die_after_the_finish", 2, {{0, AFTER_FINISH, DIES}, {1, AFTER_DESTROY, DIES}},
     .texts = {"killed 2"}, .replacement_count = 1},
    {"ranks_stop_after_the_finish", 3, {{0, AFTER_FINISH, STOPS}, {1, AFTER_DESTROY, STOPS}},
     .texts = {"killed 2"}, .timeout_s = 1},
    {"ranks_stop", 4, {{1, IN_STEP, STOPS}, {2, BEFORE_REGROUP, STOPS}},
     .texts = {"rank 1 was silent past the timeout", "for rank 2 to regroup", "with seats 03\n"},
     .timeout_s = 1},
    {"a_rank_stops_before_it_joins", 2, {{0, BEFORE_CREATE, STOPS}},
     .texts = {"generation 1 with seats 1\n"}, .timeout_s = 0.5},
    {"a_slow_rank_is_not_lost", 2, {{1, IN_STEP, HANGS}},
     .texts = {"rank 1 (running but not there yet)", "killed 0"}, .exit_status = 1, .timeout_s = 1},
    {"an_exit_ends_the_job", 3, {{1, IN_STEP, EXITS}}, .texts = {"rank 1 exited with status 7"}, .exit_status = 7,
     .replacement_count = 1},
    {"an_exit_ends_the_regroup", 3, {{0, IN_STEP, DIES}, {1, BEFORE_REGROUP, EXITS}},
     .texts = {"sw_comm_regroup: rank 1 exited with status 7"}, .exit_status = 7, .replacement_count = 1},
    {"an_abort_is_no_loss", 3, {{1, IN_STEP, ABORTS}}, .texts = {"line 7 is cut off"}, .exit_status = 1},
    {"an_earlier_failure_stays", 3, {{1, IN_STEP, ABORTS_AND_DIES}}, .texts = {"line 7 is cut off"}, .exit_status = 1},
    {"a_passed_signal_is_no_loss", 3, {{0, IN_STEP, DIES}, {1, BEFORE_FINISH, ENDS_THE_JOB}},
     .texts = {"signal 15"}, .exit_status = 1, .replacement_count = 3},
    {"all_must_ask_for_it", 2, {{1, BEFORE_CREATE, FORGETS_THE_OPTION}},
     .texts = {"survives_losses is set on rank 0 but not on rank 1"}, .exit_status = 1},
};
/* clang-format on */

/* The ranks. */

typedef struct player {
    const story *story;
    int seat, step;
    sw_comm_config config;
    sw_comm *comm;
    bool is_newcomer;
} player;

/* Ends this process with no warning, wherever it is by then. */
static void die_in(double seconds)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    timer_t timer;
    assert_int_equal(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    timer_settime(timer, 0, &(struct itimerspec){.it_value = sw_timespec(seconds)}, NULL);
}

static void suffer(player *self, mishap trouble)
{
    bool is_inside = trouble.when == IN_CREATE || trouble.when == IN_REGROUP;
    if (trouble.what == ABORTS || trouble.what == ABORTS_AND_DIES)
        sw_comm_abort(self->comm, sw_set_error(SW_ERR_INPUT, "line 7 is cut off"));
    if (trouble.what == DIES && is_inside) die_in(0.05);
    if ((trouble.what == DIES && !is_inside) || trouble.what == ABORTS_AND_DIES) raise(SIGKILL);
    if (trouble.what == STOPS) raise(SIGSTOP);
    if (trouble.what == EXITS) _exit(7);
    if (trouble.what == DAWDLES) sw_sleep_s(0.4);
    if (trouble.what == FORGETS_THE_OPTION) self->config.survives_losses = false;
    if (trouble.what == ENDS_THE_JOB) kill(getppid(), SIGTERM);
    while (trouble.what == HANGS || trouble.what == ENDS_THE_JOB) {
        sw_sleep_s(0.05);
        sw_comm_lock(self->comm);
        sw_status status = sw_comm_status(self->comm, "computing");
        sw_comm_unlock(self->comm);
        if (status != SW_OK) break;
    }
}

static void reach(player *self, moment now)
{
    for (const mishap *trouble = self->story->mishaps;
         trouble < self->story->mishaps + MOST_MISHAPS; trouble++)
        if (trouble->when == now && trouble->seat == self->seat &&
            self->is_newcomer == (now == ON_JOINING))
            suffer(self, *trouble);
}

static sw_status announce(player *self, const char *event)
{
    char seats[SW_MAX_LOCAL_RANKS + 1] = "", mine = (char)('0' + self->seat);
    SW_TRY(sw_comm_allgather(self->comm, &mine, 1, seats));
    printf("%s in generation %d with seats %s\n", event, sw_comm_generation(self->comm), seats);
    return SW_OK;
}

static void keep_the_larger(void *mine, const void *theirs, size_t size_bytes)
{
    (void)size_bytes;
    if (*(const int *)theirs > *(int *)mine) *(int *)mine = *(const int *)theirs;
}

/* Reads the next rank's window, which holds a pattern of its rank and the step. */
static sw_status read_a_neighbour(player *self, sw_window *window, char *copy, size_t size_bytes)
{
    sw_comm *comm = self->comm;
    int rank = sw_comm_rank(comm), next = (rank + 1) % sw_comm_size(comm), pending = 0;
    memset(window->memory, (rank + self->step) % 100, size_bytes);
    SW_TRY(sw_comm_barrier(comm));
    if (self->step == 2) reach(self, IN_STEP);
    sw_comm_lock(comm);
    sw_window_read(comm, window, next, 0, size_bytes, copy, &pending);
    sw_status status = sw_window_await(comm, "reading", &pending);
    sw_comm_unlock(comm);
    SW_TRY(status);
    SW_TRY(sw_comm_barrier(comm));
    assert_int_equal(copy[0], (next + self->step) % 100);
    assert_int_equal(copy[size_bytes - 1], copy[0]);
    return SW_OK;
}

/* Until the work is done, or a newcomer waits. */
static sw_status take_steps(player *self, bool *has_newcomer)
{
    static char copy[1 << 18];
    sw_comm *comm = self->comm;
    sw_call call = {"take_steps", 0};
    sw_window window = {0};
    int awaited = self->story->awaited_generation;
    assert_int_equal(sw_comm_thread_count(comm),
                     sw_max(1, sw_cpu_usable_cores() / sw_comm_size(comm)));
    SW_TRY(sw_combine(comm, call, &self->step, sizeof self->step, keep_the_larger));
    sw_status status = sw_window_open(comm, call, sizeof copy, 1, &window);
    while (status == SW_OK && !*has_newcomer &&
           (self->step < STEP_COUNT || sw_comm_generation(comm) < awaited)) {
        status = read_a_neighbour(self, &window, copy, sizeof copy);
        *has_newcomer = awaited > 0 && sw_comm_has_newcomer(comm);
        if (status == SW_OK) status = sw_any(comm, call, has_newcomer);
        self->step += status == SW_OK;
        if (awaited > 0) sw_sleep_s(0.002);
    }
    sw_comm_lock(comm);
    sw_window_close(comm, &window);
    sw_comm_unlock(comm);
    return status;
}

static sw_status work(player *self)
{
    for (bool is_finished = false; !is_finished;) {
        bool has_newcomer = false;
        sw_status status = take_steps(self, &has_newcomer);
        if (status == SW_OK && !has_newcomer) {
            reach(self, BEFORE_FINISH);
            status = announce(self, "done");
            if (status == SW_OK) status = sw_comm_finish(self->comm);
            if (status == SW_OK) return SW_OK;
        }
        sw_comm_abort(self->comm, status); /* which must not hide a loss */
        if (status != SW_OK && !sw_comm_lost_rank(self->comm)) return status;
        reach(self, BEFORE_REGROUP);
        reach(self, IN_REGROUP);
        SW_TRY(sw_comm_regroup(self->comm, &is_finished));
        if (status == SW_OK || is_finished) continue;
        assert_non_null(strstr(sw_last_error(), sw_comm_last_loss(self->comm)));
        printf("regrouped after: %s\n", sw_comm_last_loss(self->comm));
    }
    return SW_OK;
}

static void show_warning(void *user, const char *message)
{
    (void)user;
    printf("%s\n", message);
}

static player player_of(const story *told)
{
    const char *seat = getenv("SHARDWRIGHT_RANK");
    player self = {told, seat ? (int)strtol(seat, NULL, 10) : 0, .config = SW_COMM_CONFIG_INIT};
    self.config.survives_losses = true;
    self.config.timeout_s = told->timeout_s > 0 ? told->timeout_s : 60;
    self.config.disable_mapping = told->is_unmapped;
    self.config.warn = show_warning;
    return self;
}

static int leave(player *self, sw_status status)
{
    if (status != SW_OK) printf("error: %s\n", sw_last_error());
    if (status == SW_OK) reach(self, AFTER_FINISH);
    sw_status destroyed = sw_comm_destroy(self->comm);
    if (status == SW_OK) assert_ok(destroyed);
    reach(self, AFTER_DESTROY);
    return status != SW_OK;
}

/* Each seat has a pipe with one byte, which its first process takes. */
static bool is_first_in_seat(int seat)
{
    const char *first_fd = getenv("TEST_SEAT_FD");
    char byte;
    return first_fd && read((int)strtol(first_fd, NULL, 10) + seat, &byte, 1) == 1;
}

static int play(const story *told)
{
    player self = player_of(told);
    self.is_newcomer = !is_first_in_seat(self.seat);
    reach(&self, BEFORE_CREATE);
    reach(&self, IN_CREATE);
    sw_status status = sw_comm_create(&self.config, &self.comm);
    if (status != SW_OK) return leave(&self, status);
    assert_int_equal(sw_comm_is_newcomer(self.comm), self.is_newcomer);
    reach(&self, ON_JOINING);
    if (sw_comm_generation(self.comm) == 1) (void)announce(&self, "created");
    return leave(&self, work(&self));
}

/* All but one seat die at drawn moments, again and again, until the replacements are used up. */
static int play_at_random(uint64_t seed)
{
    story told = {.is_unmapped = seed % 2, .awaited_generation = 6};
    player self = player_of(&told);
    draws dice = {toy_key(seed, (uint64_t)self.seat, 0)};
    if (self.seat != (int)(seed % 4)) die_in(1e-6 * (1 + roll(&dice, 1 << (9 + roll(&dice, 10)))));
    sw_status status = sw_comm_create(&self.config, &self.comm);
    for (bool is_finished = false; status == SW_OK && !is_finished;) {
        told.awaited_generation = sw_comm_size(self.comm) > 1 && seed % 3 ? INT32_MAX : 0;
        bool has_newcomer = false;
        status = take_steps(&self, &has_newcomer);
        if (status == SW_OK && !has_newcomer) status = sw_comm_finish(self.comm);
        if (status == SW_OK || sw_comm_lost_rank(self.comm))
            status = sw_comm_regroup(self.comm, &is_finished);
    }
    return leave(&self, status);
}

static int entry_count(const char *path)
{
    int count = 0;
    DIR *folder = opendir(path);
    while (folder && readdir(folder)) count++;
    if (folder) closedir(folder);
    return count;
}

static int shared_mapping_count(pid_t pid)
{
    char line[512];
    int count = 0;
    snprintf(line, sizeof line, "/proc/%d/maps", (int)pid);
    FILE *maps = fopen(line, "r");
    while (maps && fgets(line, sizeof line, maps)) count += strstr(line, "memfd:") != NULL;
    if (maps) fclose(maps);
    return count;
}

static int regroup_often(void)
{
    player self = player_of(&(story){0});
    char launchers_fds[64];
    snprintf(launchers_fds, sizeof launchers_fds, "/proc/%d/fd", (int)getppid());
    assert_ok(sw_comm_create(&self.config, &self.comm));
    int fd_count = entry_count("/proc/self/fd"), thread_count = entry_count("/proc/self/task");
    int mapping_count = shared_mapping_count(getpid());
    int launchers_fd_count = entry_count(launchers_fds);
    bool is_finished;
    for (int generation = 1; generation <= 1000; generation++) {
        assert_ok(sw_comm_regroup(self.comm, &is_finished));
        assert_int_equal(sw_comm_generation(self.comm), generation);
    }
    assert_int_equal(entry_count("/proc/self/fd"), fd_count);
    assert_int_equal(shared_mapping_count(getpid()), mapping_count);
    /* A thread that has been joined may still be listed, and the launcher may be in mid-step. */
    assert_true(entry_count("/proc/self/task") <= thread_count + 2);
    assert_true(entry_count(launchers_fds) <= launchers_fd_count + 1);
    assert_true(shared_mapping_count(getppid()) <= 2);
    return leave(&self, sw_comm_finish(self.comm));
}

/* The launcher. */

static int launch(int rank_count, int replacement_count, char **argv)
{
    enum {
        FIRST_SEAT_FD = 100
    };
    setenv("TEST_SEAT_FD", "100", 1);
    for (int seat = 0; seat < rank_count; seat++) {
        int ends[2];
        assert_int_equal(pipe(ends), 0);
        assert_int_equal(write(ends[1], "", 1), 1);
        dup2(ends[0], FIRST_SEAT_FD + seat);
        close(ends[0]);
        close(ends[1]);
    }
    sw_launch_config config = {sizeof config, rank_count, NULL, argv, true, replacement_count};
    sw_launch_result result = SW_LAUNCH_RESULT_INIT;
    assert_ok(sw_launch(&config, &result));
    printf("launcher: signal %d, killed %d\n", result.signal, result.killed_count);
    return result.exit_status;
}

/* PROGRAM launch|rank story|random|often NUMBER */
static int act(char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    rank_enable_assertions();
    int number = (int)strtol(argv[3], NULL, 10);
    bool is_story = strcmp(argv[2], "story") == 0, is_random = strcmp(argv[2], "random") == 0;
    if (strcmp(argv[1], "rank") == 0)
        return is_story    ? play(&stories[number])
               : is_random ? play_at_random((uint64_t)number)
                           : regroup_often();
    argv[1] = (char *)"rank";
    if (is_story)
        return launch(stories[number].rank_count, stories[number].replacement_count, argv);
    return is_random ? launch(4, 6, argv) : launch(2, 0, argv);
}

/* The tests. */

static void run(job *self, const char *kind, int number)
{
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    *self = (job){0};
    job_add(self, WORDS(own_program(), "launch", kind, text));
    job_start(self);
    job_finish(self);
}

static void ends_as_told(void **state)
{
    static job ranks;
    const story *told = *state;
    run(&ranks, "story", (int)(told - stories));
    job_expect_status(&ranks, told->exit_status);
    for (size_t i = 0; i < SW_COUNT_OF(told->texts) && told->texts[i]; i++)
        job_expect_text(&ranks, told->texts[i]);
    if (told->exit_status == 0 && strstr(ranks.output, "error")) fail_msg("%s", ranks.output);
}

static void ranks_die_at_random_moments(void **state)
{
    (void)state;
    static job ranks;
    for (int seed = 0; seed < rank_case_count(8); seed++) {
        run(&ranks, "random", seed);
        if (ranks.exit_status != 0) print_error("seed %d\n", seed);
        job_expect_status(&ranks, 0);
    }
}

static void regroups_leave_nothing_behind(void **state)
{
    (void)state;
    static job ranks;
    run(&ranks, "often", 0);
    job_expect_status(&ranks, 0);
}

static void a_world_of_one_regroups_and_finishes(void **state)
{
    (void)state;
    player self = player_of(&(story){0});
    bool is_finished;
    assert_ok(sw_comm_create(&self.config, &self.comm));
    assert_false(sw_comm_has_newcomer(self.comm));
    assert_ok(sw_comm_regroup(self.comm, &is_finished));
    assert_false(is_finished);
    assert_int_equal(sw_comm_generation(self.comm), 1);
    assert_ok(sw_comm_finish(self.comm));
    assert_ok(sw_comm_regroup(self.comm, &is_finished));
    assert_true(is_finished);
    assert_ok(sw_comm_destroy(self.comm));
}

static void a_regroup_that_cannot_work_is_refused(void **state)
{
    (void)state;
    player self = player_of(&(story){0});
    bool is_finished;
    assert_ok(sw_comm_create(NULL, &self.comm));
    assert_fails(sw_comm_regroup(self.comm, &is_finished), SW_ERR_STATE, "without survives_losses");
    assert_ok(sw_comm_destroy(self.comm));

    assert_ok(sw_comm_create(&self.config, &self.comm));
    sw_comm_abort(self.comm, sw_set_error(SW_ERR_INPUT, "line 7 is cut off"));
    assert_fails(sw_comm_regroup(self.comm, &is_finished), SW_ERR_INPUT, "line 7 is cut off");
    assert_int_equal(sw_comm_destroy(self.comm), SW_ERR_INPUT);

    assert_ok(sw_comm_create(&self.config, &self.comm));
    toy_spec toy = toy_chain(1, 8);
    sw_model *model = toy_model(&toy, self.comm, toy_config(SW_FSDP, 1));
    assert_fails(sw_comm_regroup(self.comm, &is_finished), SW_ERR_STATE, "models first");
    sw_model_destroy(model);
    toy_free(&toy);
    assert_int_equal(sw_comm_destroy(self.comm), SW_ERR_STATE);
}

static void the_launcher_must_allow_it(void **state)
{
    (void)state;
    static job ranks;
    world_add_command(world_named("mapped"), &ranks, 2, WORDS(own_program(), "rank", "story", "0"));
    job_start(&ranks);
    job_finish(&ranks);
    job_expect_status(&ranks, 1);
    job_expect_text(&ranks, "shardwright run --survive-losses");
}

int main(int argc, char **argv)
{
    world_launch_if_asked(argc, argv);
    if (argc == 4) return act(argv);
    enum {
        OTHERS = 5
    };
    struct CMUnitTest tests[OTHERS + SW_COUNT_OF(stories)] = {
        cmocka_unit_test(a_world_of_one_regroups_and_finishes),
        cmocka_unit_test(a_regroup_that_cannot_work_is_refused),
        cmocka_unit_test(the_launcher_must_allow_it),
        cmocka_unit_test(regroups_leave_nothing_behind),
        cmocka_unit_test(ranks_die_at_random_moments),
    };
    for (size_t i = 0; i < SW_COUNT_OF(stories); i++)
        tests[OTHERS + i] =
            (struct CMUnitTest){stories[i].name, ends_as_told, NULL, NULL, (void *)&stories[i]};
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
