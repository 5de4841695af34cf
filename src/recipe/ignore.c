#include "recipe/ignore.h"

#include "recipe/dockerfile.h"
#include "recipe/paths.h"

#include <string.h>

typedef struct {
    GRegex *regex;
    char *fixed_start; /* of the pattern, up to its first wildcard */
    bool is_exception;
} IgnoreRule;

struct Ignore {
    GArray *rules;
};

static void rule_clear(void *data)
{
    IgnoreRule *rule = data;
    g_regex_unref(rule->regex);
    g_free(rule->fixed_start);
}

void ignore_free(Ignore *ignore)
{
    g_array_unref(ignore->rules);
    g_free(ignore);
}

/* Appends the expression for the pattern's first element, and returns that element's length. */
static size_t translate(const char *pattern, GString *expression)
{
    static const struct {
        const char *wildcard, *expression;
    } wildcards[] = { { "**/", "(?:.*/)?" }, { "**", ".*" }, { "*", "[^/]*" }, { "?", "[^/]" } };
    for (size_t i = 0; i < G_N_ELEMENTS(wildcards); i++) {
        if (g_str_has_prefix(pattern, wildcards[i].wildcard)) {
            g_string_append(expression, wildcards[i].expression);
            return strlen(wildcards[i].wildcard);
        }
    }
    if (*pattern == '[') {
        size_t size = strcspn(pattern, "]");
        size += pattern[size] == ']';
        g_string_append_len(expression, pattern, (gssize)size);
        return size;
    }
    bool escaped = *pattern == '\\' && pattern[1];
    g_string_append_printf(expression, "\\x%02x", (unsigned char)pattern[escaped]);
    return 1 + escaped;
}

static bool add_rule(Ignore *ignore, char *line)
{
    bool is_exception = *line == '!';
    g_autofree char *pattern = path_clean("", g_strstrip(line + is_exception));
    if (!*pattern)
        return true;
    g_autoptr(GString) expression = g_string_new("^");
    for (const char *at = pattern; *at;)
        at += translate(at, expression);
    g_string_append(expression, "(?:/|\\z)");
    IgnoreRule rule = { g_regex_new(expression->str, G_REGEX_RAW | G_REGEX_DOTALL, 0, NULL) };
    if (!rule.regex)
        return false;
    rule.fixed_start = g_strndup(pattern, strcspn(pattern, "*?[\\"));
    rule.is_exception = is_exception;
    g_array_append_val(ignore->rules, rule);
    return true;
}

Ignore *ignore_parse(GBytes *contents, GError **error)
{
    g_autofree char *text = dockerfile_decode(contents, error);
    if (!text)
        return NULL;
    g_autoptr(Ignore) ignore = g_new(Ignore, 1);
    ignore->rules = g_array_new(FALSE, FALSE, sizeof(IgnoreRule));
    g_array_set_clear_func(ignore->rules, rule_clear);
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (unsigned i = 0; lines[i]; i++)
        if (*lines[i] != '#' && !add_rule(ignore, g_strstrip(lines[i])))
            return fail_null(error, BERTH_ERROR_INVALID, "line %u: %.100s is not a pattern", i + 1, lines[i]);
    return g_steal_pointer(&ignore);
}

bool ignore_excludes(const Ignore *ignore, const char *path)
{
    for (guint i = ignore->rules->len; *path && i-- > 0;) {
        const IgnoreRule *rule = &g_array_index(ignore->rules, IgnoreRule, i);
        if (g_regex_match(rule->regex, path, 0, NULL))
            return !rule->is_exception;
    }
    return false;
}

bool ignore_may_include_below(const Ignore *ignore, const char *directory)
{
    g_autofree char *below = g_strconcat(directory, "/", NULL);
    for (guint i = 0; i < ignore->rules->len; i++) {
        const IgnoreRule *rule = &g_array_index(ignore->rules, IgnoreRule, i);
        if (rule->is_exception &&
            (g_str_has_prefix(rule->fixed_start, below) || g_str_has_prefix(below, rule->fixed_start)))
            return true;
    }
    return false;
}
