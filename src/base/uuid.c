#include "base/uuid.h"

#include "base/crypto.h"
#include "base/io.h"
#include "base/text.h"

#include <string.h>

Uuid uuid_random(void)
{
    Uuid id;
    crypto_random(id.bytes, sizeof id.bytes);
    id.bytes[6] = (id.bytes[6] & 0x0f) | 0x40;
    id.bytes[8] = (id.bytes[8] & 0x3f) | 0x80;
    return id;
}

bool uuid_is_nil(const Uuid *id)
{
    return bytes_are_zero(id->bytes, sizeof id->bytes);
}

gboolean uuid_equal(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(Uuid)) == 0;
}

guint uuid_hash(const void *id)
{
    guint hash;
    memcpy(&hash, id, sizeof hash);
    return hash;
}

IdText id_format_compact(const Uuid *id)
{
    IdText out;
    hex_encode(id->bytes, sizeof id->bytes, out.text);
    return out;
}

IdText id_format(const char *prefix, const Uuid *id)
{
    IdText hex = id_format_compact(id), out;
    g_snprintf(out.text, sizeof out.text, "%s%.8s-%.4s-%.4s-%.4s-%.12s", prefix, hex.text, hex.text + 8,
               hex.text + 12, hex.text + 16, hex.text + 20);
    return out;
}

static bool uuid_parse(const char *text, Uuid *id)
{
    if (!g_uuid_string_is_valid(text))
        return false;
    char hex[33] = { 0 };
    for (size_t used = 0; *text; text++)
        if (*text != '-')
            hex[used++] = *text;
    return hex_decode(hex, id->bytes, sizeof id->bytes);
}

bool id_parse(const char *prefix, const char *text, Uuid *id, GError **error)
{
    if (g_str_has_prefix(text, prefix) && uuid_parse(text + strlen(prefix), id))
        return true;
    return fail(error, BERTH_ERROR_INVALID, "\"%.64s\" is not a valid id: expected \"%s\" and a UUID", text,
                prefix);
}
