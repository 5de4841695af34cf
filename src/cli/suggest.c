#include "cli/suggest.h"

#include <glib.h>
#include <string.h>

#define WORD_MAX_BYTES 32

/* Insertions, deletions, replacements and swaps of neighbours. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t rows = strlen(a), columns = strlen(b);
    size_t cost[WORD_MAX_BYTES + 1][WORD_MAX_BYTES + 1];
    if (rows > WORD_MAX_BYTES || columns > WORD_MAX_BYTES)
        return G_MAXSIZE;

    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            size_t best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            size_t replaced = cost[i - 1][j - 1] + (g_ascii_tolower(a[i - 1]) != b[j - 1]);
            best = MIN(best, replaced);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[rows][columns];
}

const char *suggest_nearest(const char *word, const char *const *names)
{
    const char *nearest = NULL;
    size_t too_far = strlen(word) > 4 ? 3 : 2;
    for (; *names; names++) {
        size_t distance = edit_distance(word, *names);
        if (distance < too_far) {
            nearest = *names;
            too_far = distance;
        }
    }
    return nearest;
}
