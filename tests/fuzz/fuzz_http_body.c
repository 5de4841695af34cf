/* Where a chunked body ends must not depend on the pieces that it arrives in. */
#include "fuzz.h"
#include "http/http1_body.h"

static ssize_t find_end(const uint8_t *data, size_t size, size_t step)
{
    Http1Body body = http1_body_start(HTTP1_CHUNKED, 0);
    size_t done = 0;
    while (done < size && body.state != HTTP1_BODY_DONE) {
        ssize_t used = (ssize_t)MIN(step, size - done);
        if (body.state == HTTP1_BODY_PAYLOAD) {
            used = (ssize_t)MIN((uint64_t)used, body.left);
            http1_body_take_payload(&body, (size_t)used);
        } else if ((used = http1_body_take_framing(&body, (const char *)data + done, (size_t)used, NULL)) <
                   0) {
            return -1;
        }
        g_assert(used > 0);
        done += (size_t)used;
    }
    return (ssize_t)done;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_assert(find_end(data, size, size) == find_end(data, size, 1));
    return 0;
}
