/* Once an opening is decided, more bytes never change it: a guest gains nothing by how it splits them. */
#include "fuzz.h"
#include "gateway/web.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Opening decided = OPENING_UNDECIDED;
    for (size_t seen = 1; seen <= MIN(size, 300); seen++) {
        g_autofree uint8_t *start = g_memdup2(data, seen);
        Opening opening = opening_classify(start, seen);
        g_assert(decided == OPENING_UNDECIDED || opening == decided);
        decided = opening;
    }
    return 0;
}
