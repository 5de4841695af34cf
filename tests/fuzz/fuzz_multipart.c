/* The parts must be the same however the body is cut into reads. */
#include "fuzz.h"
#include "http/multipart.h"

#include <string.h>

typedef struct {
    const uint8_t *data;
    size_t left, step;
} Body;

static ssize_t read_body(void *data, const Ctx *ctx, void *buffer, size_t capacity, GError **error)
{
    Body *body = data;
    size_t size = MIN(capacity, MIN(body->step, body->left));
    memcpy(buffer, body->data, size);
    body->data += size;
    body->left -= size;
    return (ssize_t)size;
}

static GString *parse(Body body)
{
    GString *seen = g_string_new(NULL);
    g_autoptr(Multipart) multipart =
        multipart_new("a; boundary=\"b\"", (ByteSource){ read_body, &body }, NULL);
    for (Part part; multipart_next(multipart, ctx_background(), &part, NULL) && part.name;) {
        g_string_append_printf(seen, "<%s %s>", part.name, part.filename ?: "");
        char piece[50];
        for (ssize_t got;
             (got = part.contents.read(part.contents.data, ctx_background(), piece, sizeof piece, NULL)) > 0;)
            g_string_append_len(seen, piece, got);
    }
    return seen;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GString) whole = parse((Body){ data, size, SIZE_MAX });
    g_autoptr(GString) in_pieces = parse((Body){ data, size, 3 });
    g_assert(g_string_equal(whole, in_pieces));
    return 0;
}
