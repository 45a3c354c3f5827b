#include "cli/suggest.h"

#include <stdbool.h>
#include <string.h>

#include "base/numbers.h"

#define MAX_LENGTH 40
#define MIN_PREFIX 3

/* Insertions, deletions, substitutions and swaps of neighbours. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    int64_t cost[MAX_LENGTH + 1][MAX_LENGTH + 1];
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            cost[i][j] = (int64_t)(i + j);
            if (i == 0 || j == 0) continue;
            cost[i][j] = sw_min(sw_min(cost[i - 1][j], cost[i][j - 1]) + 1,
                                cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                cost[i][j] = sw_min(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return (size_t)cost[a_length][b_length];
}

void cli_suggestion_offer(cli_suggestion *suggestion, const char *candidate)
{
    const char *typed = suggestion->typed + strspn(suggestion->typed, "-");
    const char *word = candidate + strspn(candidate, "-");
    size_t typed_length = strlen(typed), word_length = strlen(word);
    if (typed_length > MAX_LENGTH || word_length > MAX_LENGTH) return;

    size_t distance = edit_distance(typed, typed_length, word, word_length);
    size_t shared = typed_length < word_length ? typed_length : word_length;
    bool is_near = distance <= (typed_length + 1) / 3 ||
                   (shared >= MIN_PREFIX && strncmp(typed, word, shared) == 0);
    if (!is_near || (suggestion->best && distance >= suggestion->distance)) return;
    suggestion->best = candidate;
    suggestion->distance = distance;
}
