#include "oci/challenge.h"

#include <string.h>

#define SPACE " \t"

static char *take_value(const char **text)
{
    const char *at = *text;
    if (*at != '"') {
        *text += strcspn(at, "," SPACE);
        return g_strndup(at, (size_t)(*text - at));
    }
    GString *value = g_string_new(NULL);
    for (at++; *at && *at != '"'; at++) {
        at += *at == '\\' && at[1];
        g_string_append_c(value, *at);
    }
    *text = at + (*at == '"');
    return g_string_free(value, FALSE);
}

/* Commas part both the challenges and their parameters: a word with no "=" after it starts a challenge. */
void challenge_parse(const char *field, Challenge *challenge)
{
    bool in_bearer = false;
    while (*(field += strspn(field, "," SPACE))) {
        size_t size = strcspn(field, "=," SPACE);
        g_autofree char *word = g_ascii_strdown(field, (gssize)size);
        field += size + strspn(field + size, SPACE);
        if (*field != '=') {
            in_bearer = g_str_equal(word, "bearer");
            challenge->bearer |= in_bearer;
            challenge->basic |= g_str_equal(word, "basic");
            continue;
        }
        field += 1 + strspn(field + 1, SPACE);
        g_autofree char *value = take_value(&field);
        char **slot = g_str_equal(word, "realm")     ? &challenge->realm
                      : g_str_equal(word, "service") ? &challenge->service
                                                     : NULL;
        if (in_bearer && slot && !*slot)
            *slot = g_steal_pointer(&value);
    }
}

void challenge_clear(Challenge *challenge)
{
    g_clear_pointer(&challenge->realm, g_free);
    g_clear_pointer(&challenge->service, g_free);
}
