/* Link speeds, measured in rounds. In the round with shift s, every host reads from the host s
 * places after it, all at once. So each host sends once and receives once in a round, and H - 1
 * rounds cover every pair in both directions. With a shift of 0 ranks read from their neighbours.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "check/probe.h"
#include "check/trials.h"

#define FIRST_READ_BYTES (64 << 10)
#define LARGEST_READ_BYTES (8 << 20)
#define ALL_ROUNDS_S 2.0
#define LONGEST_ROUND_S 0.25
#define SHORTEST_ROUND_S 0.05
#define SLOW_SHARE 0.25 /* of the usual speed */
#define RETRY_COUNT                                                                                \
    2 /* of a round with a slow link, which may have been busy with something else */

typedef struct survey {
    const sw_roll *roster;
    sw_probe probe;
    int host_count;
    double round_s;
    double *speeds;  /* in bytes a second, by shift and then by the host that reads */
    double *scratch; /* as many */
    double usual;
} survey;

static int source_of(const sw_roll *roster, int shift)
{
    const sw_machine *host =
        &roster->hosts[(roster->host_of[roster->rank] + shift) % roster->host_count];
    return host->ranks[(roster->place + (shift == 0)) % host->rank_count];
}

/* Reads grow, so that a slow link ends near the round's time and a fast one isn't timed by latency.
 */
static sw_status measure(survey *self, int source, double *speed)
{
    double started_s = sw_now_s(), elapsed_s = 0, total_bytes = 0;
    for (int64_t size = FIRST_READ_BYTES; elapsed_s < self->round_s;
         size = sw_min(2 * size, LARGEST_READ_BYTES)) {
        SW_TRY(sw_probe_read(&self->probe, source, (size_t)size));
        total_bytes += (double)size;
        elapsed_s = sw_now_s() - started_s;
    }
    *speed = total_bytes / elapsed_s;
    return SW_OK;
}

/* A host's speed is the sum of its ranks', and its best in any try counts. */
static sw_status run_round(survey *self, int shift)
{
    const sw_roll *roster = self->roster;
    double mine = 0;
    SW_TRY(measure(self, source_of(roster, shift), &mine));
    SW_TRY(sw_exchange(roster->comm, (sw_call){"check", 0}, (sw_bytes){&mine, sizeof mine}, false));
    for (int host = 0; host < self->host_count; host++) {
        double sum = 0, *best = &self->speeds[(int64_t)shift * self->host_count + host];
        for (int i = 0; i < roster->hosts[host].rank_count; i++)
            sum += *(const double *)sw_exchanged(roster->comm, roster->hosts[host].ranks[i]).data;
        *best = fmax(*best, sum);
    }
    return SW_OK;
}

static double speed_of(const survey *self, int from, int to)
{
    int64_t shift = (from - to + self->host_count) % self->host_count;
    return self->speeds[shift * self->host_count + to];
}

typedef struct speed_text {
    char text[24];
} speed_text;

static speed_text in_words(double speed)
{
    speed_text words;
    bool is_fast = speed >= 999.5e6;
    snprintf(words.text, sizeof words.text, "%.3g %s/s", speed / (is_fast ? 1e9 : 1e6),
             is_fast ? "GB" : "MB");
    return words;
}

static sw_status survey_within(survey *self, sw_trial *trial)
{
    SW_TRY(run_round(self, 0));
    const sw_machine *hosts = self->roster->hosts;
    double lowest = INFINITY, highest = 0;
    int slowest = 0;
    for (int host = 0; host < self->host_count; host++) {
        if (hosts[host].rank_count == 1) continue;
        double speed = speed_of(self, host, host) / hosts[host].rank_count;
        if (speed < lowest) slowest = host;
        lowest = fmin(lowest, speed);
        highest = fmax(highest, speed);
    }
    if (lowest == highest)
        snprintf(trial->details, sizeof trial->details, "%s a rank", in_words(highest).text);
    else
        snprintf(trial->details, sizeof trial->details, "up to %s a rank; slowest %s, on %s",
                 in_words(highest).text, in_words(lowest).text, hosts[slowest].name);
    return SW_OK;
}

static int by_size(const void *a, const void *b)
{
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

/* The upper quartile, since one bad cable among three hosts slows two thirds of the pairs. */
static double usual_speed(const survey *self)
{
    size_t count = (size_t)self->host_count * (size_t)(self->host_count - 1);
    memcpy(self->scratch, self->speeds + self->host_count, count * sizeof(double));
    qsort(self->scratch, count, sizeof(double), by_size);
    return self->scratch[count * 3 / 4];
}

static bool is_slow(const survey *self, int from, int to)
{
    return from != to && speed_of(self, from, to) < SLOW_SHARE * self->usual;
}

static bool has_slow_link(const survey *self, int shift)
{
    for (int to = 0; to < self->host_count; to++)
        if (is_slow(self, (to + shift) % self->host_count, to)) return true;
    return false;
}

/* Lists the hosts that are slow with all others, in either direction. */
static void list_slow_hosts(const survey *self, char *list, size_t capacity)
{
    for (int host = 0; host < self->host_count && self->host_count > 2; host++) {
        int sending = 0, receiving = 0;
        for (int other = 0; other < self->host_count; other++) {
            sending += is_slow(self, host, other);
            receiving += is_slow(self, other, host);
        }
        if (sw_max(sending, receiving) < self->host_count - 1) continue;
        size_t length = strlen(list);
        snprintf(list + length, capacity - length, "%s%s",
                 length ? ", " : "; slow with every other host: ", self->roster->hosts[host].name);
    }
}

static sw_status judge(const survey *self, sw_trial *trial)
{
    int worst_from = 1, worst_to = 0, slow_count = 0;
    for (int from = 0; from < self->host_count; from++)
        for (int to = 0; to < self->host_count; to++) {
            slow_count += is_slow(self, from, to);
            if (from == to || speed_of(self, from, to) >= speed_of(self, worst_from, worst_to))
                continue;
            worst_from = from;
            worst_to = to;
        }
    snprintf(trial->details, sizeof trial->details, "usually %s; slowest %s, from %s to %s",
             in_words(self->usual).text, in_words(speed_of(self, worst_from, worst_to)).text,
             self->roster->hosts[worst_from].name, self->roster->hosts[worst_to].name);
    if (slow_count == 0) return SW_OK;
    char hosts[400] = "";
    list_slow_hosts(self, hosts, sizeof hosts);
    return SW_FAIL(SW_ERR_SYSTEM, "%.400s; %d of %d are under a quarter of the usual speed%s",
                   trial->details, slow_count, self->host_count * (self->host_count - 1), hosts);
}

static sw_status survey_between(survey *self, sw_trial *trial)
{
    self->round_s =
        fmax(fmin(ALL_ROUNDS_S / (self->host_count - 1), self->round_s), SHORTEST_ROUND_S);
    for (int shift = 1; shift < self->host_count; shift++) SW_TRY(run_round(self, shift));
    self->usual = usual_speed(self);
    for (int shift = 1; shift < self->host_count; shift++)
        for (int retry = 0; retry < RETRY_COUNT && has_slow_link(self, shift); retry++)
            SW_TRY(run_round(self, shift));
    return judge(self, trial);
}

static sw_status conduct(sw_trial *trial, sw_status (*run)(survey *self, sw_trial *trial))
{
    const sw_roll *roster = trial->roster;
    size_t count = (size_t)roster->host_count * (size_t)roster->host_count;
    survey self = {roster, .host_count = roster->host_count, .round_s = LONGEST_ROUND_S,
                   .speeds = sw_calloc(2 * count, sizeof(double))};
    if (!self.speeds) return sw_comm_abort(roster->comm, SW_ERR_MEMORY);
    self.scratch = self.speeds + count;
    sw_status status = sw_probe_open(&self.probe, roster->comm, LARGEST_READ_BYTES);
    if (status == SW_OK) status = run(&self, trial);
    sw_probe_close(&self.probe);
    sw_free(self.speeds);
    return status;
}

sw_status sw_try_links_within_hosts(sw_trial *trial)
{
    return conduct(trial, survey_within);
}

sw_status sw_try_links_between_hosts(sw_trial *trial)
{
    return conduct(trial, survey_between);
}
