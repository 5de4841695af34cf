/* The input is a piece size, a secret, a NUL and a body. The pieces make no difference, and the secret is
 * gone. */
#include "fuzz.h"
#include "gateway/scrubber.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *end = size > 1 ? memchr(data + 1, 0, size - 1) : NULL;
    if (!end)
        return 0;
    const char *secret = (const char *)data + 1;
    size_t piece = data[0] + 1U, total = size - (size_t)(end - data), owed = 0, done = 0;
    g_autoptr(Scrubber) scrubber = scrubber_new((const char *[]){ secret, NULL });
    g_autofree uint8_t *whole = g_memdup2(end, total), *pieced = g_memdup2(end, total);
    g_assert(scrubber_mask(scrubber, whole, total, true, &owed) == total);
    for (size_t arrived = 0; arrived < total;) {
        arrived = MIN(arrived + piece, total);
        done += scrubber_mask(scrubber, pieced + done, arrived - done, arrived == total, &owed);
    }
    g_assert(done == total && memcmp(whole, pieced, total) == 0);
    if (strlen(secret) >= SCRUB_MIN_BYTES && !strchr(secret, SCRUB_MASK))
        g_assert(!memmem(whole, total, secret, strlen(secret)));
    return 0;
}
