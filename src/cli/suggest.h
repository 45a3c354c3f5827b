/* Finds what a mistyped word was meant to be. Start from {.typed = word}. */
#ifndef SW_CLI_SUGGEST_H
#define SW_CLI_SUGGEST_H

#include <stddef.h>

typedef struct cli_suggestion {
    const char *typed;
    const char *best; /* NULL until a candidate is near enough */
    size_t distance;
} cli_suggestion;

void cli_suggestion_offer(cli_suggestion *suggestion, const char *candidate);

#endif
