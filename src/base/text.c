#include "base/text.h"

#include <string.h>

void hex_encode(const void *data, size_t size, char *out)
{
    static const char digits[] = "0123456789abcdef";
    for (const uint8_t *byte = data; size > 0; byte++, size--) {
        *out++ = digits[*byte >> 4];
        *out++ = digits[*byte & 15];
    }
    *out = '\0';
}

bool hex_decode(const char *text, void *out, size_t size)
{
    if (strnlen(text, 2 * size + 1) != 2 * size)
        return false;
    for (size_t i = 0; i < size; i++) {
        int high = g_ascii_xdigit_value(text[2 * i]), low = g_ascii_xdigit_value(text[2 * i + 1]);
        if (high < 0 || low < 0)
            return false;
        ((uint8_t *)out)[i] = (uint8_t)(high << 4 | low);
    }
    return true;
}

char *text_printable(const char *text)
{
    GString *out = g_string_new(NULL);
    while (*text) {
        gunichar c = g_utf8_get_char_validated(text, -1);
        if (g_unichar_validate(c) && g_unichar_isprint(c)) {
            g_string_append_unichar(out, c);
            text = g_utf8_next_char(text);
        } else if (*text == '\n') {
            g_string_append(out, "\\n");
            text++;
        } else {
            g_string_append_printf(out, "\\x%02x", (uint8_t)*text++);
        }
    }
    return g_string_free(out, FALSE);
}

json_t *json_lossy_stringn(const void *data, size_t size)
{
    if (size == 0)
        return json_string("");
    const char *at = data, *end = at + size;
    g_autoptr(GString) out = g_string_sized_new(size);
    while (at < end) {
        const char *stop;
        g_utf8_validate_len(at, (gsize)(end - at), &stop);
        g_string_append_len(out, at, stop - at);
        if (stop == end)
            break;
        g_string_append_unichar(out, *stop ? 0xfffd : 0);
        at = stop + 1;
    }
    return json_stringn_nocheck(out->str, out->len);
}

json_t *json_lossy_string(const char *text)
{
    return text ? json_lossy_stringn(text, strlen(text)) : json_null();
}
