#include "cli/remote_lookup.h"

#include "base/uuid.h"

#include <string.h>

#define PAGE_SIZE "1000"
#define MATCHES_SHOWN_MAX 10

static json_t *list_page(Remote *remote, const Ctx *ctx, const char *target, const char *cursor,
                         GError **error)
{
    g_autoptr(GString) paged = g_string_new(target);
    url_append_param(paged, "limit", PAGE_SIZE);
    if (cursor)
        url_append_param(paged, "cursor", cursor);
    return remote_call(remote, ctx, "GET", paged->str, NULL, error);
}

json_t *lookup_list(Remote *remote, const Ctx *ctx, const char *target, GError **error)
{
    g_autoptr(json_t) all = json_array();
    g_autofree char *cursor = NULL;
    do {
        g_autoptr(json_t) page = list_page(remote, ctx, target, cursor, error);
        if (!page)
            return NULL;
        if (json_array_extend(all, json_object_get(page, "data")) < 0)
            return fail_null(error, BERTH_ERROR_PROTOCOL, "%s sent no list; is it a Berth server?",
                             remote->url);
        g_free(cursor);
        cursor = g_strdup(json_text(page, "next_cursor"));
    } while (*cursor);
    return g_steal_pointer(&all);
}

char *lookup_whole_id(const char *prefix, const char *text)
{
    Uuid id;
    return id_parse(prefix, text, &id, NULL) ? g_strdup(id_format(prefix, &id).text) : NULL;
}

char *lookup_take_id(const json_t *object, const char *key, const char *prefix, GError **error)
{
    char *id = lookup_whole_id(prefix, json_text(object, key));
    return id ? id : fail_null(error, BERTH_ERROR_PROTOCOL, "the server's answer has no valid `%s`", key);
}

typedef bool MatchFunc(const LookupKind *kind, const json_t *item, const char *text);

static bool has_name(const LookupKind *kind, const json_t *item, const char *name)
{
    return *name && strcmp(json_text(item, kind->name_key), name) == 0;
}

static char *id_digits(const LookupKind *kind, const char *id)
{
    GString *digits = g_string_new(g_str_has_prefix(id, kind->id_prefix) ? id + strlen(kind->id_prefix) : id);
    g_string_replace(digits, "-", "", 0);
    return g_string_free(g_string_ascii_down(digits), FALSE);
}

static bool has_id_prefix(const LookupKind *kind, const json_t *item, const char *prefix)
{
    g_autofree char *all = id_digits(kind, json_text(item, "id"));
    g_autofree char *some = id_digits(kind, prefix);
    return *some && g_str_has_prefix(all, some);
}

static json_t *select_matches(const LookupKind *kind, const json_t *items, MatchFunc *matches,
                              const char *text)
{
    json_t *selected = json_array();
    for (size_t i = 0; i < json_array_size(items); i++)
        if (matches(kind, json_array_get(items, i), text))
            json_array_append(selected, json_array_get(items, i));
    return selected;
}

json_t *lookup_named(const LookupKind *kind, const json_t *items, const char *name)
{
    return select_matches(kind, items, has_name, name);
}

char *lookup_one(const LookupKind *kind, const json_t *items, const char *reference, GError **error)
{
    g_autoptr(json_t) named = lookup_named(kind, items, reference);
    g_autoptr(json_t) prefixed = select_matches(kind, items, has_id_prefix, reference);
    const json_t *matches = json_array_size(named) ? named : prefixed;
    size_t count = json_array_size(matches);
    if (count == 0)
        return fail_null(error, BERTH_ERROR_NOT_FOUND, "no %s has the %s or id '%s'; `%s` lists them",
                         kind->noun, kind->name_key, reference, kind->lister);
    if (count == 1)
        return lookup_take_id(json_array_get(matches, 0), "id", kind->id_prefix, error);

    g_autoptr(GString) ids = g_string_new(NULL);
    for (size_t i = 0; i < MIN(count, MATCHES_SHOWN_MAX); i++)
        g_string_append_printf(ids, "%s%s", i ? ", " : "", json_text(json_array_get(matches, i), "id"));
    return fail_null(error, BERTH_ERROR_CONFLICT, "'%s' matches %zu %s; name one of %s%s", reference, count,
                     kind->plural, ids->str, count > MATCHES_SHOWN_MAX ? ", ..." : "");
}
